"""Reads from a replica, then writes for ever. Arguments: PROTOCOL NAME PASSWORD PORT..."""

import sys
import time

import redis


def main(protocol: str, name: str, password: str, *ports: str) -> None:
    sentinels = redis.Sentinel(
        [("127.0.0.1", int(port)) for port in ports],
        min_other_sentinels=len(ports) - 1,
        sentinel_kwargs={
            "protocol": int(protocol),
            "password": password or None,
            "decode_responses": True,  # Without it, this version cannot read any RESP3 record.
        },
        protocol=int(protocol),
    )
    print("read from a", sentinels.slave_for(name).info()["role"], flush=True)
    master = sentinels.master_for(name)
    while True:
        try:
            master.incr("writes")
        except redis.ConnectionError as error:
            print(error, file=sys.stderr)
        time.sleep(0.02)


main(*sys.argv[1:])

"""Reads from a replica, then writes for ever. Arguments: PROTOCOL NAME PASSWORD PORT..."""

import sys
import time

import redis

DOWN = {"s_down", "o_down"}


class Resp3Sentinel(redis.Sentinel):
    """Version 7 parses RESP3 records into a form that its own discovery cannot read."""

    def discover_master(self, service_name: str) -> tuple[str, int]:
        records = self.sentinels[0].sentinel_masters()
        for record in records:
            if record["name"] == service_name and not record["flags"] & DOWN:
                return record["ip"], record["port"]
        raise redis.sentinel.MasterNotFoundError(service_name)

    def filter_slaves(self, slaves: list[dict]) -> list[tuple[str, int]]:
        return [(slave["ip"], slave["port"]) for slave in slaves if not slave["flags"] & DOWN]


def main(protocol: str, name: str, password: str, *ports: str) -> None:
    sentinels = (Resp3Sentinel if protocol == "3" else redis.Sentinel)(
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

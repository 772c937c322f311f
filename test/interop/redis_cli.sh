#!/bin/sh
# Reads from a replica, then writes for ever.
# usage: redis_cli.sh PROTOCOL NAME PASSWORD PORT...
set -u
protocol=$1 name=$2 password=$3 port=$4

sentinel() {
    redis-cli "-$protocol" -p "$port" ${password:+--no-auth-warning -a "$password"} SENTINEL "$@"
}

replica=$(sentinel REPLICAS "$name" | tr ' ' '\n' | sed -n '/^port$/{n;p;q;}')
echo "read from a $(redis-cli -p "${replica:?}" ROLE | head -n 1)"
while sleep 0.05; do
    master=$(sentinel GET-MASTER-ADDR-BY-NAME "$name" | tail -n 1)
    redis-cli -p "${master:?}" INCR writes >/dev/null
done

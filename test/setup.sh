#!/bin/sh
# Provides what the tests, the demo and the benchmark need. It starts no service.
# usage: setup.sh BUILD NEED...
#   servers                  links BUILD/bin/redis-server and BUILD/bin/redis-sentinel
#   check                    the Check library
#   hosts                    ip and nft; tests that cut the network are skipped without them
#   fuzzer                   clang with libFuzzer
#   redis6, redis8, valkey9  that server, from conda-forge, in a cache that all clones share
# On Debian and its relatives it installs what is missing; elsewhere it names it.
set -eu

PATH=$PATH:/usr/sbin:/sbin
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sentinel-test

have() {
    command -v "$1" >/dev/null
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# provide DESCRIPTION DEBIAN-PACKAGE...
provide() {
    description=$1
    shift
    if have apt-get; then
        echo "Installing $*"
        as_root apt-get update -qq &&
            as_root env DEBIAN_FRONTEND=noninteractive \
                apt-get install -qq -y --no-install-recommends "$@" >/dev/null &&
            return
    fi
    echo "Missing: $description (on Debian: $*)" >&2
    return 1
}

# Debian's redis-check-rdb is the whole server, and acts on the name that it is run under.
find_server() {
    command -v redis-server || command -v redis-check-rdb || command -v valkey-server
}

link_servers() {
    find_server >/dev/null || provide "redis-server or valkey-server" redis-tools
    mkdir -p "$build/bin"
    for name in redis-server redis-sentinel; do
        [ -x "$build/bin/$name" ] || ln -sf "$(find_server)" "$build/bin/$name"
    done
}

# fetch FLAVOUR PACKAGE VERSION
fetch() {
    [ ! -x "$cache/$1/bin/$2" ] || return 0
    if ! have micromamba; then
        echo "Missing: micromamba, to fetch $2 $3 from conda-forge" >&2
        return 1
    fi
    echo "Fetching $2 $3 into $cache/$1"
    mkdir -p "$cache"
    flock "$cache" micromamba create -q -y -p "$cache/$1" -c conda-forge "$2=$3"
}

build=${1:?usage: setup.sh BUILD NEED...}
shift
for need; do
    case $need in
    servers) link_servers ;;
    check)
        pkg-config --exists check 2>/dev/null ||
            provide "the Check library and pkg-config" check pkg-config
        ;;
    hosts) { have ip && have nft; } || provide "ip and nft" iproute2 nftables || true ;;
    fuzzer)
        find "$(clang -print-resource-dir)" -name 'libclang_rt.fuzzer*' 2>/dev/null | grep -q . ||
            provide "clang with libFuzzer" clang libclang-rt-dev
        ;;
    redis6) fetch redis6 redis-server 6.2 ;;
    redis8) fetch redis8 redis-server 8 ;;
    valkey9) fetch valkey9 valkey-server 9 ;;
    *)
        echo "setup.sh: unknown need: $need" >&2
        exit 2
        ;;
    esac
done

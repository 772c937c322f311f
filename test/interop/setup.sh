#!/bin/sh
# Provides the real clients for make test-interop, in the cache that test/setup.sh uses.
# Debian packages that would start a service or a timer are unpacked there, not installed.
# usage: setup.sh BUILD
set -eu

here=$(cd "$(dirname "$0")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sentinel-test

# once NAME: unless done before for this version of the script, calls fetch_NAME in an empty folder.
once() {
    folder=$cache/$1
    stamp=$(cksum <"$0")
    [ "$(cat "$folder.done" 2>/dev/null)" != "$stamp" ] || return 0
    echo "Fetching into $folder"
    rm -rf "$folder" "$folder.done"
    "fetch_$1"
    echo "$stamp" >"$folder.done"
}

fetch_conda() {
    micromamba create -q -y -p "$folder" -c conda-forge redis-py=7 nodejs=22
}

fetch_npm() {
    PATH=$cache/conda/bin:$PATH npm install --prefix "$folder" --silent --no-package-lock \
        --ignore-scripts --no-audit --no-fund ioredis@6 redis@6
}

# These packages, and those of their dependencies that the machine lacks.
fetch_debian() (
    set -- haproxy prometheus-redis-exporter php-cli php-predis ruby-redis redis-sentinel
    mkdir -p "$folder/debs"
    cd "$folder/debs"
    {
        printf '%s\n' "$@"
        apt-cache depends php-cli | awk '$1 == "Depends:" { print $2 }'
        apt-get install -s --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }'
    } | sort -u | xargs apt-get download -qq -o APT::Sandbox::User="$(id -un)"
    for package in *.deb; do
        dpkg -x "$package" "$folder"
    done
    cd "$folder"
    rm -r debs
    ln -sf "$folder"/usr/bin/php[0-9]* usr/bin/php
    ln -s "$folder"/usr/lib/*-linux-* libraries
)

sh "$here/../setup.sh" "${1:?usage: setup.sh BUILD}" servers redis6 redis8 valkey9
for program in apt-get micromamba; do
    command -v "$program" >/dev/null || {
        echo "Missing: $program, to fetch the clients" >&2
        exit 1
    }
done
if ! command -v ruby >/dev/null || ! apt-cache show haproxy >/dev/null 2>&1; then
    as_root=$([ "$(id -u)" -eq 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends ruby >/dev/null
fi

exec 9>"$cache/interop.lock"
flock 9
once conda
once npm
once debian

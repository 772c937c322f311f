#!/bin/sh
# Provides the compilers and tools for make test-ship, on Debian. Packages that hold a service or
# an init system are unpacked in the cache that test/setup.sh uses, and not installed.
set -eu

tools=${XDG_CACHE_HOME:-$HOME/.cache}/sentinel-test/ship
installed="git binutils clang musl-tools qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    gcc-arm-linux-gnueabihf libc6-dev-armhf-cross"
unpacked="runit s6 openrc prometheus systemd libsystemd-shared"
stamp=$(cksum <"$0")

if ! command -v apt-get >/dev/null; then
    echo "Missing: apt-get, to fetch $installed $unpacked" >&2
    exit 1
fi
# shellcheck disable=SC2086 # the lists are split into words
if [ "$(cat "$tools.done" 2>/dev/null)" != "$stamp" ] || ! dpkg -s $installed >/dev/null 2>&1; then
    echo "Installing cross compilers, and fetching into $tools"
    as_root=$([ "$(id -u)" -eq 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends $installed >/dev/null
    rm -rf "$tools"
    mkdir -p "$tools"
    cd "$tools"
    lacking=$(apt-get install -s --no-install-recommends $unpacked | awk '$1 == "Inst" { print $2 }')
    printf '%s\n' $unpacked $lacking | sort -u |
        xargs apt-get download -qq -o APT::Sandbox::User="$(id -un)"
    find . -maxdepth 1 -name '*.deb' -exec dpkg -x {} . \; -delete
    echo "$stamp" >"$tools.done"
fi

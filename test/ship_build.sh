#!/bin/sh
# Makes one of the builds that test/ship.c examines, with warnings as errors.
# usage: ship_build.sh KIND FOLDER DIST-NAME
set -eu

kind=$1 folder=$2 dist=$3
make="${MAKE:-make} -s"
# The caller's variables must not reach these builds.
unset MAKEFLAGS
rm -rf "$folder"
mkdir -p "$folder"
echo "Building $kind"

with() {
    $make CC="$1" CFLAGS='-O2 -Werror' BUILD="$folder" PROGRAM="$folder/sentinel"
}

# The source is removed, so that what is installed cannot depend on it.
install_from() {
    $make -C "$1" install DESTDIR="$folder/root" PREFIX='/opt/my tools' \
        CC=gcc CFLAGS='-O0 -frecord-gcc-switches' LDFLAGS=-Wl,--build-id=0x5e471e15
    rm -rf "$1"
}

case $kind in
clang) with clang ;;
aarch64) with aarch64-linux-gnu-gcc ;;
arm) with arm-linux-gnueabihf-gcc ;;
clang-musl)
    musl=$(uname -m)-linux-musl
    $make static STATIC="$folder/sentinel" \
        STATIC_CFLAGS="-Os -Werror" \
        STATIC_CC="clang -nostdlibinc -isystem /usr/include/$musl -B/usr/lib/$musl -L/usr/lib/$musl" STATIC_LDFLAGS=-static
    ;;
tarball)
    $make dist BUILD="$folder"
    tar -xzf "$dist.tar.gz" -C "$folder"
    rm -r "$dist.tar.gz" "${folder:?}/$dist/test"
    (umask 077 && TZ=Asia/Tokyo LC_ALL=C.UTF-8 $make -C "$folder/$dist" static)
    mv "$folder/$dist/sentinel-static" "$folder"
    install_from "$folder/$dist"
    ;;
clone)
    if [ -e .git ]; then
        git clone -q . "$folder/source"
        install_from "$folder/source"
    fi
    ;;
*)
    echo "ship_build.sh: unknown kind: $kind" >&2
    exit 2
    ;;
esac

#!/bin/sh
# Runs a program that setup.sh has fetched, with the libraries that came with it.
# usage: run.sh PROGRAM [ARGUMENT...]
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/sentinel-test
debian=$cache/debian
export PATH="$cache/conda/bin:$debian/usr/bin:$debian/usr/sbin:$PATH"
export LD_LIBRARY_PATH="$debian/libraries"
export NODE_PATH="$cache/npm/node_modules"
export GEM_PATH="$debian/usr/share/rubygems-integration/all"
export PHP_LIBRARIES="$debian/usr/share/php"
exec "$@"

#!/bin/sh
# Runs the tests of the given programs, JOBS at a time, and prints each one's output in one piece.
# With TEST set, runs only those whose names match that extended regular expression.
# usage: run.sh PROGRAM...
set -eu

# run.sh --one FOLDER PROGRAM NAME leaves the test's output in FOLDER, as *.ok, *.skip or *.fail.
if [ "${1-}" = --one ]; then
    output=$2/${3##*/}.$4
    if ! "$3" "$4" >"$output" 2>&1; then
        result=fail
        grep -q '^FAIL ' "$output" || echo "FAIL $3 $4: the program failed" >>"$output"
    elif grep -q '^skip ' "$output"; then
        result=skip
    else
        result=ok
    fi
    mv "$output" "$output.$result"
    flock "$2" sed '/^[0-9]* passed, [0-9]* failed/d' "$output.$result"
    exit 0
fi

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
trap 'exit 130' INT TERM

for program; do
    "$program" --list >"$folder/names"
    grep -E -e "${TEST:-.}" "$folder/names" | sed "s|^|$program |"
done >"$folder/list"

# Cluster tests mostly wait, so several share a core.
xargs -r -L 1 -P "${JOBS:-$(($(nproc) * 4))}" sh "$0" --one "$folder" <"$folder/list"

count() {
    find "$folder" -name "*.$1" | wc -l
}

find "$folder" -name '*.fail' -exec grep -h '^FAIL ' {} +
echo "$(count ok) passed, $(count fail) failed, $(count skip) skipped"
[ "$(count fail)" -eq 0 ] && [ -s "$folder/list" ]

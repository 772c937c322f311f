#!/bin/sh
# Runs fuzz targets one after another, and prints the end of the log of each that fails.
# usage: fuzz.sh FOLDER SECONDS TARGET...
set -eu

folder=$1 seconds=$2
shift 2
failed=0
for target; do
    log=$folder/$target.log
    mkdir -p "$folder/corpus_$target"
    cp test/seeds/"$target".* "$folder/corpus_$target"
    if "$folder/fuzz_$target" -max_total_time="$seconds" -timeout=20 -max_len=20000 \
        -dict=test/seeds/words -artifact_prefix="$folder/$target-" "$folder/corpus_$target" \
        >"$log" 2>&1; then
        echo "ok   fuzz $target: $(tail -n 1 "$log")"
    else
        grep -av '^#[0-9]*	' "$log" | tail -n 120
        echo "FAIL fuzz $target"
        failed=$((failed + 1))
    fi
done
echo "$(($# - failed)) passed, $failed failed"
[ "$failed" -eq 0 ]

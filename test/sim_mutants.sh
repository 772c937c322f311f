#!/bin/sh
# Applies each mutation of sim_mutants.txt to a copy of the sources, and runs the simulator until a
# seed fails that passes without it. Fails if a mutant survives or no longer applies.
# usage: sim_mutants.sh JOBS [PART-OF-A-NAME]
set -eu

jobs=$1
seeds=100000
list=$PWD/test/sim_mutants.txt
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
trap 'exit 130' INT TERM

build() {
    "${MAKE:-make}" -s BUILD=build CFLAGS='-O2 -w' SIM_FLAGS= build/sim/sim
}

# Prints the file $1 with the mutation whose heading is $2.
mutate() {
    awk -v heading="$2" '
        NR == FNR {
            if (/^[a-z]/) wanted = $0 == heading
            else if (wanted && /^-/) old[++count] = substr($0, 3)
            else if (wanted && /^\+/) new[count] = substr($0, 3)
            next
        }
        {
            for (i = 1; i <= count; i++) {
                if ((at = index($0, old[i])) == 0) continue
                $0 = substr($0, 1, at - 1) new[i] substr($0, at + length(old[i]))
                found[i]++
            }
            print
        }
        END { for (i = 1; i <= count; i++) if (found[i] != 1) exit 1 }' "$list" "$1"
}

mkdir "$copy/test"
cp Makefile ./*.c ./*.h "$copy"
cp test/sim* "$copy/test"
cd "$copy"
build
cp build/sim/sim sound
grep '^[a-z]' "$list" | grep -F -e "${2-}" >headings

status=0
while IFS= read -r heading; do
    file=${heading%%:*}
    cp "$file" original
    result=
    if ! mutate original "$heading" >"$file" || ! build; then
        result='NO LONGER APPLIES'
    elif build/sim/sim -x -j "$jobs" 1 "$seeds" >output; then
        result="SURVIVED $seeds seeds"
    fi
    if [ -n "$result" ]; then
        status=1
    else
        found=$(sed -n 's/^FAIL \(.*\), [0-9]* times: seed \([0-9]*\).*/\2 \1/p' output | head -n 1)
        result="caught by seed ${found%% *}: ${found#* }"
        if ! ./sound "${found%% *}" 1 >output; then
            result="UNDECIDED: seed ${found%% *} fails without it too"
            status=1
        fi
    fi
    printf '%-68s %s\n' "$heading" "$result"
    cp original "$file"
done <headings
exit "$status"

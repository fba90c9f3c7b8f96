#!/usr/bin/env bash
# fuzz.sh PROGRAM [FLAG...]: runs a fuzzer with libFuzzer's flags, starting from its
# seeds in tests/fuzz/corpus. An input that fails is left beside the program.
set -euo pipefail
program=$1
shift
seeds="$(dirname "$0")/../tests/fuzz/corpus/$(basename "$program" _fuzzer)"
flags=(-max_len=2048 -timeout=60 -artifact_prefix="$program-" -print_final_stats=1)
[[ -f $seeds.dict ]] && flags+=(-dict="$seeds.dict")

# libFuzzer writes what it finds to the first folder.
found=$(mktemp -d)
trap 'rm -r "$found"' EXIT
"$program" "${flags[@]}" "$@" "$found" "$seeds"

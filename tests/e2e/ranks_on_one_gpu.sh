#!/usr/bin/env bash
# Runs the CUDA cases of test_tensor_parallel.py side by side, for a GPU that is rented by the minute.
set -o pipefail
cd "$(dirname "$0")/../.." || exit
jobs=()
for cases in "threads or verify" processes killed stopped; do
  python3 -m pytest -q -p no:cacheprovider --durations=3 tests/e2e/test_tensor_parallel.py \
    -k "cuda and ($cases)" "$@" 2>&1 | sed "s/^/[$cases] /" &
  jobs+=($!)
done
status=0
for job in "${jobs[@]}"; do wait "$job" || status=1; done
exit "$status"

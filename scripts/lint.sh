#!/usr/bin/env bash
# Lints the files given, or the whole tree. Run it as `./run lint`, after a build with tests:
# clang-tidy needs the compile commands and the generated headers.
set -euo pipefail
cd "$(dirname "$0")/.."

if (($#)); then
  files=("$@")
else
  mapfile -t files < <(git ls-files --cached --others --exclude-standard)
fi

# each PATTERN COMMAND...: runs the command on the files that match, if any do.
each() {
  local pattern=$1
  shift
  printf '%s\n' "${files[@]}" | { grep -P "$pattern" || true; } | xargs --no-run-if-empty "$@"
}

# The build's C++ translation units that hold any of the files. A unity unit includes several.
units() {
  local unit
  grep -oP '"file": "\K[^"]+\.(cc|cxx)(?=")' build/compile_commands.json | sort -u |
    while read -r unit; do
      if [[ $unit == *.cxx ]]; then cat "$unit"; else echo "\"$unit\""; fi |
        grep -qFf <(printf "$PWD/%s\"\n" "${files[@]}") && echo "$unit"
    done
  return 0
}

failed=0
each '\.(h|cc|cu|cuh)$' clang-format --dry-run --Werror || failed=1
each '\.py$' ruff check --quiet || failed=1
each '\.py$' ruff format --check --quiet || failed=1
each '^(?!tests/(?!bench/)).*\.py$' mypy || failed=1
each '\.proto$' sh -c 'buf lint proto && buf format --diff --exit-code proto' || failed=1
each '^proto/' sh -c 'buf breaking proto --against proto/baseline.binpb' || failed=1
each '^\.github/workflows/' actionlint || failed=1
# A cycle is a property of the whole tree, whichever files are given. Deleted ones are left out.
git ls-files --cached --others --exclude-standard '*.h' '*.cc' '*.cu' '*.cuh' |
  grep -vxFf <(git ls-files --deleted) | xargs scripts/check_layers.py || failed=1
units | xargs --no-run-if-empty --max-procs="$(nproc)" --max-args=1 \
  clang-tidy -p build --quiet --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-error ||
  failed=1
exit "$failed"

# shellcheck shell=bash
# Builds and tests under the sanitizers. Sourced by ./run. KIND is `address` or `thread`, and each
# has a preset and a build folder of its own.

# build_sanitized KIND TARGET...
build_sanitized() {
  cmake --preset "$1" --log-level=WARNING
  cmake --build --preset "$1" --parallel "$(nproc)" --target "${@:2}"
}

# test_sanitized KIND: the C++ tests of what has threads, and with `address` the fuzzers.
test_sanitized() {
  local suites=(planted_faults_test cpu_support_test engine_test ranks_test scheduler_test) fuzzers=()
  [[ $1 == address ]] && fuzzers=(fuzzers)
  build_sanitized "$1" "${suites[@]}" "${fuzzers[@]}"
  ctest --preset "$1" --parallel "$(nproc)" \
    --tests-regex "^($(printf '%s|' "${suites[@]}").*_fuzzer)\$"
}

# test_sanitized_servers KIND PYTEST_ARGUMENT...
test_sanitized_servers() {
  local folder="$PWD/build-$1" failed=0
  build_sanitized "$1" reprise-scheduler reprise-worker
  # Reports go to files, since a test need not notice that its server has died.
  local options="log_path=$folder/report"
  rm -f "$folder"/report.*
  # A sanitizer is too slow for the real model, and takes more memory than some tests allow.
  REPRISE_BUILD_DIR=$folder REPRISE_CHECK_LEAKS=1 \
    ASAN_OPTIONS=$options UBSAN_OPTIONS=$options TSAN_OPTIONS=$options \
    pytest -k 'not real_model and not test_limits.py' -m 'not measures_memory' "${@:2}" ||
    failed=1
  if compgen -G "$folder/report.*" >/dev/null; then
    cat "$folder"/report.*
    failed=1
  fi
  return "$failed"
}

# shellcheck shell=bash
# Checks the code for machines other than this one. Sourced by ./run.

# The compiler checks each kernel's shared memory: see kernels/cuda/device/launch.cuh.
test_cuda_architectures() {
  install_build_packages
  cmake --preset programs -B build-all-gpus --log-level=WARNING -DREPRISE_WERROR=ON \
    -DREPRISE_CUDA_ARCHITECTURES=all
  cmake --build build-all-gpus --parallel "$(nproc)" --target reprise_cuda_communicators
}

# Unpacks Debian 12's libraries for Arm into $1, and runs none of their scripts.
install_arm_libraries() {
  local root=$1 packages=("${BUILD_PACKAGES[@]}" libc6-dev libbenchmark-dev libgmock-dev) link
  [[ "$(cat "$root/installed.txt" 2>/dev/null)" == "${packages[*]}" ]] && return
  echo "Unpacking libraries for Arm into $root"
  rm -rf "$root"
  mmdebstrap --quiet --variant=extract --architectures=arm64 --skip=check/qemu \
    --include="$(printf '%s\n' "${packages[@]}" | grep -E 'dev$|proto' | paste -sd,)" bookworm "$root"
  # Absolute links would lead to this machine's own libraries.
  find "$root" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$root$(readlink "$link")" "$link"
  done
  echo "${packages[*]}" >"$root/installed.txt"
}

# digests_of FILTER PROGRAM...: runs those kernel tests, and prints the digests of their results.
digests_of() {
  local results
  results=$(mktemp)
  "${@:2}" --gtest_brief=1 --gtest_filter="$1" --gtest_output="json:$results" >&2 || return
  grep '"witnessed"' "$results" || { echo "No test of $1 recorded a digest." >&2 && return 1; }
  rm "$results"
}

# test_aarch64 [TARGET...]: also builds those.
test_aarch64() {
  local root="$TOOLS_HOME/aarch64" arm=(qemu-aarch64 -L "$TOOLS_HOME/aarch64") of_arm of_x86
  install_packages g++-aarch64-linux-gnu mmdebstrap qemu-user
  install_arm_libraries "$root"
  cmake --preset tests -B build-aarch64 --log-level=WARNING --toolchain cmake/Aarch64.cmake \
    -DREPRISE_SYSROOT="$root" -DREPRISE_CUDA=OFF -DREPRISE_WERROR=ON
  cmake --build build-aarch64 --parallel "$(nproc)" --target kernels_test cpu_support_test "$@"
  cmake --preset tests --log-level=WARNING
  cmake --build --preset tests --parallel "$(nproc)" --target kernels_test

  "${arm[@]}" build-aarch64/test-bin/cpu_support_test --gtest_brief=1
  "${arm[@]}" build-aarch64/test-bin/kernels_test --gtest_brief=1 --gtest_filter='-Each/*'
  of_arm=$(digests_of 'Each/*/cpu_neon' "${arm[@]}" build-aarch64/test-bin/kernels_test)
  of_x86=$(digests_of 'Each/*/cpu_one_thread' build/test-bin/kernels_test)
  diff <(echo "$of_x86") <(echo "$of_arm")
  echo "NEON gave this machine's bits in all $(wc -l <<<"$of_arm") kernel tests that record them."
}

# All the checks are in .ci/run, which installs what it needs and runs on any machine. This runner
# has no GPU, so the CUDA tests skip.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    # This image has conda, which .ci/run needs for the linters and Clang.
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    env:
      CCACHE_DIR: /tmp/ccache
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Keep compiled objects between runs
        uses: actions/cache@v4
        with:
          path: ${{ env.CCACHE_DIR }}
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - name: Make room for PyTorch and three builds
        run: sudo rm -rf /usr/local/lib/android
      - run: .ci/run

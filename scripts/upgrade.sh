# shellcheck shell=bash
# The programs of an earlier commit, for tests/upgrade. Sourced by ./run.

# find_earlier_build FROM: exports REPRISE_EARLIER_BUILD_DIR. FROM is a build folder, or a commit,
# which is built by its own ./run the first time and then kept.
find_earlier_build() {
  local commit tree
  if [[ -x $1/bin/reprise-worker ]]; then
    export REPRISE_EARLIER_BUILD_DIR=$1
    return
  fi
  if ! commit=$(git rev-parse --quiet --verify --end-of-options "$1^{commit}"); then
    echo "$1 is neither a commit nor a folder that has bin/reprise-worker." >&2
    return 1
  fi
  tree="$TOOLS_HOME/commits/$commit"
  if [[ ! -e $tree/built ]]; then
    echo "Building $commit in $tree"
    mkdir -p "$tree"
    git archive "$commit" | tar --extract --directory="$tree"
    # Without CI, a compiler that is newer than the commit may warn.
    env -u CI "$tree/run" build
    touch "$tree/built"
  fi
  export REPRISE_EARLIER_BUILD_DIR=$tree/build
}

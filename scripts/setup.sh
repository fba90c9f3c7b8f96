# shellcheck shell=bash
# Installs what a build and the tests need, on Debian 12 or Ubuntu 24.04. Sourced by ./run.

BUILD_PACKAGES=(
  ca-certificates cmake g++ ninja-build pkg-config
  libabsl-dev libcurl4-openssl-dev libgrpc++-dev libonig-dev libprotobuf-dev libspdlog-dev
  libssl-dev libutf8proc-dev nlohmann-json3-dev protobuf-compiler protobuf-compiler-grpc
  grpc-proto libedit-dev libnghttp2-dev libxxhash-dev prometheus-cpp-dev
)
# Debian 12's default Boost is too old.
if grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
  BUILD_PACKAGES+=(libboost1.81-dev)
else
  BUILD_PACKAGES+=(libboost-dev)
fi
# What cpack needs to find the libraries that a package depends on.
PACKAGING_PACKAGES=(dpkg-dev file)
# llvm is for llvm-symbolizer, which puts names and lines in the sanitizers' reports.
TEST_PACKAGES=(
  "${PACKAGING_PACKAGES[@]}" ccache git jq libbenchmark-dev libgmock-dev libgtest-dev llvm mold
  python3-venv
)
# From conda-forge, so that every distribution formats, lints and sanitizes alike.
CONDA_TOOLS=(
  actionlint=1.7 buf=1.66 clang-22=22.1 clang-tools=22.1 grpcurl=1.9
  etcd=3.4 kubernetes-helm=4.2 kubernetes-server=1.34
)

# Shared by every checkout, because PyTorch alone takes gigabytes.
TOOLS_HOME="${REPRISE_TOOLS_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/reprise}"

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

install_packages() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Assuming that the equivalents of these are installed: $*"
    return
  fi
  for package in "$@"; do
    [[ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing with apt-get: ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

install_build_packages() { install_packages "${BUILD_PACKAGES[@]}"; }

install_python_judges() {
  local home="$TOOLS_HOME/venv"
  cmp -s requirements-test.txt "$home/installed.txt" && return
  echo "Installing requirements-test.txt into $home"
  python3 -m venv "$home"
  "$home/bin/pip" install --quiet --no-compile -r requirements-test.txt
  cp requirements-test.txt "$home/installed.txt"
}

install_conda_tools() {
  local home="$TOOLS_HOME/tools" conda action=create
  [[ "$(cat "$home/installed.txt" 2>/dev/null)" == "${CONDA_TOOLS[*]}" ]] && return
  if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "The tests need ${CONDA_TOOLS[*]} from conda-forge. Install micromamba, mamba or conda," \
      "and run this again." >&2
    return 1
  fi
  echo "Installing from conda-forge into $home: ${CONDA_TOOLS[*]}"
  [[ -d "$home/conda-meta" ]] && action=install
  "$conda" "$action" --yes --quiet --prefix "$home" --override-channels --channel conda-forge \
    "${CONDA_TOOLS[@]}"
  echo "${CONDA_TOOLS[*]}" >"$home/installed.txt"
}

# conda-forge has no promtool, and installing Debian 12's package would start a Prometheus server.
# So the one program is unpacked from it.
install_promtool() {
  local target="$TOOLS_HOME/tools/bin/promtool" package=prometheus folder
  if [[ -x "$target" ]] || command -v promtool >/dev/null; then return; fi
  apt-cache show prometheus >/dev/null 2>&1 || as_root apt-get update -qq
  [[ -z "$(apt-cache show promtool 2>/dev/null)" ]] || package=promtool
  echo "Unpacking promtool from the package $package into $target"
  folder=$(mktemp -d)
  (cd "$folder" && apt-get download -qq "$package" && dpkg-deb --extract ./*.deb .)
  install "$folder/usr/bin/promtool" "$target"
  rm -r "$folder"
}

# Also puts the tools on PATH.
install_test_tools() {
  install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
  install_python_judges
  install_conda_tools
  install_promtool
  export PATH="$TOOLS_HOME/venv/bin:$TOOLS_HOME/tools/bin:$PATH"
}

#!/usr/bin/env bash
# Installs Reprise as a newcomer would, in fresh roots of Debian 12, and runs the demo in each: once
# built from a clone of the present commit, and once from the package that this build makes. Given a
# package, it does only the second. $REPRISE_REAL_MODEL may name a model's folder, in place of a
# download. It needs root.
set -euo pipefail

package=${1:-}
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT

# inside ROOT COMMAND. The mounts are private to the command, and end with it.
inside() {
  # shellcheck disable=SC2016
  unshare --mount --pid --fork bash -ec '
    mount -t proc proc "$0/proc"
    mount --rbind /sys "$0/sys"
    mount --rbind /dev "$0/dev"
    exec chroot "$0" env -u XDG_CACHE_HOME -u HF_HOME -u HF_HUB_CACHE -u CURL_CA_BUNDLE \
      -u REQUESTS_CA_BUNDLE HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8 \
      DEBIAN_FRONTEND=noninteractive SSL_CERT_FILE=/host-authorities.crt bash -ec "$1"' "$@"
}

fresh=$scratch/fresh
debootstrap --variant=minbase bookworm "$fresh"
# The roots reach the network as this machine does.
cp --dereference /etc/hosts /etc/resolv.conf "$fresh/etc"
cp "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$fresh/host-authorities.crt"
model=
if [[ -n ${REPRISE_REAL_MODEL:-} ]]; then
  cp --recursive --dereference "$REPRISE_REAL_MODEL" "$fresh/model"
  model=--model=/model
fi

if [[ -z $package ]]; then
  builder=$scratch/builder
  cp --archive "$fresh" "$builder"
  git clone --quiet --bare --no-local . "$builder/reprise.git"
  inside "$builder" "
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends git
    git clone file:///reprise.git /root/reprise
    cd /root/reprise
    ./run demo $model
    ./run package /package"
  package=$(echo "$builder"/package/*.deb)
fi

cp "$package" "$fresh/reprise.deb"
inside "$fresh" "
  apt-get update -qq
  apt-get install -qq -y --no-install-recommends /reprise.deb
  reprise demo $model"
echo "Reprise held the demo's conversation in each fresh root."

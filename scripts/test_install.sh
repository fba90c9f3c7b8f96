#!/usr/bin/env bash
# Installs Reprise as a newcomer would, in fresh roots of Debian 12. In one, it runs the README's
# commands on a clone of the present commit, and then the Dockerfile's stage that makes the package.
# In the other, it runs the stages that install the package, and then the demo and the entry points
# as the images' user. Given a package, it does only the second. Every command is read from the
# README or the Dockerfile. $REPRISE_REAL_MODEL may name a model's folder, in place of a download.
# It needs root, and the ports 8000, 50051 and 50052 to be free.
set -euo pipefail
cd "$(dirname "$0")/.."

package=${1:-}
scratch=$(mktemp -d)
# shellcheck disable=SC2046
trap 'kill -KILL $(jobs -pr) 2>/dev/null || true; rm -rf --one-file-system "$scratch"' EXIT

# What USER, ENV and ENTRYPOINT have set so far. Of this machine's variables, a root gets only those
# that lead to the network.
user=0:0
variables=(HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin SSL_CERT_FILE=/host-authorities.crt)
entry_point=
for name in HF_ENDPOINT HF_HUB_DOWNLOAD_TIMEOUT {http,https,no}_proxy {HTTPS,NO}_PROXY; do
  [[ -z ${!name:-} ]] || variables+=("$name=${!name}")
done

fail() {
  echo "$*" >&2
  exit 1
}

# enter COMMAND: replaces this shell by one in $root. As in a container, that is process 1, and its
# mounts and children end with it.
enter() {
  # shellcheck disable=SC2016
  exec unshare --mount --pid --kill-child sh -ec '
    mount -t proc proc "$0/proc"
    mount --rbind /sys "$0/sys"
    mount --rbind /dev "$0/dev"
    exec chroot "$@"' "$root" --userspec="$user" --groups= "$root" \
    env --ignore-environment "${variables[@]}" sh -ec "$1" </dev/null
}

inside() {
  echo "== As $user: $1"
  (enter "$1")
}

# start MESSAGE COMMAND: leaves a server running in $root, once it has logged the message.
servers=()
start() {
  local log=$scratch/$1.log
  echo "== As $user: $2"
  enter "$2" &>"$log" &
  servers=("$!" "${servers[@]}")
  until grep -qsF "\"$1\"" "$log"; do
    kill -0 "$!" 2>/dev/null || fail "The server ended: $(<"$log")"
    sleep 1
  done
}

# Each must obey SIGTERM, and exit with 0.
stop_servers() {
  local server
  for server in "${servers[@]}"; do
    pkill -TERM --parent "$server"
    wait "$server" || fail "A server exited with $?: $(cat "$scratch"/*.log)"
  done
  servers=()
}

joined_lines() { sed -e :more -e '/\\$/ { N; s/\\\n *//; b more }' "$1"; }

# The README's command that starts so, without its comment.
from_readme() {
  joined_lines README.md | sed 's/ *#.*//' | grep -- "^$1" || fail "The README lacks $1"
}

# Sends the README's request, and prints the digest of its answer.
ask() {
  local reply
  curl --silent --show-error --fail --retry 30 --retry-delay 1 localhost:8000/health &>/dev/null ||
    fail "The service is not ready: $(cat "$scratch"/*.log)"
  reply=$(sh -c "$request --silent --show-error")
  echo "$reply" >&2
  grep -oP '"digest":"\K\w+' <<<"$reply" || fail "The reply has no digest."
}

# follow STAGE: does to $root what that stage of the Dockerfile does to its base.
follow() {
  local lines line
  lines=$(joined_lines deploy/docker/Dockerfile |
    awk -v stage="$1" '$1 == "FROM" { within = $NF == stage; next } within && /^[A-Z]/')
  while read -r line; do
    case $line in
      'COPY . /src' | EXPOSE*) ;; # The clone is there, and the network is this machine's.
      'RUN --mount=from=build,source=/package,target=/package '*)
        install -D -t "$root/package" "$package"
        inside "${line#* * }"
        rm -r "$root/package"
        ;;
      RUN*) inside "${line#* }" ;;
      USER*) user=${line#* } variables+=(HOME=/) ;;
      ENV*) read -r -a added <<<"${line#* }" && variables+=("${added[@]}") ;;
      ENTRYPOINT*) entry_point=$(tr -d '[]",' <<<"${line#* }") ;;
      *) fail "Cannot follow '$line' in the Dockerfile's stage $1." ;;
    esac
  done <<<"$lines"
}

demo=$(from_readme './run demo')
serve=$(from_readme 'build/bin/reprise serve')
request=$(from_readme curl)
verify=$(from_readme 'build/bin/reprise verify')

fresh=$scratch/fresh
debootstrap --variant=minbase bookworm "$fresh"
# As in Debian's slim images and in Ubuntu's.
printf '%s\n' 'path-exclude /usr/share/doc/*' 'path-include /usr/share/doc/*/copyright' \
  >"$fresh/etc/dpkg/dpkg.cfg.d/no-manuals"
# The roots reach the network as this machine does.
cp --dereference /etc/hosts /etc/resolv.conf "$fresh/etc"
install -m 644 "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" "$fresh/host-authorities.crt"
model=$(grep -oP -- '--model \S+' <<<"$serve")
other_model=
if [[ -n ${REPRISE_REAL_MODEL:-} ]]; then
  cp --recursive --dereference --no-preserve=mode "$REPRISE_REAL_MODEL" "$fresh/model"
  other_model=--model=/model
fi

from_clone=
if [[ -z $package ]]; then
  root=$scratch/builder
  cp --archive "$fresh" "$root"
  git clone --quiet "file://$PWD" "$root/src"
  inside "cd /src && $demo $other_model"
  start serving "cd /src && exec $serve $other_model"
  from_clone=$(ask)
  inside "cd /src && $verify"
  stop_servers
  follow build
  package=$(echo "$root"/package/*.deb)
fi

root=$fresh
follow installed
inside 'grep -qi copyright /usr/share/doc/reprise/notices/nlohmann-json3/copyright'
follow scheduler
scheduler=$entry_point
follow worker-cpu
inside "reprise demo $other_model"
start ready "exec $entry_point $model $other_model"
start listening "exec $scheduler --worker-addresses 127.0.0.1:50052"
from_package=$(ask)
stop_servers
[[ $from_package == "${from_clone:-$from_package}" ]] || fail "The clone and the package disagree."
echo "Reprise held the demo's conversation and answered the README's request in each fresh root."

#!/bin/sh
# Installs, upgrades or removes one part of Picket from the tarball, as its package would.
set -eu
cd "$(dirname "$0")"

case "$# ${1:-} ${2:-}" in
"2 install picket" | "2 install picket-agent" | "2 remove picket" | "2 remove picket-agent") ;;
*)
  echo "usage: $0 install|remove picket|picket-agent" >&2
  exit 2
  ;;
esac
[ "$(id -u)" = 0 ] || { echo "$0 writes in /usr and /etc; run it with sudo" >&2; exit 1; }
# shellcheck source=/dev/null
. "./$2.sh"
cd "$2"
umask 022

if [ "$1" = install ]; then
  find . -mindepth 1 -type d | while read -r folder; do mkdir -p "/$folder"; done
  find etc -type f | while read -r file; do [ -e "/$file" ] || cp "$file" "/$file"; done
  # Renamed into place, so that an agent which restarts meanwhile never finds half a program.
  find usr ! -type d | while read -r file; do
    cp -P "$file" "/$file.new"
    mv "/$file.new" "/$file"
  done
  after_install
else
  before_removal
  find usr ! -type d | while read -r file; do rm -f "/$file"; done
  after_removal
fi

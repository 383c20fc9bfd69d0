#!/bin/sh
# Makes the folder ROOT: this Debian machine's own release, with ClusterLabs' fence agents. It needs root and mmdebstrap.
set -eu
[ $# = 1 ] || { echo "usage: $0 ROOT" >&2; exit 2; }
# shellcheck source=/dev/null
. /etc/os-release

mirror=$(apt-get indextargets --format "\$(REPO_URI)" "Origin: Debian" "Codename: $VERSION_CODENAME" | sed -n 1p)
mmdebstrap --quiet --variant=essential --include="$(paste -sd, "$(dirname "$0")/agents-packages.txt")" \
  --aptopt='Acquire::Check-Valid-Until "false"' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --dpkgopt='path-exclude=/usr/share/man/*' "$VERSION_CODENAME" "$1" "deb $mirror $VERSION_CODENAME main"
# These describe this machine.
rm -rf "$1/etc/apt" "$1/etc/hostname" "$1/etc/resolv.conf"

#!/bin/sh
# Packs programs that are already built into an image archive, with buildah. With --agents it makes the variant that has
# ClusterLabs' fence agents, from this Debian machine's own release; that takes root, mmdebstrap and its mirror.
set -eu
agents=
[ "${1:-}" != --agents ] || { agents=yes; shift; }
[ $# = 3 ] || { echo "usage: $0 [--agents] BINARIES IMAGE ARCHIVE" >&2; exit 2; }
binaries=$1 image=$2 archive=$3

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A store of its own, of plain folders, which needs no mounts and leaves nothing behind.
build() { buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

container=$(build from scratch)
build config --env PATH=/usr/bin --entrypoint '["/usr/bin/picket"]' --cmd '' "$container"
if [ $agents ]; then
  # shellcheck source=/dev/null
  . /etc/os-release
  mirror=$(apt-get indextargets --format "\$(REPO_URI)" "Origin: Debian" "Codename: $VERSION_CODENAME" | sed -n 1p)
  mmdebstrap --quiet --variant=essential --include="$(paste -sd, "$(dirname "$0")/agents-packages.txt")" \
    --aptopt='Acquire::Check-Valid-Until "false"' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' "$VERSION_CODENAME" "$work/root" "deb $mirror $VERSION_CODENAME main"
  # These describe this machine.
  rm -rf "$work/root/etc/apt" "$work/root/etc/hostname" "$work/root/etc/resolv.conf"
  build config --env PATH=/usr/sbin:/usr/bin --env PICKET_AGENTS_DIR=/usr/sbin "$container"
fi
"$(dirname "$0")/rootfs.sh" "$binaries" "$work/root"
build copy --quiet "$container" "$work/root" /
rm -f "$archive"
build commit --quiet --disable-compression "$container" "docker-archive:$archive:$image" >/dev/null
echo "$archive holds $image"

#!/bin/sh
# Packs programs that are already built into an image archive, with buildah and no network. With --agents it makes the
# variant that has ClusterLabs' fence agents, from a folder that agents-root.sh made.
set -eu
agents=
[ "${1:-}" != --agents ] || { agents=$2; shift 2; }
[ $# = 3 ] || { echo "usage: $0 [--agents ROOT] BINARIES IMAGE ARCHIVE" >&2; exit 2; }
binaries=$1 image=$2 archive=$3

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A store of its own, of plain folders, which needs no mounts and leaves nothing behind.
build() { buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

container=$(build from scratch)
build config --env PATH=/usr/bin --entrypoint '["/usr/bin/picket"]' --cmd '' "$container"
if [ -n "$agents" ]; then
  cp -a "$agents" "$work/root"
  build config --env PATH=/usr/sbin:/usr/bin --env PICKET_AGENTS_DIR=/usr/sbin "$container"
fi
"$(dirname "$0")/rootfs.sh" "$binaries" "$work/root"
build copy --quiet "$container" "$work/root" /
rm -f "$archive"
build commit --quiet --disable-compression "$container" "docker-archive:$archive:$image" >/dev/null
echo "$archive holds $image"

#!/bin/sh
# Packs programs that are already built into an image archive, with buildah and no network.
set -eu
[ $# = 3 ] || { echo "usage: $0 BINARIES IMAGE ARCHIVE" >&2; exit 2; }
binaries=$1 image=$2 archive=$3

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A store of its own, of plain folders, which needs no mounts and leaves nothing behind.
build() { buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

"$(dirname "$0")/rootfs.sh" "$binaries" "$work/root"
container=$(build from scratch)
build copy --quiet "$container" "$work/root" /
build config --env PATH=/usr/bin --entrypoint '["/usr/bin/picket"]' --cmd '' "$container"
rm -f "$archive"
build commit --quiet --disable-compression "$container" "docker-archive:$archive:$image" >/dev/null
echo "$archive holds $image"

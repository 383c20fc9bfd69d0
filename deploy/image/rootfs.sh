#!/bin/sh
# Lays out the image's files in ROOT: the two programs, any libraries that they load, and the public CAs.
set -eu
[ $# = 2 ] || { echo "usage: $0 BINARIES ROOT" >&2; exit 2; }
binaries=$1 root=$2
umask 022

mkdir -p "$root/usr/bin" "$root/etc/ssl/certs" "$root/tmp"
chmod 1777 "$root/tmp"
for program in picket picket-agent; do
  [ -x "$binaries/$program" ] || { echo "$binaries has no $program: run make programs" >&2; exit 1; }
  strip -o "$root/usr/bin/$program" "$binaries/$program"
  ldd "$binaries/$program" 2>/dev/null | grep -o '/[^ ]*' | while read -r library; do
    [ -e "$root$library" ] || install -D "$library" "$root$library"
  done
done
for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
  [ ! -f "$bundle" ] || exec install -m 644 "$bundle" "$root/etc/ssl/certs/ca-certificates.crt"
done
echo "this machine has no bundle of public CAs: install ca-certificates" >&2
exit 1

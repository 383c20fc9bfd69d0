#!/bin/sh
# Appends `UPTIME NODE POD` to ./writes ten times a second, and prints each line once it is synced.
trap exit TERM

# Two hosts that mount one block device see none of each other's appends. So each writer also overwrites a block of its
# own in place, and reads the others' past the cache. A block that changes is a write, and is copied to ./writes.
seen='|'
pulse() {
  echo "$1" | dd of="pulse.$POD" bs=4096 conv=notrunc,sync,fsync 2>/dev/null
  for file in pulse.*; do
    [ "$file" != "pulse.$POD" ] || continue
    theirs=$({ dd if="$file" bs=4096 count=1 iflag=direct 2>/dev/null || cat "$file"; } | tr -d '\000')
    [ -n "$theirs" ] || continue
    case $seen in
      *"|$theirs|"*) continue ;;
      *" ${file#pulse.}|"*) echo "$theirs" >>writes ;;
    esac
    seen="$seen$theirs|"
  done
}

# A power cut may have left half a line.
[ -z "$(tail -c 1 writes 2>/dev/null)" ] || echo >>writes
round=0
while :; do
  read -r uptime _ </proc/uptime
  line="$uptime ${NODE:?} ${POD:?}"
  echo "$line" >>writes || exit
  sync writes . || exit
  echo "$line"
  [ $((round % 10)) != 0 ] || pulse "$line"
  round=$((round + 1))
  sleep 0.1
done

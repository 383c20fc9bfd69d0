#!/bin/sh
# PID 1 of a guest. The kernel hands it `modules`, `address` and `disk` from its command line.
set -eu
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in $(echo "${modules:?}" | tr , ' '); do modprobe "$module"; done
[ "${disk:?}" = none ] || mount -t ext4 /dev/vda /disk
if [ "$disk" = root ]; then
  mount -o move /dev /disk/dev
  exec switch_root /disk /sbin/init
fi
mount -t tmpfs run /run
ip link set lo up
ip address add "${address:?}" dev eth0
ip link set eth0 up
exec /bin/lab-shell

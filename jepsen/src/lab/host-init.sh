#!/bin/sh
# PID 1 of one boot of a lab host, in new namespaces. It builds the host's root, prints its own process id as the lab
# sees it, and then only reaps orphans, or becomes systemd. The lab starts the services.
set -eu
[ $$ = 1 ] || { echo "not PID 1 of a new namespace" >&2; exit 1; }
name=$1 home=$2 boot_id=$3 uuid=$4 cgroups=$5 system_disk=$6
read -r outer_pid _ </proc/self/stat

mount -t tmpfs -o mode=755 root /run/host-root
cd /run/host-root
mkdir -p usr etc var run tmp proc sys dev/pts dev/shm old mask/class/net mask/class/dmi/id
for folder in bin sbin lib lib64; do ln -s usr/$folder $folder; done
mount --bind -o ro /usr usr
mount --bind "$home/var" var
mount -t tmpfs -o mode=755 run run
mkdir run/lab
mount --rbind /run/lab run/lab
if [ "$system_disk" != none ]; then
  mkdir -p opt var/tmp
  for folder in etc opt; do mount --bind "$system_disk/$folder" $folder; done
fi
if [ ! -e etc/machine-id ]; then
  cp -a /etc/ld.so.cache /etc/alternatives etc/
  echo 'root:x:0:0::/:/bin/sh' >etc/passwd
  echo 'root:x:0:' >etc/group
  echo 'PRETTY_NAME="lab"' >etc/os-release
  : >etc/resolv.conf
  ln -sf /run/lab/etc-hosts etc/hosts
  cp "$home/machine-id" etc/
fi

# No device of the real machine is here, least of all its watchdog.
for device in null:3 zero:5 full:7 random:8 urandom:9; do mknod -m 666 "dev/${device%:*}" c 1 "${device#*:}"; done
ln -s null dev/kmsg
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts

# The real machine's sysctls are read-only, except for those of this network namespace.
mount -t proc proc proc
echo "$name" >proc/sys/kernel/hostname
mount --bind -o ro proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,rw proc/sys/net
[ ! -e proc/sysrq-trigger ] || mount --bind dev/null proc/sysrq-trigger
mask() {
  echo "$2" >"mask/${1##*/}"
  mount --bind "mask/${1##*/}" "proc/sys/$1"
}
mask kernel/random/boot_id "$boot_id"

mount -t sysfs -o ro sysfs sys
echo "$uuid" >mask/class/dmi/id/product_uuid
mount --bind sys/class/net mask/class/net
mount --rbind mask/class sys/class

if [ "$cgroups" != none ]; then
  # A kubelet insists on these, so they are plain files that hold what it wants.
  for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    mask "${setting%=*}" "${setting#*=}"
  done
  if [ "$cgroups" = unified ]; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
  else
    mount -t tmpfs -o mode=755 cgroup sys/fs/cgroup
    for controllers in $cgroups; do
      mkdir "sys/fs/cgroup/${controllers#name=}"
      mount -t cgroup -o "$controllers" cgroup "sys/fs/cgroup/${controllers#name=}"
    done
    if [ "$system_disk" != none ]; then
      mkdir sys/fs/cgroup/unified
      mount -t cgroup2 cgroup2 sys/fs/cgroup/unified
      # Or systemd would mount the real machine's other hierarchies.
      mount -o remount,ro sys/fs/cgroup
    fi
  fi
fi

pivot_root . old
cd /
umount -l /old
mount --make-rshared /
echo "$outer_pid"
if [ "$system_disk" != none ]; then
  # It takes the cgroup that it starts in for its own, so it waits for the lab to move it.
  until grep -qx 0::/init /proc/1/cgroup; do sleep 0.02; done
  # It sees none of the real machine's units, and can touch neither its kernel nor its clock.
  exec setpriv --bounding-set=-sys_module,-sys_time,-sys_boot,-sys_rawio env -i container=lab \
    SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none \
    /lib/systemd/systemd --unit=multi-user.target --log-target=journal >&2
fi
# The children of a process that ignores SIGCHLD are reaped by the kernel.
exec env --ignore-signal=CHLD sleep infinity

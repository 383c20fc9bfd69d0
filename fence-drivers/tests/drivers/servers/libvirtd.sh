#!/bin/sh
# libvirtd with only its built-in test driver, on a socket, TLS and SSH. It needs mount and PID namespaces of its own.
set -e
mount -t tmpfs none /run
ln -s "$PWD" /run/libvirt
mkdir -p no-drivers
cat >libvirtd.conf <<END
listen_tls = 1
listen_addr = "127.0.0.1"
unix_sock_dir = "$PWD"
auth_unix_rw = "none"
ca_file = "$PWD/ca.pem"
cert_file = "$PWD/cert.pem"
key_file = "$PWD/key.pem"
tls_no_sanity_certificate = 1
END
LIBVIRT_DRIVER_DIR=$PWD/no-drivers libvirtd --listen --config libvirtd.conf --pid-file libvirtd.pid &
virsh() { command virsh -q -c "test+unix:///default?socket=$PWD/libvirt-sock" "$@"; }
until virsh version >/dev/null 2>&1; do sleep 0.05; done
# The test driver forgets its domains when its last connection closes.
virsh 'define w1.xml; start w1; event --all --loop' &
until virsh domstate w1 2>/dev/null | grep -q running; do sleep 0.05; done
exec python3 sshd.py

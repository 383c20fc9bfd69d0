//! Programs that scenarios and benchmarks need. Picket's own are looked for in `--bin-dir`, and the others on PATH.

/// Every scenario needs these, without saying so.
pub const LAB: &[&str] = &["ip", "nft", "unshare", "nsenter", "mount"];
pub const PICKET: &[&str] = &["picket", "picket-agent"];
/// These are looked for in `--released`.
pub const RELEASED: &[&str] = &["released/picket", "released/picket-agent"];
pub const BMC: &[&str] = &["ipmi_sim"];
pub const DISK: &[&str] = &["mkfs.ext4", "fsfreeze"];
pub const GUESTS: &[&str] = &["qemu-system-x86_64", "busybox", "cpio", "mkfs.ext4", "modprobe", "strip"];
pub const CONTROL_PLANE: &[&str] = &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
pub const KUBELETS: &[&str] = &["kubelet", "containerd", "ctr", "runc", "busybox"];
pub const CHART: &[&str] = &["helm", "buildah", "strip", "systemctl", "setpriv", "mkfs.ext4"];

//! Making a host a real node: containerd, a kubelet, the CSI node plugin, and the one image that there is.

use std::{fs, os::unix::fs::symlink};

use anyhow::{Context, Result};
use serde_json::json;

use super::{KUBELET, Kubernetes, file, url};
use crate::{
    command::{on_path, quote, run},
    json::merge,
    lab::{Host, Service},
    time::secs,
};

/// Busybox. It is also the sandbox image. Pods must set `imagePullPolicy: Never`.
pub const IMAGE: &str = "localhost/busybox:lab";

impl Kubernetes {
    /// Makes `host`, which must be off, a node, and switches it on. Pods have addresses, but reach only their own host.
    pub fn add_kubelet(&self, host: &Host) -> Result<()> {
        host.delegate_cgroups()?;
        host.lab().import(KUBELET)?;
        let image = image()?;
        let var = host.var();
        for folder in ["cni", "manifests"] {
            fs::create_dir_all(format!("{var}/{folder}"))?;
        }
        let containerd = format!(
            r#"version = 2
# This one would try to load a kernel module.
disabled_plugins = ["io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/var/cni" }}
"#
        );
        fs::write(format!("{var}/containerd.toml"), containerd)?;
        let ipam =
            json!({"type": "host-local", "dataDir": "/run/ipam", "subnet": format!("10.244.{}.0/24", host.number())});
        let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": ipam});
        let network = json!({"cniVersion": "0.4.0", "name": "lab", "plugins": [bridge]});
        fs::write(format!("{var}/cni/lab.conflist"), network.to_string())?;
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs", "failCgroupV1": false, "failSwapOn": false,
            // These keep it from changing the real machine, or judging by its disks.
            "protectKernelDefaults": true, "oomScoreAdj": 0, "makeIPTablesUtilChains": false,
            "localStorageCapacityIsolation": false, "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
            "staticPodPath": "/var/manifests", "volumePluginDir": "/var/flex", "resolvConf": "",
            "authentication": {"x509": {"clientCAFile": file("ca.crt")}},
        });
        merge(&mut config, &self.plan.kubelet_config);
        fs::write(format!("{var}/kubelet.json"), config.to_string())?;
        let stem = format!("kubelet-{host}");
        let user = self.pki.issue(&stem, &format!("system:node:{host}"), Some("system:nodes"), Vec::new())?;
        let kubeconfig = self.pki.kubeconfig(&stem, &url(self.server_for(host)), &user)?;

        let gate = format!(
            "until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
            until [ -e /var/imported ]; do ctr -n k8s.io images import {image} && : >/var/imported || sleep 1; done
            {}",
            self.plan.gate.as_deref().map(quote).unwrap_or_default()
        );
        let node_ip = format!("--node-ip={}", host.ip());
        let kubelet = [KUBELET, "--config=/var/kubelet.json", "--kubeconfig", &kubeconfig, "-v=2", &node_ip];
        let kubelet = [&kubelet.map(String::from)[..], &self.plan.kubelet_args].concat();
        if host.has_systemd() {
            // The variable is that of kubeadm's unit.
            host.enable_unit(KUBELET, &format!("{gate}\nexec {} $KUBELET_EXTRA_ARGS", quote(&kubelet)))?;
        } else {
            host.install(Service::new(KUBELET, kubelet).after(["sh", "-c", &gate]).restart_after(secs(1)))?;
        }
        for service in [
            Service::new("containerd", ["containerd", "--config", "/var/containerd.toml"]),
            Service::new("csi", ["picket-jepsen", "csi-node", host.name()]),
        ] {
            host.install(service.restart_after(secs(1)))?;
        }
        host.power_on()
    }
}

/// Builds [`IMAGE`] from this machine's static busybox, in the format of `docker save`, and returns its path.
fn image() -> Result<String> {
    let (archive, dir) = (file("image.tar"), file("image"));
    if fs::exists(&archive)? {
        return Ok(archive);
    }
    fs::create_dir_all(format!("{dir}/root/bin"))?;
    fs::copy(on_path("busybox").context("busybox is not on PATH")?, format!("{dir}/root/bin/busybox"))?;
    for applet in run("busybox", &["--list"])?.lines().filter(|applet| *applet != "busybox") {
        symlink("busybox", format!("{dir}/root/bin/{applet}"))?;
    }
    let layer = format!("{dir}/layer.tar");
    run("tar", &["-cf", &layer, "-C", &format!("{dir}/root"), "bin"])?;
    let digest = format!("sha256:{:.64}", run("sha256sum", &[&layer])?);
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }, "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["/bin/sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [digest]},
    });
    fs::write(format!("{dir}/config.json"), config.to_string())?;
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
    fs::write(format!("{dir}/manifest.json"), manifest.to_string())?;
    run("tar", &["-cf", &archive, "-C", &dir, "manifest.json", "config.json", "layer.tar"])?;
    Ok(archive)
}

//! The command lines of etcd, the API server, the controller manager and the scheduler.

use anyhow::Result;

use super::{API_SERVER, ETCD, Kubernetes, file, url};
use crate::{
    lab::{Host, Service},
    time::secs,
};

impl Kubernetes {
    /// A host with an API server of its own uses that one.
    pub(super) fn server_for<'a>(&'a self, host: &'a Host) -> &'a Host {
        if self.plan.control_plane.contains(host) { host } else { &self.plan.control_plane[0] }
    }

    pub(super) fn etcd(&self, host: &Host) -> Service {
        let peer = |host: &Host| format!("http://{}:2380", host.ip());
        let members: Vec<_> = self.plan.control_plane.iter().map(|host| format!("{host}={}", peer(host))).collect();
        Service::new(ETCD, [ETCD, "--data-dir=/var/etcd", "--logger=zap", "--name", host.name()])
            .args(["--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379"])
            .args(["--listen-peer-urls", &peer(host), "--initial-advertise-peer-urls", &peer(host)])
            .args(["--initial-cluster", &members.join(",")])
            .restart_after(secs(1))
    }

    pub(super) fn api_server(&self, host: &Host) -> Service {
        let files = [
            ("tls-cert-file", "api.crt"),
            ("tls-private-key-file", "api.key"),
            ("client-ca-file", "ca.crt"),
            ("service-account-key-file", "sa.pub"),
            ("service-account-signing-key-file", "sa.key"),
            ("kubelet-client-certificate", "admin.crt"),
            ("kubelet-client-key", "admin.key"),
        ];
        let plain = || vec!["--etcd-servers=http://127.0.0.1:2379".into()];
        let mut service = Service::new(API_SERVER, [API_SERVER, "--allow-privileged"]);
        if self.plan.stacked_etcd {
            // kubeadm's is a static pod too, and so does not start before etcd.
            service = service.after(["sh", "-c", "until grep -qsx etcd /proc/[0-9]*/comm; do sleep 0.2; done"]);
        }
        service
            .args(if self.plan.stacked_etcd { Self::stacked_etcd_flags() } else { plain() })
            .args([format!("--advertise-address={}", host.ip())])
            .args(["--service-cluster-ip-range=10.96.0.0/24", "--kubelet-preferred-address-types=InternalIP"])
            .args(["--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"])
            .args(["--service-account-issuer=https://kubernetes.default.svc"])
            .args(files.map(|(flag, name)| format!("--{flag}={}", file(name))))
            .args(&self.plan.api_server_args)
            .restart_after(secs(1))
    }

    pub(super) fn manager(&self, host: &Host, program: &str) -> Result<Service> {
        host.lab().import(program)?;
        let stem = format!("{program}-{host}");
        let user = self.pki.issue(&stem, &format!("system:{program}"), None, Vec::new())?;
        let config = self.pki.kubeconfig(&stem, &url(self.server_for(host)), &user)?;
        let elect = format!("--leader-elect={}", self.plan.managers.len() > 1);
        Ok(Service::new(program, [program, "--kubeconfig", &config, "--secure-port=0", &elect]).restart_after(secs(1)))
    }
}

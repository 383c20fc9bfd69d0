//! One command on each host, and then only what the first one printed. `systemd-gate` has the real systemd.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::prelude::{BASE64_STANDARD, Engine};
use picket_proto::pki::Authority;

use crate::{
    lab::{BIN, ROOT},
    prelude::*,
    scenarios::script::part,
};

/// Leaves a mark for the service to wait on.
const SYSTEMCTL: &str = "#!/bin/sh\n[ \"$1\" != enable ] || touch \"/run/$4\"\n";
const KUBECONFIG: &str = "\
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', certificate-authority-data: CA}}]
users: [{name: u, user: {token: hunter2}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
";
const SPEC: &str = "cluster: edge\nobserveOnly: true\n";

/// What the packages do.
fn install(host: &Host) -> Result<()> {
    host.power_on()?;
    host.sh("echo picket:x:999:999::/:/bin/false >>/etc/passwd; echo picket:x:999: >>/etc/group")?;
    let watchdog = format!("simulated:{}", host.watchdog().path());
    let coordinator = ["picket", "coordinator", "--bundle", "/etc/picket/coordinator", "--data-dir", "/var/lib/picket"];
    let services = [
        Service::new("picket-coordinator", coordinator).args([
            "--secrets-dir",
            "/etc/picket/secrets",
            "--kubeconfig",
            "/etc/picket/kubeconfig",
        ]),
        Service::new("picket-agent", ["picket-agent", "--bundle", "/etc/picket/agent", "--watchdog", &watchdog]),
    ];
    for (service, name) in services.into_iter().zip(["picket-coordinator", "picket-agent"]) {
        let enabled = format!("until [ -e /run/{name}.service ]; do sleep 0.1; done");
        host.spawn(service.after(["sh", "-c", &enabled]))?;
    }
    Ok(())
}

fn paste(host: &Host, line: &str) -> Result<String> {
    host.sh(&format!("PATH={ROOT}/stand-ins:{BIN}:$PATH; cd {ROOT}; {line}"))
}

fn refused(outcome: Result<String>, cause: &str) -> Result<()> {
    ensure!(outcome.as_ref().is_err_and(|error| format!("{error:#}").contains(cause)), "not {cause:?}: {outcome:?}");
    Ok(())
}

pub fn run(lab: &Lab) -> Result<()> {
    let hosts = lab.hosts(["a", "b", "c", "w"])?;
    let [a, b, c, w] = &hosts;
    let ca = BASE64_STANDARD.encode(Authority::generate(&"kubernetes".parse()?)?.cert_pem());
    let kubeconfig = KUBECONFIG.replace("CA", &ca);
    let files = [
        ("stand-ins/systemctl", SYSTEMCTL),
        ("stand-ins/sudo", "#!/bin/sh\nexec \"$@\"\n"),
        ("given/secrets/bmc", "hunter3"),
        ("given/picket.conf", &kubeconfig),
        ("given/spec.yaml", SPEC),
        ("given/wrong.yaml", "cluster: edge\nobserveOnli: true\n"),
    ];
    for (name, text) in files {
        let path = std::path::Path::new(ROOT).join(name);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        fs::write(&path, text)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    }
    hosts.iter().try_for_each(install)?;
    a.sh(&format!("ip route add default via {}", Net::A.switch_ip()))?;

    let first = "sudo picket setup --cluster edge --kubeconfig given/picket.conf --secrets given/secrets --spec";
    refused(paste(a, &format!("{first} given/wrong.yaml")), "observeOnli")?;
    let printed = paste(a, &format!("{first} given/spec.yaml"))?;
    let lines: Vec<_> = printed.lines().filter(|line| line.starts_with("  echo ")).collect();
    let [for_coordinators, for_nodes] = lines[..] else { bail!("it printed {} lines to paste", lines.len()) };

    part(lab, "a node's token makes no coordinator", || {
        refused(paste(w, &for_nodes.replace("picket-agent join --start", "picket setup")), "not for coordinators")?;
        w.sh("[ -z \"$(find /etc/picket -type f)\" ]").map(drop)
    })?;
    for (host, line) in [(b, for_coordinators), (c, for_coordinators), (w, for_nodes)] {
        paste(host, line)?;
    }
    wait_for("three voters and four nodes", || {
        let status: Value = serde_json::from_str(&paste(c, "picket status -o json")?)?;
        let voters = items(&status["coordinators"]).iter().filter(|member| member["voter"] == true).count();
        let admitted = items(&status["nodes"]).iter().filter(|node| node["settled"] == true).count();
        ensure!((voters, admitted) == (3, 4) && status["observeOnly"] == true, "the status is {status}");
        Ok(Some(()))
    })?;
    part(lab, "a joiner has the leader's files, for the coordinator's user alone", || {
        ensure!(c.sh("cat /etc/picket/secrets/bmc")? == "hunter3", "it lacks the secret");
        ensure!(c.sh("cat /etc/picket/kubeconfig")? == kubeconfig.trim(), "it lacks the kubeconfig");
        c.sh("grep -qx PICKET_KUBECONFIG=/etc/picket/kubeconfig /etc/picket/coordinator.env")?;
        let modes =
            c.sh("cd /etc/picket; stat -c '%U %a' secrets/bmc kubeconfig coordinator/ca-key.pem admin/key.pem")?;
        ensure!(modes == "picket 600\npicket 600\npicket 600\nroot 600", "the owners and modes are {modes}");
        w.sh("! ls /etc/picket/*/ca-key.pem").map(drop)
    })?;
    part(lab, "each command is safe to repeat", || {
        for (host, line) in [(a, &*format!("{first} given/spec.yaml")), (b, for_coordinators), (w, for_nodes)] {
            let keys = || host.sh("cat /etc/picket/*/*key.pem | cksum");
            let before = keys()?;
            paste(host, line)?;
            ensure!(keys()? == before, "{host} has other keys");
        }
        refused(paste(b, "picket setup --cluster other"), "another cluster")
    })?;
    part(lab, "it mends an admin's bundle that a new CA has left behind", || {
        paste(a, "picket certificate replace-ca --yes")?;
        refused(paste(b, "picket status"), "another CA")?;
        paste(b, "picket setup --cluster edge && picket status").map(drop)
    })?;
    lab.journal().check_unharmed(&hosts)
}

//! Who gets a certificate from Kubernetes: people by their roles, and pods by their tokens.

use super::desk::{Desk, PODS};
use crate::{kubernetes::meta, prelude::*};

/// From a laptop that reaches nothing but the API server.
pub fn check_roles(desk: &Desk, cluster: &Kubernetes, api: &Host, laptop: &Host) -> Result<()> {
    let lab = api.lab();
    lab.note("kubeconfigs work under RBAC, with no route to the nodes");
    laptop.power_on()?;
    let hosts = lab.all_hosts();
    lab.network().block(&[laptop], &hosts.iter().filter(|host| ![api, laptop].contains(host)).collect::<Vec<_>>())?;
    desk.sh("kubectl create clusterrolebinding looker --clusterrole picket-viewer --serviceaccount default:looker")?;
    desk.sh("kubectl create clusterrolebinding boss --clusterrole picket-admin --serviceaccount default:boss")?;
    // It has every right on the way in, but none over Picket.
    desk.sh("kubectl create clusterrole near --verb get,create --resource configmaps,services/proxy,csr")?;
    desk.sh("kubectl create clusterrolebinding near --clusterrole near --serviceaccount default:near")?;
    let picket = |account: &str, line: &str| {
        laptop.sh(&format!("picket {line} --kubeconfig {}", cluster.account_kubeconfig("default", account, api)?))
    };
    let is_refused = |account, line, cause: &str| {
        let outcome = picket(account, line);
        ensure!(
            outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)),
            "{account} {line}: {outcome:?}"
        );
        Ok(())
    };
    ensure!(picket("looker", "status")?.contains("node-1"), "a viewer should see the nodes");
    is_refused("looker", "resume", "admin")?;
    is_refused("nobody", "status", "bind the ClusterRole picket-admin or picket-viewer")?;
    is_refused("near", "status", "does not let system:serviceaccount:default:near use Picket")?;
    picket("boss", "pause cp-1 --for 1m")?;
    picket("boss", "resume cp-1")?;
    let events = picket("looker", "events")?;
    ensure!(events.contains("k8s.system-serviceaccount-default-boss"), "no event names the user: {events}");
    let left = desk.sh("kubectl get csr -o name")? + &laptop.sh("ls -A /tmp")?;
    ensure!(left.is_empty(), "the commands left {left}");
    Ok(())
}

/// A token gets a certificate only if it is the agents', meant for Picket, and bound to the node that is asked for.
pub fn check_pod_tokens(desk: &Desk, cluster: &Kubernetes) -> Result<()> {
    desk.sh(r#"mkdir public; for file in ca.pem cluster.json; do
        kubectl -n kube-system get configmap picket-cluster -o "go-template={{index .data \"$file\"}}" >public/$file; done"#)?;
    let pods = cluster
        .api()
        .get(&format!("{PODS}?labelSelector=app.kubernetes.io/name=picket-agent&fieldSelector=spec.nodeName=node-1"))?;
    let bound = format!("--bound-object-kind=Pod --bound-object-name={}", meta(&pods["items"][0], "name"));
    let audience = "--audience=picket.dev/join";
    for (token, refusal) in [
        (format!("picket-agent {audience} {bound}"), "the token is for node-1, and not for cp-1"),
        (format!("picket-agent {bound}"), "does not accept the token"),
        (format!("picket-agent {audience}"), "bound to no node"),
        (format!("default {audience} --bound-object-kind=Node --bound-object-name=cp-1"), "not of the service account"),
    ] {
        let join = "picket-agent join --token-file - --cluster-dir public --node cp-1 --bundle taken";
        let outcome = desk.sh(&format!("kubectl -n kube-system create token {token} | {join}"));
        ensure!(
            outcome.as_ref().is_err_and(|error| error.to_string().contains(refusal)),
            "expected {refusal:?}: {outcome:?}"
        );
    }
    Ok(())
}

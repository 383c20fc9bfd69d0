//! Installing an operator from its bundle, as the Operator Lifecycle Manager would: under its own service account, with
//! just the rights that it asks for. It runs on a host that never fails, and its webhooks are not registered.

use std::{fs, path::Path};

use super::NAMESPACE;
use crate::{kubernetes::meta, lab, prelude::*};

const RBAC: &str = "rbac.authorization.k8s.io";

pub fn start(cluster: &Kubernetes, server: &Host, name: &str, program: &Path, manifests: &Path) -> Result<()> {
    let objects = read(manifests)?;
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let version = of_kind("ClusterServiceVersion").next();
    let version = version.with_context(|| format!("{} holds no ClusterServiceVersion", manifests.display()))?;
    let install = &version["spec"]["install"]["spec"];
    let account = install["clusterPermissions"][0]["serviceAccountName"].as_str().context("it names no account")?;
    let kubeconfig = cluster.account_kubeconfig(NAMESPACE, account, server)?;

    let mut wanted: Vec<_> = of_kind("CustomResourceDefinition").chain(of_kind("ClusterRole")).cloned().collect();
    for (kind, rights) in [("Role", "permissions"), ("ClusterRole", "clusterPermissions")] {
        let (version, metadata) = (format!("{RBAC}/v1"), json!({"name": account, "namespace": NAMESPACE}));
        let rules: Vec<_> = items(&install[rights]).iter().flat_map(|right| items(&right["rules"])).collect();
        wanted.push(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}));
        wanted.push(json!({"apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}]}));
    }
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": wanted}).to_string())?;
    for definition in of_kind("CustomResourceDefinition") {
        cluster.kubectl(&["wait", "--for=condition=Established", "crd", meta(definition, "name")])?;
    }

    // Its webhook server does not start without a certificate.
    let host = server.lab().host(name)?;
    let (folder, pair) = (format!("{}/k8s-webhook-server/serving-certs", host.var()), [name.to_owned()]);
    let pair = rcgen::generate_simple_self_signed(pair)?;
    fs::create_dir_all(&folder)?;
    fs::write(format!("{folder}/tls.crt"), pair.cert.pem())?;
    fs::write(format!("{folder}/tls.key"), pair.signing_key.serialize_pem())?;
    lab::offer(program, name)?;
    let service = Service::new(name, [name, "--leader-elect=false", "--metrics-bind-address=0"]);
    let service = service.env("KUBECONFIG", &kubeconfig).env("DEPLOYMENT_NAMESPACE", NAMESPACE).env("TMPDIR", "/var");
    host.install(service.restart_after(secs(1)))?;
    host.power_on()
}

fn read(folder: &Path) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for file in fs::read_dir(folder)? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            let object = serde_saphyr::from_slice(&fs::read(&path)?);
            objects.push(object.with_context(|| format!("cannot read {}", path.display()))?);
        }
    }
    Ok(objects)
}

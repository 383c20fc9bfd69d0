//! Metal3's BareMetalHosts become nodes, each with its BMC.

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use picket_core::names::Name;
use picket_spec::device::is_one_line;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Input, Notes, Output,
    resources::{Object, Resources, Secrets},
};

const IPMI: [&str; 2] = ["ipmi", "libvirt"];
const REDFISH: [&str; 7] = [
    "redfish",
    "redfish-virtualmedia",
    "redfish-uefihttp",
    "idrac-redfish",
    "idrac-virtualmedia",
    "ilo5-redfish",
    "ilo5-virtualmedia",
];
/// The makers' own protocols, which Metal3 has dropped. These BMCs speak Redfish too, unless they are very old.
const PROPRIETARY: [&str; 6] = ["idrac", "ilo4", "ilo4-virtualmedia", "ilo5", "irmc", "ibmc"];

/// Of a BareMetalHost, its HardwareData or a Node.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    bmc: Option<Bmc>,
    externally_provisioned: Option<bool>,
    disable_power_off: Option<bool>,
    hardware: Option<Hardware>,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bmc {
    address: Option<String>,
    credentials_name: Option<String>,
    disable_certificate_verification: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Status {
    provisioning: Option<Provisioning>,
    hardware: Option<Hardware>,
}

#[derive(Deserialize)]
struct Provisioning {
    state: Option<String>,
}

#[derive(Deserialize)]
struct Hardware {
    hostname: Option<String>,
}

type Resource = Object<Spec, Status>;

pub fn convert(inputs: &[Input], output: &mut Output) -> Result<()> {
    let Resources { objects, secrets } = Resources::<Spec, Status>::read(inputs)?;
    ensure!(objects.iter().any(|object| object.kind == "BareMetalHost"), "the input holds no BareMetalHost");
    for object in &objects {
        let name = object.metadata.name();
        match &*object.kind {
            "BareMetalHost" => add(object, &objects, &secrets, output).with_context(|| name.to_owned())?,
            "Node" | "HardwareData" => {}
            kind => output.notes.add(name, format_args!("this {kind} is left out: it says nothing of a BMC")),
        }
    }
    ensure!(!output.draft.nodes.is_empty(), "no BareMetalHost in the input is a node with a BMC that Picket can use");
    let why = "it switches a host on again while its spec says `online: true`, so `afterFence: stayOff` would not hold";
    output.notes.add("Metal3", why);
    Ok(())
}

fn add(host: &Resource, objects: &[Resource], secrets: &Secrets, output: &mut Output) -> Result<()> {
    let (Output { draft, files, notes }, subject) = (output, host.metadata.name());
    let node = objects.iter().find(|node| node.kind == "Node" && runs_on(node, host));
    let state = host.status.provisioning.as_ref().and_then(|it| it.state.as_deref()).unwrap_or_default();
    let is_in_use = matches!(state, "" | "provisioning" | "provisioned" | "externally provisioned")
        || host.spec.externally_provisioned == Some(true)
        || node.is_some();
    let mut leave_out = |why: &str| {
        notes.add(subject, format_args!("it is left out: {why}"));
        Ok(())
    };
    let bmc = host.spec.bmc.as_ref();
    let Some((bmc, address)) = bmc.and_then(|bmc| Some((bmc, bmc.address.as_deref().filter(|it| !it.is_empty())?)))
    else {
        return leave_out("it has no BMC address");
    };
    if !is_in_use {
        return leave_out(&format!("it is {state}, and so runs no node"));
    }
    if host.spec.disable_power_off == Some(true) {
        return leave_out("it has disablePowerOff");
    }
    let Some((kind, mut device)) = device(bmc, address, subject, notes)? else { return Ok(()) };

    let secret =
        bmc.credentials_name.as_deref().filter(|name| !name.is_empty()).context("it has no credentialsName")?;
    let login = secrets.find(&host.metadata, secret)?;
    let login = login.with_context(|| format!("the Secret {secret} is not in the input: add it"))?;
    // Metal3 trims both.
    let part = |key: &str| {
        let text = login.get(key).and_then(Option::as_deref).map(str::trim);
        text.filter(|text| !text.is_empty() && is_one_line(text))
            .with_context(|| format!("the Secret {secret} needs a {key} of one line"))
    };
    device["username"] = part("username")?.into();
    device["passwordFile"] = files.add(secret, "password", Some(part("password")?)).into();
    notes.add(secret, "username moves from a Secret into the spec");

    let name = match node {
        Some(node) => node.metadata.name().parse()?,
        None => likely_name(host, objects, notes)?,
    };
    let entry = draft.nodes.entry(name.clone()).or_default();
    ensure!(entry.fence.is_empty(), "another host would be the node {name} too: add the Nodes to the input");
    entry.add_level(serde_json::from_value(json!({kind: device}))?);
    Ok(())
}

/// By the providerID that Cluster API's or OpenShift's provider gives a Node, or the label from which it is made.
fn runs_on(node: &Resource, host: &Resource) -> bool {
    let is_uid = |uid| host.metadata.uid.as_deref() == Some(uid);
    let path = node
        .spec
        .provider_id
        .as_deref()
        .and_then(|id| id.strip_prefix("metal3://").or_else(|| id.strip_prefix("baremetalhost:///")));
    let by_provider = path.is_some_and(|path| match path.split('/').collect::<Vec<_>>()[..] {
        [uid] => is_uid(uid),
        [namespace, name, ..] => host.metadata.name() == name && host.metadata.is_in(Some(namespace)),
        [] => false,
    });
    by_provider || node.metadata.label("metal3.io/uuid").is_some_and(is_uid)
}

/// A kubelet calls its Node by the machine's hostname, in lower case.
fn likely_name(host: &Resource, objects: &[Resource], notes: &mut Notes) -> Result<Name> {
    let subject = host.metadata.name();
    let is_its_data = |data: &&Resource| {
        data.kind == "HardwareData"
            && data.metadata.name() == subject
            && data.metadata.is_in(host.metadata.namespace.as_deref())
    };
    let hardware = objects.iter().filter(is_its_data).flat_map(|data| &data.spec.hardware).chain(&host.status.hardware);
    let inspected = hardware.filter_map(|hardware| hardware.hostname.as_deref());
    let mut hostnames =
        host.metadata.annotation("bmac.agent-install.openshift.io/hostname").into_iter().chain(inspected);
    let (name, source) = match hostnames.find(|name| !matches!(name.split('.').next(), Some("" | "localhost"))) {
        Some(hostname) => (hostname, "its hostname"),
        None => (subject, "the host"),
    };
    let name: Name = name.to_lowercase().parse()?;
    if !objects.iter().any(|node| node.kind == "Node" && node.metadata.name() == name.as_str()) {
        notes.add(subject, format_args!("its node is called {name}, after {source}: check that its Node is too"));
    }
    Ok(name)
}

/// The kind of device, and its keys but for the login. No error repeats the address, which may hold a password.
fn device(bmc: &Bmc, address: &str, subject: &str, notes: &mut Notes) -> Result<Option<(&'static str, Value)>> {
    ensure!(!address.contains('@'), "its BMC address holds a user or a password: keep those in its Secret");
    let is_known = |scheme: &str| IPMI.iter().chain(&REDFISH).chain(&PROPRIETARY).any(|known| *known == scheme);
    let address = match address.trim().split_once(':') {
        Some((_, rest)) if rest.starts_with("//") => address.trim().to_owned(),
        Some((scheme, rest)) if is_known(scheme) => format!("{scheme}://{rest}"),
        _ => format!("ipmi://{}", address.trim()),
    };
    let uri = address.parse::<Uri>().ok().context("its BMC address is not a URL, nor HOST:PORT")?;
    let scheme = uri.scheme_str().unwrap_or_default().to_lowercase();
    let host = uri.authority().context("its BMC address has no host")?.as_str();
    let (scheme, transport) = scheme.split_once('+').unwrap_or((&scheme, "https"));
    if !is_known(scheme) || !matches!(transport, "http" | "https") {
        notes.add(
            subject,
            format_args!("it is left out: {} is not a known kind of BMC", uri.scheme_str().unwrap_or("")),
        );
        return Ok(None);
    }
    if IPMI.contains(&scheme) {
        let mut query = uri.query().unwrap_or_default().split('&');
        let privilege = query.find_map(|pair| pair.strip_prefix("privilegelevel=")).unwrap_or("administrator");
        let privilege = privilege.to_lowercase();
        if !matches!(&*privilege, "operator" | "administrator") {
            bail!("its privilegelevel cannot switch power: that takes OPERATOR or ADMINISTRATOR");
        }
        return Ok(Some(("ipmi", json!({"address": host, "privilege": privilege}))));
    }

    let mut device = json!({"url": format!("{transport}://{host}")});
    let path = uri.path().trim_end_matches('/');
    if PROPRIETARY.contains(&scheme) {
        notes.add(subject, format_args!("{scheme} becomes redfish: try `picket device status`, and else use ipmi"));
    } else if !matches!(path, "" | "/redfish/v1" | "/redfish/v1/Systems") {
        device["system"] = path.into();
    }
    if transport == "http" {
        device["insecureSkipVerify"] = true.into();
        notes.add(subject, "+http becomes insecureSkipVerify, and sends the password in the clear: use https");
    } else if bmc.disable_certificate_verification == Some(true) {
        device["insecureSkipVerify"] = true.into();
        let note =
            "disableCertificateVerification becomes insecureSkipVerify: replace it with a fingerprint or a caFile";
        notes.add(subject, note);
    }
    Ok(Some(("redfish", device)))
}

//! A fence agent's command-line flags, brought to the names that it takes on standard input.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use picket_fence_drivers::{is_known_agent, why_options_are_refused};
use picket_spec::device::Agent;
use serde_json::Value;

/// The agents that Picket has a driver of its own for.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Ipmi,
    Redfish,
    Aws,
    Azure,
    Gce,
    Vsphere,
}

impl Family {
    pub fn of(agent: &str) -> Option<Self> {
        Some(match agent.strip_prefix("fence_")? {
            "ipmilan" | "ipmilanplus" | "ilo3" | "ilo4" | "ilo5" | "imm" | "idrac" => Self::Ipmi,
            "redfish" => Self::Redfish,
            "aws" => Self::Aws,
            "azure_arm" => Self::Azure,
            "gce" => Self::Gce,
            "vmware_rest" | "vmware_soap" => Self::Vsphere,
            _ => return None,
        })
    }
}

/// The agents of power strips and PoE switches.
const OUTLET_AGENTS: [&str; 17] = [
    "apc",
    "apc_snmp",
    "cdu",
    "cyberpower_ssh",
    "eaton_snmp",
    "emerson",
    "eps",
    "ifmib",
    "ipdu",
    "lindypdu",
    "netio",
    "powerman",
    "raritan",
    "raritan_px3",
    "tripplite_snmp",
    "wti",
    "rcd_serial",
];

/// Whether it may cut only one of a machine's supplies. Any agent that Picket does not know may.
pub fn may_switch_outlets(agent: &str) -> bool {
    !is_known_agent(agent) || agent.strip_prefix("fence_").is_some_and(|name| OUTLET_AGENTS.contains(&name))
}

/// Why `picket apply` would refuse what these keys of an `agent` level aim at.
pub fn why_plug_is_refused(device: &Value) -> Option<String> {
    why_options_are_refused(device["name"].as_str()?, &[("plug", device["options"]["plug"].as_str()?)])
}

#[derive(Clone)]
pub struct Parameter {
    /// As the input spells it.
    pub flag: String,
    /// `None` if the operator has yet to put it in its file.
    pub value: Option<String>,
    /// What its file is named after, if it needs one.
    pub owner: String,
    pub from_secret: bool,
    /// Whether it holds `{node}` in place of a node's name.
    pub templated: bool,
}

impl Parameter {
    /// What was kept secret stays so, except a bare flag, and a pattern that has to be filled in for each node.
    pub fn needs_file(&self, option: &str) -> bool {
        is_secret(option)
            || self.value.as_ref().is_none_or(|value| self.from_secret && !self.templated && !value.is_empty())
    }
}

/// By option name.
pub type Parameters = BTreeMap<String, Parameter>;

pub fn is_secret(option: &str) -> bool {
    Agent::is_secret(option) || option == "access_key"
}

/// Splits `--flag=value`, `--flag value` and `-fvalue`, where a user wrote the value in the key.
pub fn split(key: &str) -> (&str, Option<&str>) {
    let key = key.trim();
    if key.starts_with('-') && !key.starts_with("--") && key.len() > 2 && key.is_char_boundary(2) {
        return (&key[..2], Some(key[2..].trim_start()));
    }
    key.split_once(['=', ' ']).map_or((key, None), |(flag, value)| (flag, Some(value)))
}

/// `None` for a short flag that is not known for this agent.
pub fn option(agent: &str, flag: &str) -> Option<String> {
    let name = match flag.strip_prefix('-') {
        Some(letter) if !letter.starts_with('-') => short(agent, letter)?,
        _ => flag.trim_start_matches('-'),
    };
    let current = match name {
        "ipaddr" => "ip",
        "login" => "username",
        "passwd" => "password",
        "port" => "plug",
        "udpport" => "ipport",
        "passwd_script" => "password_script",
        other => other,
    };
    Some(current.replace('-', "_"))
}

/// From `all_opt` in the agents' shared library, and from the agents that add to it. A letter that means different
/// things to different agents is known only for the agents named here.
fn short(agent: &str, letter: &str) -> Option<&'static str> {
    let family = Family::of(agent);
    let snmp =
        ["snmp", "ifmib", "ipdu", "ibmblade", "intelmodular", "cisco_mds"].iter().any(|part| agent.contains(part));
    Some(match (letter, family) {
        ("P", Some(Family::Ipmi)) => "lanplus",
        ("A", Some(Family::Ipmi)) => "auth",
        ("C", Some(Family::Ipmi)) => "cipher",
        ("L", Some(Family::Ipmi)) => "privlvl",
        ("r", Some(Family::Aws)) => "region",
        ("a", Some(Family::Aws)) => "access_key",
        ("s", Some(Family::Aws)) => "secret_key",
        ("b", Some(Family::Aws)) => "boto3_debug",
        ("c", _) if snmp => "community",
        ("d", _) if snmp => "snmp_version",
        ("b", _) if snmp => "snmp_auth_prot",
        ("E", _) if snmp => "snmp_sec_level",
        ("B", _) if snmp => "snmp_priv_prot",
        ("P", _) if snmp => "snmp_priv_passwd",
        ("R", _) if snmp => "snmp_priv_passwd_script",
        ("s", _) if agent == "fence_apc" => "switch",
        ("c", _) if agent == "fence_apc" => "command_prompt",
        ("k", _) if matches!(agent, "fence_apc" | "fence_virsh") || agent.ends_with("_ssh") => "identity_file",
        ("a", _) => "ip",
        ("u", _) => "ipport",
        ("l", _) => "username",
        ("p", _) => "password",
        ("n", _) => "plug",
        ("o", _) => "action",
        ("m", _) => "method",
        ("S", _) => "password_script",
        ("D", _) => "debug_file",
        ("x", _) => "ssh",
        ("z", _) => "ssl",
        ("v", _) => "verbose",
        ("4", _) => "inet4_only",
        ("6", _) => "inet6_only",
        _ => return None,
    })
}

/// Fills in `{{.NodeName}}`, the one thing that FAR gives its Go templates.
pub fn render(text: &str, node: &str) -> Result<String> {
    let (mut rendered, mut rest) = (String::new(), text);
    while let Some((before, tail)) = rest.split_once("{{") {
        let Some((action, after)) = tail.split_once("}}") else { bail!("it opens {{{{ and never closes it") };
        let (trim_before, trim_after) = (action.starts_with("- "), action.ends_with(" -"));
        let action = action.strip_prefix("- ").unwrap_or(action);
        let action = action.strip_suffix(" -").unwrap_or(action);
        ensure!(action.trim() == ".NodeName", "of Go templates only {{{{.NodeName}}}} can be carried over");
        rendered += if trim_before { before.trim_end() } else { before };
        rendered += node;
        rest = if trim_after { after.trim_start() } else { after };
    }
    Ok(rendered + rest)
}

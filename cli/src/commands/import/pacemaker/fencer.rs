//! One of Pacemaker's fence devices: which nodes it is for, and what it becomes for each.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use picket_fence_drivers::why_agent_is_refused;
use picket_spec::{Device, device::is_one_line, duration};
use serde_json::json;

use super::cib::Resource;
use crate::commands::import::{
    Notes, Output,
    devices::{Builder, Origin},
    flags::{self, Family, Parameter, Parameters},
};

/// Agents that do something else than cut the power. A level that has one is as good without it.
const NO_POWER: [&str; 12] = [
    "kdump",
    "heuristics_ping",
    "sbd",
    "watchdog",
    "scsi",
    "mpath",
    "brocade",
    "cisco_mds",
    "sanbox2",
    "compute",
    "evacuate",
    "dummy",
];
/// Beside the IPMI and Redfish agents, those whose address alone says which machine is meant.
const NO_PLUG: [&str; 6] = ["alom", "drac", "ilo", "ilo2", "rsa", "rsb"];

pub struct Fencer {
    pub id: String,
    agent: String,
    parameters: Parameters,
    /// By lower-case name, each with what `pcmk_host_map` calls it.
    hosts: BTreeMap<String, Option<String>>,
    /// Whether Pacemaker asks the device for its nodes.
    is_asked: bool,
    /// The option in which Pacemaker tells it the node.
    argument: Option<String>,
    separator: String,
    timeout: Option<Duration>,
    /// What it does when it is told to reboot, if that is set.
    pub action: Option<String>,
    /// Why it can be in no level.
    pub obstacle: Option<String>,
}

/// Whether a device can fence a node.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Yes,
    No,
    /// It switches one machine, and does not say whose.
    Unknown,
}

/// Pacemaker's times are seconds, unless they have a unit or are in ISO 8601.
pub fn time(text: &str) -> Option<Duration> {
    let text = text.trim().to_lowercase();
    let with_unit = || text.parse::<SignedDuration>().ok()?.try_into().ok();
    text.parse().map(Duration::from_secs).ok().or_else(with_unit)
}

/// Splits `a:1;b:2,3 c=4`, in which a backslash protects the next character.
fn host_map(text: &str) -> Result<BTreeMap<String, Option<String>>> {
    let (mut entries, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        match (character, entries.last_mut()) {
            ('\\', Some(entry)) => entry.extend(characters.next()),
            (' ' | '\t' | ';', _) | (_, None) => entries.push(String::new()),
            (_, Some(entry)) => entry.push(character),
        }
    }
    let mut hosts = BTreeMap::new();
    for entry in entries.iter().filter(|entry| !entry.is_empty()) {
        let (host, plug) = entry.split_once([':', '=']).unwrap_or_default();
        // `a:1,b:2` is one entry to Pacemaker, and a mistake. `a:1:1,1:2` has two plugs, each with its switch.
        let is_entry = |part: &str| part.contains([':', '=']) && part.starts_with(char::is_alphabetic);
        let swallows_another = plug.split(',').skip(1).any(is_entry);
        ensure!(
            !host.is_empty() && !plug.is_empty() && !swallows_another,
            "write pcmk_host_map as NODE:PLUG;NODE:PLUG,PLUG"
        );
        let earlier = hosts.insert(host.to_lowercase(), Some(plug.to_owned()));
        ensure!(earlier.is_none(), "pcmk_host_map has {host} twice: write its plugs as {host}:PLUG,PLUG");
    }
    Ok(hosts)
}

/// cluster-glue's IPMI plugin does what `fence_ipmilan` does, under other names.
fn from_glue(given: &mut BTreeMap<String, String>) {
    for (old, new) in [("hostname", "pcmk_host_list"), ("userid", "username"), ("priv", "privlvl")] {
        if let Some(value) = given.remove(old) {
            given.entry(new.into()).or_insert(value);
        }
    }
    if given.remove("interface").is_some_and(|interface| interface == "lanplus") {
        given.insert("lanplus".into(), "1".into());
    }
    if given.remove("passwd_method").is_some_and(|method| method == "file") {
        given.insert("passwd".into(), "lrm://".into());
    }
}

impl Fencer {
    pub fn new(resource: &Resource, usual_timeout: Option<Duration>, notes: &mut Notes) -> Result<Self> {
        let (id, mut given) = (resource.id.clone(), resource.parameters.clone());
        given.retain(|_, value| !value.is_empty());
        let agent = match &*resource.agent {
            "external/ipmi" => {
                from_glue(&mut given);
                "fence_ipmilan"
            }
            "external/sbd" => "fence_sbd",
            other => other,
        };
        let mut hosts = host_map(&given.remove("pcmk_host_map").unwrap_or_default())?;
        let list = given.remove("pcmk_host_list").unwrap_or_default();
        for host in list.split([' ', '\t', ',', ';']).filter(|host| !host.is_empty()) {
            hosts.entry(host.to_lowercase()).or_default();
        }
        let check = given.remove("pcmk_host_check");
        let is_asked = hosts.is_empty() || check.is_some_and(|check| !check.eq_ignore_ascii_case("static-list"));
        let argument = given.remove("pcmk_host_argument").and_then(|name| flags::option(agent, &name));
        let separator = given.remove("plug_separator").unwrap_or(",".into());
        let action = [given.remove("pcmk_reboot_action"), given.remove("action")].into_iter().flatten().next();
        let timeouts = ["pcmk_off_timeout", "pcmk_reboot_timeout", "stonith-timeout"];
        let timeout = match timeouts.iter().find_map(|key| given.remove_entry(*key)) {
            Some((key, text)) => super::timeout(&id, &key, &text, notes),
            None => usual_timeout,
        };

        let mut fencer = Self {
            id,
            agent: agent.into(),
            parameters: Parameters::new(),
            hosts,
            is_asked,
            argument: None,
            separator,
            timeout,
            action: action.map(|action| action.to_lowercase()),
            obstacle: None,
        };
        fencer.obstacle = fencer.find_obstacle(resource);
        fencer.read_parameters(given, notes)?;
        fencer.argument = fencer.settle_argument(argument);
        Ok(fencer)
    }

    fn find_obstacle(&self, resource: &Resource) -> Option<String> {
        if resource.is_stopped {
            Some("it is stopped".into())
        } else if resource.has_rules {
            Some("its parameters depend on a rule".into())
        } else if !self.agent.starts_with("fence_") {
            Some(format!("Picket runs only fence_* agents, and not {}", self.agent))
        } else if self.is_watchdog() {
            Some("the node's own watchdog takes its place".into())
        } else {
            why_agent_is_refused(&self.agent).filter(|_| Family::of(&self.agent).is_none())
        }
    }

    fn read_parameters(&mut self, given: BTreeMap<String, String>, notes: &mut Notes) -> Result<()> {
        for (flag, value) in given {
            let why_not = match &*flag {
                "delay" | "pcmk_delay_base" | "pcmk_delay_max" => {
                    Some("only one side of a split fences, so none waits")
                }
                _ if flag.starts_with("pcmk_") || matches!(&*flag, "provides" | "priority" | "nodename") => {
                    Some("Picket has no such setting")
                }
                _ => None,
            };
            let (None, Some(option)) = (why_not, flags::option(&self.agent, &flag)) else {
                if self.obstacle.is_none() {
                    notes.add(&self.id, format_args!("{flag} is left out: {}", why_not.unwrap_or("it is no option")));
                }
                continue;
            };
            ensure!(is_one_line(&value), "{flag} holds a line break or a control character");
            // cibsecret keeps the value in a file, and crmsh and sos print stars.
            let is_elsewhere = value == "lrm://" || value.len() > 3 && value.bytes().all(|byte| byte == b'*');
            let new = self.parameter(&flag, Some(value).filter(|_| !is_elsewhere));
            if let Some(old) = self.parameters.insert(option, new.clone()) {
                ensure!(old.value == new.value, "{} and {flag} are one option, with two values: keep one", old.flag);
            }
        }
        // Picket runs no script for a password, and a BMC cannot do without one.
        let scripted = self.parameters.keys().filter_map(|option| option.strip_suffix("_script"));
        let needed = scripted.chain(self.is_bmc().then_some("password")).map(String::from);
        for option in needed.collect::<Vec<_>>() {
            let blank = self.parameter(&option, None);
            self.parameters.entry(option).or_insert(blank);
        }
        Ok(())
    }

    fn parameter(&self, flag: &str, value: Option<String>) -> Parameter {
        Parameter { flag: flag.into(), value, owner: self.id.clone(), from_secret: false, templated: false }
    }

    /// Pacemaker fills the option in only if it has no value, or the value `dynamic`.
    fn settle_argument(&mut self, given: Option<String>) -> Option<String> {
        let mut option = given.unwrap_or("plug".into());
        self.parameters.retain(|name, parameter| *name != option || parameter.value.as_deref() != Some("dynamic"));
        if option == "plug" && (self.is_bmc() || self.is_one_of(&NO_PLUG)) {
            // These take a plug for the address, if they have no other.
            option = "ip".into();
            if let Some(plug) = self.parameters.remove("plug") {
                self.parameters.entry("ip".into()).or_insert(plug);
            }
            // A node's own name is not its BMC's.
            if self.hosts.values().all(Option::is_none) && !self.parameters.contains_key("ip") {
                self.obstacle.get_or_insert("it has no ip".into());
            }
        }
        Some(option).filter(|option| option != "none" && !self.parameters.contains_key(option))
    }

    fn is_one_of(&self, agents: &[&str]) -> bool {
        self.agent.strip_prefix("fence_").is_some_and(|name| agents.contains(&name))
    }

    fn is_bmc(&self) -> bool {
        matches!(Family::of(&self.agent), Some(Family::Ipmi | Family::Redfish))
    }

    pub fn is_watchdog(&self) -> bool {
        self.is_one_of(&["sbd", "watchdog"])
    }

    pub fn cuts_power(&self) -> bool {
        !self.is_one_of(&NO_POWER)
    }

    pub fn may_be_outlet(&self) -> bool {
        self.cuts_power() && flags::may_switch_outlets(&self.agent)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.hosts.keys()
    }

    pub fn reach(&self, node: &str) -> Reach {
        match (self.hosts.contains_key(&node.to_lowercase()), &self.argument) {
            (true, _) => Reach::Yes,
            (false, Some(_)) if self.is_asked => Reach::Yes,
            (false, None) if self.hosts.is_empty() => Reach::Unknown,
            (false, _) => Reach::No,
        }
    }

    /// A device for each of the node's plugs, or why there is none.
    pub fn devices(&self, node: &str, output: &mut Output) -> Result<Result<Vec<Device>, String>> {
        if let Some(obstacle) = &self.obstacle {
            return Ok(Err(obstacle.clone()));
        }
        let mut parameters = self.parameters.clone();
        if let Some(option) = &self.argument {
            let alias = self.hosts.get(&node.to_lowercase()).cloned().flatten();
            if alias.is_none() {
                let note = format!("with no pcmk_host_map, a node's {option} is its name: try `picket device status`");
                output.notes.add(&self.id, note);
            }
            parameters.insert(option.clone(), self.parameter(option, Some(alias.unwrap_or(node.into()))));
        }
        let plugs = match parameters.get("plug").and_then(|plug| plug.value.clone()) {
            Some(plugs) => plugs.split(&self.separator).map(|plug| Some(plug.trim().to_owned())).collect(),
            None => vec![None],
        };
        let mut devices = Vec::new();
        for plug in plugs {
            let mut parameters = parameters.clone();
            parameters.extend(plug.map(|plug| ("plug".into(), self.parameter("plug", Some(plug)))));
            let (Output { files, notes, .. }, agent) = (&mut *output, &self.agent);
            let builder = Builder { origin: Origin::Pacemaker, subject: &self.id, agent, parameters, files, notes };
            let (kind, mut keys) = builder.build();
            let refusal = why_agent_is_refused(agent).or_else(|| flags::why_plug_is_refused(&keys));
            if let Some(why) = refusal.filter(|_| kind == "agent") {
                return Ok(Err(why));
            }
            if kind == "agent" {
                output.notes.add(&self.id, format_args!("install {agent} in every coordinator's --agents-dir"));
            }
            if let Some(timeout) = self.timeout {
                keys["timeout"] = duration::format(timeout).into();
            }
            devices.push(serde_json::from_value(json!({kind: keys}))?);
        }
        Ok(Ok(devices))
    }
}

//! Works out each node's parameters as fence-agents-remediation (FAR) does, and makes levels of them.

pub mod templates;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use picket_core::names::Name;
use picket_fence_drivers::why_agent_is_refused;
use picket_spec::{AfterFence, Level, device::is_one_line, duration};
use serde_json::json;

use self::templates::Template;
use super::{
    Input, Notes, Output,
    devices::{Builder, Origin},
    draft::{Draft, Node},
    flags::{self, Family, Parameter, Parameters},
    resources::{Resources, Secrets, Values},
    secrets::SecretFiles,
};

pub fn convert(inputs: &[Input], output: &mut Output) -> Result<()> {
    let (Resources { objects, secrets }, mut templates) = (Resources::read(inputs)?, Vec::new());
    for object in objects {
        let (name, kind) = (object.metadata.name().to_owned(), object.kind.clone());
        match Template::of(object, &mut output.notes)? {
            Some(template) => templates.push(template),
            None => {
                output.notes.add(&name, format_args!("this {kind} is left out: only templates and Secrets are read"))
            }
        }
    }
    ensure!(!templates.is_empty(), "the input holds no {}", templates::KIND);
    add(&templates.iter().collect::<Vec<_>>(), &secrets, output)
}

/// Each template gives each of its nodes one more level.
pub fn add(templates: &[&Template], secrets: &Secrets, Output { draft, files, notes }: &mut Output) -> Result<()> {
    let mut on_strips = BTreeSet::new();
    for strip in templates.iter().filter(|template| template.may_be_strip()) {
        on_strips.extend(strip.nodes().with_context(|| strip.name.clone())?);
    }
    for template in templates {
        let agent = template.spec.agent.as_deref().with_context(|| format!("{} names no agent", template.name))?;
        let mut import = Import { secrets, template, agent, files, notes, absent_secret: None };
        import.add_to(draft, &on_strips).with_context(|| template.name.clone())?;
    }
    Ok(())
}

struct Import<'a> {
    secrets: &'a Secrets,
    template: &'a Template,
    agent: &'a str,
    files: &'a mut SecretFiles,
    notes: &'a mut Notes,
    /// One that the template names, and whose keys cannot be guessed.
    absent_secret: Option<String>,
}

/// Where some parameters come from.
#[derive(Clone, Copy)]
struct Layer<'a> {
    node: Option<&'a Name>,
    /// Only shared values are Go templates.
    shared: bool,
    secret: bool,
}

impl Import<'_> {
    fn note(&mut self, note: impl std::fmt::Display) {
        self.notes.add(&self.template.name, note);
    }

    fn add_to(&mut self, draft: &mut Draft, on_strips: &BTreeSet<Name>) -> Result<()> {
        self.note_settings();
        let (mut names, shared) = (self.template.nodes()?, self.parameters(None)?);
        let patterns: Vec<_> = shared.iter().filter(|(_, parameter)| parameter.templated).collect();
        let fits_any_node = patterns.iter().any(|(option, _)| *option != "username");
        // A node that another strip lists does not inherit `defaults`, and this strip feeds it too.
        if fits_any_node && self.template.may_be_strip() {
            names.extend(on_strips.iter().cloned());
        }
        for name in &names {
            let parameters = self.parameters(Some(name)).with_context(|| name.to_string())?;
            if self.is_bmc() && !parameters.contains_key("ip") {
                self.note(format_args!("{name} is left out: it has no --ip"));
                continue;
            }
            let device = self.level(parameters).with_context(|| name.to_string())?;
            self.append(draft.nodes.entry(name.clone()).or_default(), device, name.as_str());
        }

        if let Some((_, secret)) = patterns.iter().find(|(option, _)| flags::is_secret(option)) {
            let why = format!("{} differs for each node, so nodes that it does not list are left out", secret.flag);
            ensure!(!names.is_empty(), "{why}: list them under nodeparameters");
            self.note(why);
        } else if fits_any_node && (!self.is_bmc() || shared.contains_key("ip")) {
            self.note("it becomes `defaults`, which covers every node that the spec does not list");
            let device = self.level(shared)?;
            self.append(&mut draft.defaults, device, "defaults");
        } else if names.is_empty() {
            bail!("nothing in it tells one node from another: add nodeparameters, or give the Secrets that it names");
        }
        Ok(())
    }

    fn append(&mut self, node: &mut Node, (level, after_fence): (Level, AfterFence), name: &str) {
        if node.fence.is_empty() {
            node.after_fence = Some(after_fence);
        } else {
            self.note("a node that is in several templates tries them as levels, in the order given");
        }
        if node.after_fence != Some(after_fence) {
            self.note(format_args!("its --action for {name} contradicts another template's: the node stays off"));
            node.after_fence = Some(AfterFence::StayOff);
        }
        node.add_level(level);
    }

    fn note_settings(&mut self) {
        let spec = &self.template.spec;
        for key in spec.others.keys() {
            let retries = matches!(&*key.to_lowercase(), "retrycount" | "retryinterval");
            let why = if retries { "Picket tries until the node is fenced" } else { "Picket has no such setting" };
            self.note(format_args!("{key} is left out: {why}"));
        }
        if let Some(strategy) = spec.remediation_strategy.as_ref().filter(|strategy| *strategy != "OutOfServiceTaint") {
            self.note(format_args!(
                "remediationStrategy {strategy} becomes `release: taint`, which deletes the pods too"
            ));
        }
    }

    fn is_bmc(&self) -> bool {
        matches!(Family::of(self.agent), Some(Family::Ipmi | Family::Redfish))
    }

    /// For one node or, given none, for any node that the template does not list.
    fn parameters(&mut self, node: Option<&Name>) -> Result<Parameters> {
        let spec = &self.template.spec;
        let shared = spec.sharedparameters.clone().unwrap_or_default();
        let mut parameters = self.read(&shared, Layer { node, shared: true, secret: false })?;
        if let Some(name) = node {
            let values = spec.nodeparameters.iter().flatten();
            let own =
                values.filter_map(|(key, nodes)| Some((key.clone(), nodes.as_ref()?.get(name.as_str())?.clone())));
            let own: Values = own.collect();
            parameters.extend(self.read(&own, Layer { node, shared: false, secret: false })?);
        }

        let own_secret = node.and_then(|name| spec.node_secret_names.as_ref()?.get(name.as_str())?.as_ref());
        let mut absent = None;
        for (name, shared) in [(spec.shared_secret_name.as_ref(), true), (own_secret, false)] {
            let Some(name) = name.filter(|name| !name.is_empty()) else { continue };
            match self.secrets.find(&self.template.metadata, name)? {
                Some(values) => parameters.extend(self.read(&values, Layer { node, shared, secret: true })?),
                None => {
                    self.note(format_args!(
                        "the Secret {name} is not in the input: add it to carry over what it holds"
                    ));
                    absent = Some((name, shared));
                }
            }
        }
        for flag in spec.nodeparameters.iter().flatten().map(|(key, _)| flags::split(key).0) {
            let lacking = flags::option(self.agent, flag).is_some_and(|option| !parameters.contains_key(&option));
            if let Some(name) = node.filter(|_| lacking) {
                self.note(format_args!("{name} has no {flag}, which other nodes have"));
            }
        }
        if self.is_bmc() {
            self.complete(&mut parameters, absent);
        } else if let Some((name, _)) = absent {
            self.absent_secret = Some(name.clone());
        }
        Ok(parameters)
    }

    /// Leaves a file to be filled in for whatever a BMC needs and the input lacks.
    fn complete(&self, parameters: &mut Parameters, absent_secret: Option<(&String, bool)>) {
        // fence_ipmilan takes its plug for the address.
        if Family::of(self.agent) == Some(Family::Ipmi)
            && !parameters.contains_key("ip")
            && let Some(plug) = parameters.remove("plug")
        {
            parameters.insert("ip".into(), plug);
        }
        let (owner, needed): (_, &[&str]) = match absent_secret {
            Some((name, false)) => (name, &["password", "username", "ip"]),
            Some((name, true)) => (name, &["password", "username"]),
            None => (&self.template.name, &["password"]),
        };
        for option in needed {
            let flag = format!("--{option}");
            let blank = Parameter { flag, value: None, owner: owner.clone(), from_secret: true, templated: false };
            parameters.entry((*option).into()).or_insert(blank);
        }
    }

    fn read(&mut self, values: &Values, layer: Layer<'_>) -> Result<Parameters> {
        let mut parameters = Parameters::new();
        for (key, value) in values {
            let (flag, attached) = flags::split(key);
            let Some(option) = flags::option(self.agent, flag) else {
                // It may be what picks the outlet, and a device without it might switch another machine.
                ensure!(Family::of(self.agent).is_some(), "{flag} is not known for {}: use its long form", self.agent);
                self.note(format!("{flag} is left out: it is not a flag of {}", self.agent));
                continue;
            };
            let written = value.as_deref().filter(|value| !value.is_empty()).or(attached).unwrap_or_default();
            let written = written.trim_end_matches(['\r', '\n']);
            ensure!(is_one_line(written), "{flag} holds a line break or a control character");
            if written.is_empty() && flags::is_secret(&option) {
                self.note(format_args!("{flag} is left out: it is empty"));
                continue;
            }
            let value = if layer.shared {
                flags::render(written, layer.node.map_or("{node}", Name::as_str)).with_context(|| flag.to_owned())?
            } else {
                written.to_owned()
            };
            let varies = value != written;
            let owner = match layer.node.filter(|_| varies || !layer.shared) {
                Some(node) => format!("{}-{node}", self.template.name),
                None => self.template.name.clone(),
            };
            let templated = varies && layer.node.is_none();
            let new = Parameter { flag: flag.into(), value: Some(value), owner, from_secret: layer.secret, templated };
            if let Some(old) = parameters.insert(option, new.clone()) {
                ensure!(old.value == new.value, "{} and {flag} are one option, with two values: keep one", old.flag);
            }
        }
        Ok(parameters)
    }

    fn level(&mut self, mut parameters: Parameters) -> Result<(Level, AfterFence)> {
        let action = parameters.remove("action").and_then(|action| action.value).unwrap_or_default();
        let after_fence = match &*action.to_lowercase() {
            "" | "reboot" => AfterFence::Reboot,
            "off" => AfterFence::StayOff,
            _ => bail!("--action must be reboot or off"),
        };
        let (origin, subject, agent) = (Origin::Far, &self.template.name, self.agent);
        let builder = Builder { origin, subject, agent, parameters, files: self.files, notes: self.notes };
        let (kind, mut device) = builder.build();
        // `picket apply` would refuse either of these. With its Secret, an agent may still become a driver.
        let unusable = why_agent_is_refused(agent).filter(|_| kind == "agent");
        match (&self.absent_secret, unusable) {
            (Some(name), why)
                if matches!(kind, "agent" | "vsphere") && (why.is_none() || Family::of(agent).is_some()) =>
            {
                bail!("{agent} may need what the Secret {name} holds: add that to the input")
            }
            (_, Some(why)) => bail!("Picket cannot use {agent}: {why}"),
            _ => {}
        }
        if let Some(why) = flags::why_plug_is_refused(&device) {
            bail!("Picket cannot use {agent}: {why}");
        }
        if let Some(timeout) = &self.template.spec.timeout {
            match duration::parse(timeout) {
                Ok(time) if (1..=3600).contains(&time.as_secs()) => device["timeout"] = json!(duration::format(time)),
                _ => self.note("timeout is left out: Picket takes a duration from 1s to 1h"),
            }
        }
        Ok((serde_json::from_value(json!({kind: device}))?, after_fence))
    }
}

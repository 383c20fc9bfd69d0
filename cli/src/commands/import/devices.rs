//! One node's parameters become a device: Picket's own driver where that does the same job, else the same agent.

use picket_spec::device::{OptionName, why_forbidden};
use serde_json::{Map, Value, json};

use super::{
    Notes,
    flags::{self, Family, Parameters},
    secrets::SecretFiles,
};

/// The tool that ran the agent.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Far,
    Pacemaker,
}

pub struct Builder<'a> {
    pub origin: Origin,
    /// What the notes are about.
    pub subject: &'a str,
    pub agent: &'a str,
    /// Each is removed when it has been used, and what remains is named.
    pub parameters: Parameters,
    pub files: &'a mut SecretFiles,
    pub notes: &'a mut Notes,
}

impl Builder<'_> {
    /// The kind of device, and its keys.
    pub fn build(mut self) -> (&'static str, Value) {
        if self.origin == Origin::Pacemaker && self.is_plain_apc_outlet() {
            let device = self.apc_outlet();
            return self.finish("snmp", device);
        }
        let Some(family) = Family::of(self.agent) else { return ("agent", self.same_agent()) };
        if let Some(why) = self.obstacle(family) {
            self.note(format!("{} is kept in place of Picket's own driver, {why}", self.agent));
            return ("agent", self.same_agent());
        }
        let (kind, device) = match family {
            Family::Ipmi => ("ipmi", self.ipmi()),
            Family::Redfish => ("redfish", self.redfish()),
            Family::Aws => ("aws", self.aws()),
            Family::Azure => ("azure", self.azure()),
            Family::Gce => ("gce", self.gce()),
            Family::Vsphere => ("vsphere", self.vsphere()),
        };
        self.finish(kind, device)
    }

    fn finish(mut self, kind: &'static str, mut device: Value) -> (&'static str, Value) {
        for (option, parameter) in std::mem::take(&mut self.parameters) {
            let why =
                why_forbidden(&option).map_or_else(|| format!("the {kind} driver has no such setting"), String::from);
            self.note(format!("{} is left out: {why}", parameter.flag));
        }
        if let Some(keys) = device.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
        }
        (kind, device)
    }

    /// Why the native driver might reach another machine than the agent does, or none.
    fn obstacle(&self, family: Family) -> Option<String> {
        let (needed, unsupported): (&[&str], &[&str]) = match family {
            Family::Ipmi => (&["ip", "username"], &["target", "hexadecimal_kg"]),
            Family::Redfish => (&["ip", "username"], &[]),
            Family::Aws => (&["region", "plug"], &["filter"]),
            Family::Azure => (&["subscriptionId", "resourceGroup", "plug"], &["cloud", "network_fencing"]),
            Family::Gce => (&["project", "zone", "plug"], &["plugzonemap", "baremetalsolution", "proxyhost"]),
            Family::Vsphere => (&["ip", "username", "plug"], &["filter"]),
        };
        let value = |option: &str| self.value(option);
        if let Some(option) = needed.iter().find(|option| value(option).is_none_or(str::is_empty)) {
            return Some(format!("which needs the value of {}", self.spell(option)));
        }
        let unusual_root = value("redfish_uri").is_some_and(|uri| uri.trim_end_matches('/') != "/redfish/v1");
        let half_a_key = value("access_key").is_some() != value("secret_key").is_some();
        let others = unusual_root.then_some("redfish_uri").into_iter();
        let others = others.chain(["access_key", "secret_key"].into_iter().filter(|_| half_a_key));
        let parameter = unsupported.iter().copied().chain(others).find_map(|option| self.parameters.get(option))?;
        Some(format!("which cannot do what {} does here", parameter.flag))
    }

    fn note(&mut self, note: String) {
        self.notes.add(self.subject, note);
    }

    /// An option, as that tool's users write it.
    fn spell(&self, option: &str) -> String {
        match self.origin {
            Origin::Far => format!("--{}", option.replace('_', "-")),
            Origin::Pacemaker => option.into(),
        }
    }

    fn value(&self, option: &str) -> Option<&str> {
        self.parameters.get(option)?.value.as_deref()
    }

    fn take(&mut self, option: &str) -> Option<String> {
        let parameter = self.parameters.remove(option)?;
        if parameter.from_secret && !flags::is_secret(option) {
            self.note(format!("{} moves from a Secret into the spec", parameter.flag));
        }
        parameter.value
    }

    fn is_set(&mut self, option: &str) -> bool {
        self.take(option).is_some_and(|value| !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off"))
    }

    fn file(&mut self, option: &str) -> Option<String> {
        let parameter = self.parameters.remove(option)?;
        let name = self.files.add(&parameter.owner, option, parameter.value.as_deref());
        if parameter.value.is_none() {
            self.note(format!("{} is not in the input: write it in the file {name} in --secrets-dir", parameter.flag));
        }
        Some(name)
    }

    fn address(&mut self) -> String {
        let (host, port) = (self.take("ip").unwrap_or_default(), self.take("ipport"));
        let host = if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]") } else { host };
        // A port in --ip wins, as it does in fence_redfish.
        let has_port = host.contains(':') && !host.ends_with(']');
        port.filter(|_| !has_port).map_or(host.clone(), |port| format!("{host}:{port}"))
    }

    fn ipmi(&mut self) -> Value {
        if !self.is_set("lanplus") && self.agent == "fence_ipmilan" {
            let flag = self.spell("lanplus");
            self.note(format!("with no {flag} this used IPMI 1.5, and Picket speaks only 2.0: try `picket device`"));
        }
        let cipher = self.take("cipher");
        let suite = cipher.as_ref().and_then(|text| text.parse::<u8>().ok()).filter(|suite| matches!(suite, 3 | 17));
        if cipher.is_some() && suite.is_none() {
            self.note(format!("{} is left out: Picket uses only the suites 17 and 3", self.spell("cipher")));
        }
        let asked = self.take("privlvl").map(|level| level.to_lowercase());
        let privilege = asked.clone().filter(|level| matches!(&**level, "operator" | "administrator"));
        if asked != privilege {
            self.note(format!(
                "{} is left out: switching power takes operator or administrator",
                self.spell("privlvl")
            ));
        }
        json!({
            "address": self.address(),
            "username": self.take("username"),
            "passwordFile": self.file("password"),
            "cipherSuite": suite,
            "privilege": privilege,
        })
    }

    /// The keys of every device that is reached over HTTPS with a password.
    fn https(&mut self) -> Value {
        // These only say what the driver does anyway.
        self.parameters.retain(|option, _| !matches!(&**option, "ssl" | "ssl_secure" | "redfish_uri"));
        let insecure = self.is_set("ssl_insecure");
        if insecure {
            let flag = self.spell("ssl_insecure");
            self.note(format!("{flag} becomes insecureSkipVerify: replace it with a fingerprint or a caFile"));
        }
        json!({
            "url": format!("https://{}", self.address()),
            "username": self.take("username"),
            "passwordFile": self.file("password"),
            "insecureSkipVerify": insecure,
        })
    }

    fn redfish(&mut self) -> Value {
        let mut device = self.https();
        device["system"] = json!(self.take("systems_uri"));
        device
    }

    fn vsphere(&mut self) -> Value {
        let mut device = self.https();
        device["vm"] = json!(self.take("plug"));
        device
    }

    fn aws(&mut self) -> Value {
        let owner = self.parameters.get("secret_key").map(|parameter| parameter.owner.clone()).unwrap_or_default();
        let credentials = self.take("access_key").zip(self.take("secret_key")).map(|(id, key)| {
            let text = format!("[default]\naws_access_key_id = {id}\naws_secret_access_key = {key}");
            self.files.add(&owner, "credentials", Some(&text))
        });
        json!({"region": self.take("region"), "instanceId": self.take("plug"), "credentialsFile": credentials})
    }

    fn azure(&mut self) -> Value {
        let managed = self.is_set("msi");
        json!({
            "subscriptionId": self.take("subscriptionId"),
            "resourceGroup": self.take("resourceGroup"),
            "vm": self.take("plug"),
            "tenantId": self.take("tenantId"),
            "clientId": self.take("username"),
            "clientSecretFile": if managed { None } else { self.file("password") },
        })
    }

    fn gce(&mut self) -> Value {
        // It is a path where the agent ran, so the key itself is not here.
        if let Some(account) = self.parameters.get_mut("serviceaccount") {
            (account.flag, account.value) = (format!("the key that {} points at", account.flag), None);
        }
        json!({
            "project": self.take("project"),
            "zone": self.take("zone"),
            "instance": self.take("plug"),
            "credentialsFile": self.file("serviceaccount"),
        })
    }

    /// An outlet that goes by its number, behind a community. For SNMP v3 the agent is kept, which knows DES too.
    fn is_plain_apc_outlet(&self) -> bool {
        self.agent == "fence_apc_snmp"
            && self.value("ip").is_some()
            && self.value("plug").is_some_and(|plug| plug.parse::<u32>().is_ok())
            && self.parameters.contains_key("community")
            && matches!(self.value("snmp_version"), None | Some("1" | "2c"))
    }

    fn apc_outlet(&mut self) -> Value {
        self.take("snmp_version");
        self.note("it becomes `snmp`, which speaks v2c to PowerNet's rPDU tables: try `picket device status`".into());
        json!({
            "address": self.address(),
            "model": "apc",
            "outlet": self.take("plug"),
            "communityFile": self.file("community"),
        })
    }

    fn same_agent(&mut self) -> Value {
        let (mut options, mut secret_options) = (Map::new(), Map::new());
        for (option, parameter) in self.parameters.clone() {
            if serde_json::from_value::<OptionName>(json!(option)).is_err() {
                let why = why_forbidden(&option).unwrap_or("it is not the name of an option");
                self.note(format!("{} is left out: {why}", parameter.flag));
            } else if parameter.needs_file(&option) {
                secret_options.insert(option.clone(), json!(self.file(&option)));
            } else {
                if matches!(&*option, "identity_file" | "serviceaccount" | "kubeconfig") {
                    self.note(format!(
                        "{} names a file where the agent ran: put it on every coordinator",
                        parameter.flag
                    ));
                }
                options.insert(option, json!(parameter.value));
            }
        }
        json!({"name": self.agent, "options": options, "secretOptions": secret_options})
    }
}

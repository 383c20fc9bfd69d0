//! The strings in a device's settings, each checked as it is read so that an error carries its line.

use std::{
    fmt,
    net::{Ipv4Addr, Ipv6Addr},
    ops::{Deref, RangeInclusive},
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::Name;

const NODE: &str = "{node}";
const MAX_LENGTH: usize = 1024;

struct Checked(fn(&str) -> Result<String, String>);

impl de::Visitor<'_> for Checked {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        if text.len() > MAX_LENGTH {
            return Err(E::custom(format!("this value is longer than {MAX_LENGTH} bytes")));
        }
        if !is_one_line(text) {
            return Err(E::custom("this value holds a line break or a control character: keep it to one line"));
        }
        self.0(text).map_err(E::custom)
    }
}

/// A fence agent reads one option from each line, so a line break in a value could turn `status` into `off`.
pub fn is_one_line(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'))
}

macro_rules! text {
    ($($(#[$doc:meta])* $name:ident: $check:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(pub(super) String);

        impl<'de> Deserialize<'de> for $name {
            // Asking YAML for a string keeps a scalar as it was typed: outlet `010` or `1.10` stays that outlet.
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_string(Checked($check)).map(Self)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

text! {
    /// One line of text.
    Line: |text| Ok(text.to_owned());
    /// The name of a file inside the coordinators' `--secrets-dir`.
    SecretName: secret_name;
    /// `HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 623 unless given.
    Address: |text| address(text, 623);
    /// `HOST`, `HOST:PORT` or `[IPV6]:PORT`. The port is 161 unless given.
    SnmpAddress: |text| address(text, 161);
    /// An outlet's number, or `UNIT.NUMBER` in a chain or stack.
    Outlet: |text| numbers(text, 1..=2).ok_or_else(|| format!("{text:?} is not an outlet: write 3, or 2.3 in a chain"));
    /// An SNMP object identifier, in numbers.
    Oid: oid;
    /// Such as `qemu:///system`, `qemu+tls://HOST/system` or `qemu+ssh://USER@HOST/system`.
    LibvirtUri: |text| Ok(super::libvirt_uri::parse(text).map(|_| text.to_owned())?);
    /// An `https://` or `http://` URL.
    Url: url;
    /// The SHA-256 of a certificate, in hexadecimal.
    Fingerprint: fingerprint;
    /// The name of something in a cloud.
    CloudName: cloud_name;
    /// A program in the coordinators' `--agents-dir` whose name starts with `fence_`.
    AgentName: agent_name;
    /// An option of a fence agent, as its `metadata` names it.
    OptionName: option_name;
}

/// Puts a node's name in place of `{node}`. A [`Name`] holds nothing that any check here refuses.
pub(super) fn fill<'a>(node: &Name, texts: impl IntoIterator<Item = Option<&'a mut String>>) {
    for text in texts.into_iter().flatten() {
        *text = text.replace(NODE, node.as_str());
    }
}

pub(super) fn made_of(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn secret_name(text: &str) -> Result<String, String> {
    if text.split('/').any(|part| matches!(part, "" | "." | "..")) || text.contains('\\') || text.trim() != text {
        return Err(format!("{text:?} does not name a file inside --secrets-dir: give a plain name, such as bmc"));
    }
    Ok(text.to_owned())
}

pub(super) fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
        _ => (text, None),
    };
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) => Some((format!("[{}]", ip.parse::<Ipv6Addr>().ok()?), port)),
        None => made_of(&host.replace(NODE, "x"), "-._").then(|| (host.to_owned(), port)),
    }
}

fn address(text: &str, usual_port: u16) -> Result<String, String> {
    if let Ok(ip) = text.parse::<Ipv6Addr>() {
        return Ok(format!("[{ip}]:{usual_port}"));
    }
    match host_and_port(text) {
        Some((host, port)) => Ok(format!("{host}:{}", port.unwrap_or(usual_port))),
        None => Err("this is not an address: write HOST, HOST:PORT or \"[IPV6]:PORT\"".to_owned()),
    }
}

/// Dotted numbers, each spelt one way, so that outlets `010` and `10` are seen to be the same.
fn numbers(text: &str, count: RangeInclusive<usize>) -> Option<String> {
    let number = |part: &str| part.parse::<u32>().ok().map(|number| number.to_string());
    let parts = text.split('.').map(number).collect::<Option<Vec<_>>>()?;
    count.contains(&parts.len()).then(|| parts.join("."))
}

fn oid(text: &str) -> Result<String, String> {
    let oid = numbers(text.strip_prefix('.').unwrap_or(text), 3..=128).filter(|oid| oid.starts_with("1."));
    oid.ok_or_else(|| format!("{text:?} is not an OID: write its numbers, such as 1.3.6.1.4.1.318.1.1.4.4.2.1.3.1"))
}

pub(super) fn is_loopback(host: &str) -> bool {
    matches!(host, "localhost" | "[::1]") || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback())
}

// The errors do not repeat the text, which may hold a password.
fn url(text: &str) -> Result<String, String> {
    let Some(rest) = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://")) else {
        return Err("a URL must start with https://".to_owned());
    };
    if rest.contains('@') {
        return Err("a URL must not hold a user or password: put the password in a file in --secrets-dir".to_owned());
    }
    if host_and_port(rest.split('/').next().unwrap_or(rest)).is_none() || rest.contains(['?', '#', ' ', '\\']) {
        return Err("this is not a URL: write https://HOST or https://HOST:PORT, with no query".to_owned());
    }
    Ok(text.trim_end_matches('/').to_owned())
}

impl Url {
    /// Whether credentials sent here could be read on a network.
    pub(super) fn is_exposed(&self) -> bool {
        let Some(rest) = self.strip_prefix("http://") else { return false };
        !host_and_port(rest.split('/').next().unwrap_or(rest)).is_some_and(|(host, _)| is_loopback(&host))
    }
}

fn fingerprint(text: &str) -> Result<String, String> {
    let digits = text.to_ascii_lowercase().trim_start_matches("sha256:").replace(':', "");
    if digits.len() != 64 || !digits.bytes().all(|b| b.is_ascii_hexdigit()) {
        return Err("a fingerprint is 64 hexadecimal digits, from `openssl x509 -fingerprint -sha256`".to_owned());
    }
    Ok(digits)
}

/// These go into paths and host names, so they hold nothing that means something there.
pub(super) fn cloud_name(text: &str) -> Result<String, String> {
    let plain = |c: char| c.is_alphanumeric() || "-_.():".contains(c);
    if text.trim_matches('.').is_empty() || !text.replace(NODE, "x").chars().all(plain) {
        return Err(format!("{text:?} is not a name in a cloud: use letters, digits and -_.():"));
    }
    Ok(text.to_owned())
}

fn agent_name(text: &str) -> Result<String, String> {
    if !text.strip_prefix("fence_").is_some_and(|rest| made_of(rest, "_-")) {
        return Err(format!("{text:?} is not a fence agent: give a name such as fence_ipmilan, with no folder"));
    }
    Ok(text.to_owned())
}

fn option_name(text: &str) -> Result<String, String> {
    if !made_of(text, "_-") || text.starts_with('-') {
        return Err(format!("{text:?} is not an option's name: write it as the agent's metadata does, such as ip"));
    }
    // The agents read '-' as '_', so either spelling of a forbidden option would work.
    let name = text.replace('-', "_");
    match why_forbidden(&name.to_ascii_lowercase()) {
        Some(reason) => Err(format!("the option {text} is not allowed: {reason}")),
        None => Ok(name),
    }
}

/// Why Picket never passes this option to a fence agent.
pub fn why_forbidden(option: &str) -> Option<&'static str> {
    const RUNS: &str = "it makes the agent run another program";
    match option {
        "action" | "option" | "operation" | "op" | "help" | "version" => Some("Picket chooses the action itself"),
        "method" => Some("Picket always switches off and reads that back"),
        "missing_as_off" => Some("a machine that cannot be found is not thereby off"),
        "debug" | "debug_file" | "logfile" => Some("it writes a file that may hold secrets"),
        "exec" | "ssh_options" | "runonfail" | "runonwarn" => Some(RUNS),
        "api_path" => None,
        _ if option.ends_with("_script") || option.ends_with("_path") => Some(RUNS),
        _ => None,
    }
}

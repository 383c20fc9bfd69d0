//! Names and identifiers, each with a type of its own.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

/// The name of a node, a coordinator or a cluster: a DNS subdomain, as Kubernetes demands of a Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Name(Arc<str>);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error(
    "{0:?} is not a valid name: use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at \
     each end and around each '.'"
)]
pub struct BadName(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let label = |part: &str| {
            !part.is_empty()
                && !part.starts_with('-')
                && !part.ends_with('-')
                && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        };
        if text.len() <= 253 && text.split('.').all(label) {
            Ok(Self(text.into()))
        } else {
            Err(BadName(text.chars().take(80).collect()))
        }
    }
}

impl TryFrom<String> for Name {
    type Error = BadName;

    fn try_from(text: String) -> Result<Self, BadName> {
        text.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.as_str().to_owned()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

macro_rules! number {
    ($(#[$doc:meta])* $name:ident, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

number!(
    /// The log index at which an incarnation was admitted. It only grows, so it is also a fencing token.
    Epoch,
    "{}"
);
number!(
    /// Drawn at random when a data directory is made, so a coordinator that lost its disk is a stranger to Raft and
    /// to every agent's terms.
    CoordinatorId,
    "{:016x}"
);
number!(
    /// Drawn at random when a cluster forms or is restored. Epochs mean something only beside it.
    ClusterId,
    "{:016x}"
);
number!(
    /// Drawn at random by a process that starts with no memory, to tell it from those before it.
    Nonce,
    "{:016x}"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_dns_subdomains() {
        for good in ["a", "worker-1", "ip-10-0-0-1.eu-west-1.compute.internal"] {
            assert_eq!(good.parse::<Name>().unwrap().as_str(), good);
        }
        for bad in ["", "A", "-a", "a-", "a..b", "..", "a/b", "a b", "a\n", &"a".repeat(254)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
    }
}

//! Lists of addresses as people write them.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
};

use anyhow::{Context, Result, ensure};

const MOST: usize = 4096;

/// Each once, in the order given. A range or network may be followed by `:PORT`.
pub fn expand(words: &[String]) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for word in words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()) {
        let (hosts, port) = word.split_at(word.find(':').unwrap_or(word.len()));
        let places = match range(hosts).with_context(|| format!("{word} is not a range or a network"))? {
            Some(range) => range.take(MOST + 1).map(|ip| format!("{}{port}", Ipv4Addr::from(ip))).collect(),
            None if word.parse::<Ipv6Addr>().is_ok() => vec![format!("[{word}]")],
            None => vec![word.to_owned()],
        };
        for place in places {
            if !all.contains(&place) {
                all.push(place);
            }
        }
        ensure!(all.len() <= MOST, "these are more than {MOST} addresses: give fewer at a time");
    }
    Ok(all)
}

/// `None` for a name or a single address.
fn range(text: &str) -> Result<Option<RangeInclusive<u32>>> {
    let Some((Ok(first), rest)) = text.split_once(['-', '/']).map(|(first, rest)| (first.parse::<Ipv4Addr>(), rest))
    else {
        return Ok(None);
    };
    let first = u32::from(first);
    if text.contains('/') {
        let prefix = rest.parse().ok().filter(|bits| *bits <= 32).context("a prefix has at most 32 bits")?;
        let hosts = u32::MAX.checked_shr(prefix).unwrap_or(0);
        // The network's own address and its broadcast address are no BMC's.
        let margin = u32::from(prefix < 31);
        return Ok(Some((first & !hosts) + margin..=(first | hosts) - margin));
    }
    let last = match rest.parse::<u8>() {
        Ok(octet) => first & !0xff | u32::from(octet),
        Err(_) => rest.parse::<Ipv4Addr>()?.into(),
    };
    ensure!(first <= last, "it ends before it starts");
    Ok(Some(first..=last))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(words: &str) -> Result<String> {
        Ok(expand(&words.split(' ').map(String::from).collect::<Vec<_>>())?.join(" "))
    }

    #[test]
    fn ranges_and_networks_give_each_address_once() {
        for (words, places) in [
            ("192.0.2.9-10 192.0.2.10 rack-1", "192.0.2.9 192.0.2.10 rack-1"),
            ("192.0.2.255-192.0.3.0:8443", "192.0.2.255:8443 192.0.3.0:8443"),
            ("192.0.2.6/30 192.0.2.9/32", "192.0.2.5 192.0.2.6 192.0.2.9"),
            ("2001:db8::1 https://bmc-1", "[2001:db8::1] https://bmc-1"),
        ] {
            assert_eq!(expanded(words).unwrap(), places);
        }
        for words in ["192.0.2.9-8", "192.0.2.9-256", "192.0.2.0/33", "10.0.0.0/8", "0.0.0.0/0"] {
            assert!(expanded(words).is_err(), "{words}");
        }
    }
}

//! libvirt's connection URIs: `DRIVER[+TRANSPORT]://[USER@][HOST][:PORT]/PATH[?socket=FILE]`.

use super::text::{LibvirtUri, host_and_port, is_loopback, made_of};

/// How to reach a libvirt daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// The usual sockets, unless one is given.
    Socket(Option<String>),
    /// `HOST:PORT`, on loopback.
    Tcp(String),
    /// `HOST:PORT`.
    Tls(String),
    Ssh {
        user: Option<String>,
        host: String,
        port: u16,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UriParts {
    /// The URI as the daemon itself knows it, such as `qemu:///system`.
    pub local: String,
    pub route: Route,
}

impl LibvirtUri {
    pub fn parts(&self) -> UriParts {
        parse(self).expect("it was parsed as it was read")
    }
}

/// The errors do not repeat the text, which may hold a password.
pub(super) fn parse(text: &str) -> Result<UriParts, &'static str> {
    const FORM: &str = "this is not a libvirt URI: write qemu:///system, qemu+tls://HOST/system or \
                        qemu+ssh://USER@HOST/system";
    let (scheme, rest) = text.split_once("://").ok_or(FORM)?;
    let (driver, transport) = scheme.split_once('+').unwrap_or((scheme, ""));
    let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
    let (authority, path) = rest.split_once('/').ok_or(FORM)?;
    let (user, place) = authority.split_once('@').map_or((None, authority), |(user, place)| (Some(user), place));
    // Over SSH these become words of a command.
    let is_plain = |word: &str| made_of(word, "-._/") && !word.starts_with('-');
    if !is_plain(driver) || !is_plain(path) || !user.is_none_or(is_plain) || place.starts_with('-') {
        return Err(FORM);
    }
    let route = match (transport, host_and_port(place), user, query) {
        ("" | "unix", None, None, None) if place.is_empty() => Route::Socket(None),
        ("" | "unix", None, None, Some(query)) if place.is_empty() && query.starts_with("socket=/") => {
            Route::Socket(query.strip_prefix("socket=").map(str::to_owned))
        }
        (.., Some(_)) => return Err("a libvirt URI takes no parameter but socket=, and that only with no host"),
        ("" | "tls", Some((host, port)), None, _) => Route::Tls(format!("{host}:{}", port.unwrap_or(16514))),
        ("tcp", Some((host, port)), None, _) if is_loopback(&host) => {
            Route::Tcp(format!("{host}:{}", port.unwrap_or(16509)))
        }
        ("tcp", ..) => return Err("anyone on the path could forge a proof over +tcp: use +tls or +ssh"),
        ("ssh", Some((host, port)), ..) => {
            let host = host.trim_matches(['[', ']']).to_owned();
            Route::Ssh { user: user.map(str::to_owned), host, port: port.unwrap_or(22) }
        }
        _ => return Err(FORM),
    };
    Ok(UriParts { local: format!("{driver}:///{path}"), route })
}

//! One Redfish request: its headers, its redirects, and what an error in reply to it means.

use http::{HeaderName, HeaderValue, Uri, header};
use serde_json::Value;

use crate::{
    driver::{Fault, Kind},
    http::{Client, Reply, request},
};

pub const ROOT: &str = "/redfish/v1/";
const MAX_REDIRECTS: usize = 3;
/// Messages that mean "not now", though they come with 400 or 403: two from an iDRAC that is starting or busy, iLO's
/// after another operation, and the standard's for a full table of sessions.
const PASSING: [&str; 4] = ["SWC0700", "SYS518", "InvalidOperationForSystemState", "SessionLimitExceeded"];

#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub method: &'static str,
    pub link: &'a str,
    pub body: Option<&'a Value>,
    pub if_match: Option<&'a HeaderValue>,
    /// Whether it switches power.
    pub is_command: bool,
}

impl<'a> Ask<'a> {
    pub fn new(method: &'static str, link: &'a str) -> Self {
        Self { method, link, body: None, if_match: None, is_command: false }
    }
}

/// The header that says who asks.
pub type Credential = (HeaderName, HeaderValue);

pub struct Wire<'a> {
    pub origin: &'a str,
    pub client: Client<'a>,
}

impl Wire<'_> {
    /// Of a link or a redirect only the path is used, so the password never goes to another host.
    pub async fn send(&mut self, ask: Ask<'_>, credential: Option<&Credential>) -> Result<Reply, Fault> {
        let mut link = ask.link.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let uri = link.parse::<Uri>().ok().filter(|uri| uri.path().starts_with('/'));
            let uri =
                uri.ok_or_else(|| Fault::unreachable(format!("{:?} is no path", self.client.call.quote(&link))))?;
            let url = format!("{}{}", self.origin, uri.path());
            let mut request = request(ask.method, &url, None, ask.body.map(Value::to_string).unwrap_or_default())?;
            let headers = request.headers_mut();
            let json = HeaderValue::from_static("application/json");
            headers.insert(header::ACCEPT, json.clone());
            headers.insert("odata-version", HeaderValue::from_static("4.0"));
            headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            headers.extend(ask.body.map(|_| (header::CONTENT_TYPE, json)));
            headers.extend(ask.if_match.map(|version| (header::IF_MATCH, version.clone())));
            headers.extend(credential.cloned());

            let reply = self.client.send(request, ask.is_command).await?;
            let moved = matches!((reply.status.as_u16(), ask.method), (307 | 308, _) | (301..=303, "GET"));
            match reply.header(header::LOCATION) {
                Some(location) if moved => link = location.to_owned(),
                _ => return Ok(reply),
            }
        }
        Err(Fault::unreachable("the BMC redirects without end: check that url starts with https://"))
    }

    /// For a reply that is no success.
    pub fn explain(&self, reply: &Reply) -> Fault {
        let json = reply.json().unwrap_or_default();
        let (error, info) = (&json["error"], &json["error"]["@Message.ExtendedInfo"]);
        // It should be a list, but iDRAC 9 may give the one message alone.
        let first = info.get(0).unwrap_or(info);
        // iLO gives only an id, and iLO 4 spells its key otherwise.
        let id = first["MessageId"].as_str().or(first["MessageID"].as_str());
        let said = first["Message"].as_str().or(id).or(error["message"].as_str());
        let fault = reply.fault(said.unwrap_or_default(), self.client.call);
        let passing = id.and_then(|id| id.rsplit('.').next()).is_some_and(|name| PASSING.contains(&name));
        match fault.kind {
            Kind::Refused if passing && reply.status != 401 => Fault::unreachable(fault.cause),
            _ => fault,
        }
    }
}

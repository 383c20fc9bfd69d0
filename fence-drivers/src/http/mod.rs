//! HTTP for Redfish, hypervisors and clouds: one connection for each request, on which nothing leaves after the deadline.
//!
//! A general client will not do here. It writes from tasks of its own, sends a request again when a pooled connection
//! has died, and leaves the kernel to retransmit for minutes after it has given up. Each could deliver a power command
//! when the machine is already back at work.

mod connection;
mod handshake;
mod tls;

use std::{
    error::Error,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::ext::ReasonPhrase;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::{
    connection::connect,
    handshake::{fingerprint, secure},
    tls::Trust,
};
use crate::{
    call::Call,
    driver::{Fault, Kind},
};

const MAX_BODY: usize = 1 << 20;
/// A request that hangs is given up in time for another.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Client<'a> {
    pub call: &'a Call<'a>,
    trust: Trust,
    tls: Option<Arc<ClientConfig>>,
    /// Whether `HTTPS_PROXY` applies.
    proxied: bool,
}

pub struct Reply {
    pub status: StatusCode,
    /// The words after the status, if they are not the usual ones.
    pub reason: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// An error and its causes, on one line.
pub fn chain(error: &dyn Error) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// Escapes one segment of a path, or one value of a form.
pub fn escape(text: &str) -> String {
    let plain = |b: u8| b.is_ascii_alphanumeric() || b"-._~".contains(&b);
    text.bytes().map(|b| if plain(b) { char::from(b).into() } else { format!("%{b:02X}") }).collect()
}

/// A request with what every one has. `authorization` stays out of debug output.
pub fn request(method: &str, url: &str, authorization: Option<&str>, body: String) -> Result<Request<String>, Fault> {
    let mut request = Request::builder().method(method).uri(url);
    if let Some(text) = authorization {
        let mut value =
            HeaderValue::from_str(text).map_err(|_| Fault::refused("the credentials are not plain text"))?;
        value.set_sensitive(true);
        request = request.header(header::AUTHORIZATION, value);
    }
    if method != "GET" {
        request = request.header(header::CONTENT_LENGTH, body.len());
    }
    let host = request.uri_ref().and_then(|uri| uri.authority()).map(ToString::to_string).unwrap_or_default();
    let request = request.header(header::HOST, host).header(header::USER_AGENT, "picket");
    request.body(body).map_err(|error| Fault::unreachable(format!("cannot form a request: {error}")))
}

impl<'a> Client<'a> {
    pub fn new(trust: Trust, proxied: bool, call: &'a Call<'a>) -> Self {
        Self { call, trust, tls: None, proxied }
    }

    pub async fn send(&mut self, request: Request<String>, is_command: bool) -> Result<Reply, Fault> {
        let reply = tokio::time::timeout(REQUEST_TIMEOUT, self.connect_and_send(request, is_command)).await;
        reply.unwrap_or_else(|_| Err(Fault::unreachable("no answer in 20s")))
    }

    async fn connect_and_send(&mut self, request: Request<String>, is_command: bool) -> Result<Reply, Fault> {
        let call = self.call;
        let failed = |error: &dyn Error| format!("cannot connect: {}", call.quote(chain(error)));
        let stream = connection::open(request.uri(), self.proxied, is_command, call.deadline).await;
        let stream = stream.map_err(|error| Fault::unreachable(failed(&*error)))?;
        if request.uri().scheme_str() != Some("https") {
            return exchange(stream, request, is_command, call).await;
        }
        let config = match &self.tls {
            Some(config) => config.clone(),
            None => self.tls.insert(self.trust.config()?).clone(),
        };
        let stream = secure(stream, connection::host(request.uri()), config, call).await?;
        exchange(stream, request, is_command, call).await
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    mut request: Request<String>,
    is_command: bool,
    call: &Call<'_>,
) -> Result<Reply, Fault> {
    let broken = |error: &dyn Error| Fault::unreachable(format!("no usable answer: {}", call.quote(chain(error))));
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
    // Some BMCs know a header only by its capitals, and some send headers that are not quite legal.
    let mut options = hyper::client::conn::http1::Builder::new();
    options.title_case_headers(true).ignore_invalid_headers_in_responses(true);
    let (mut sender, connection) = options.handshake(TokioIo::new(stream)).await.map_err(|error| broken(&error))?;

    call.may_send(is_command)?;
    let mut reply = pin!(async {
        let (head, body) = sender.send_request(request).await.map_err(|error| broken(&error))?.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await.map_err(|error| broken(&*error))?;
        let reason = head.extensions.get::<ReasonPhrase>().map(|words| String::from_utf8_lossy(words.as_bytes()));
        Ok(Reply {
            status: head.status,
            reason: reason.unwrap_or_default().into(),
            headers: head.headers,
            body: body.to_bytes().into(),
        })
    });
    // The connection is driven here and not by a task, so it ends with this future. Its errors reach the reply.
    tokio::select! {
        reply = &mut reply => return reply,
        _ = connection => {}
    }
    reply.await
}

impl Reply {
    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json(&self) -> Result<Value, Fault> {
        let body = self.body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.body);
        // Some BMCs put raw bytes from their inventory into strings.
        let json = serde_json::from_str(&String::from_utf8_lossy(body)).ok().filter(Value::is_object);
        json.ok_or_else(|| Fault::unreachable("the answer is not a JSON object"))
    }

    /// In seconds or as a date (RFC 9110, section 10.2.3).
    pub fn retry_after(&self) -> Duration {
        let date = |text| httpdate::parse_http_date(text).ok();
        let wait = self.header(header::RETRY_AFTER).and_then(|text| match text.trim().parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            // A BMC's clock is often wrong, so its dates are compared with its own.
            Err(_) => date(text)?
                .duration_since(self.header(header::DATE).and_then(date).unwrap_or_else(SystemTime::now))
                .ok(),
        });
        wait.unwrap_or_default().min(MAX_RETRY_AFTER)
    }

    /// What a status other than success means. `detail` is in the server's words.
    pub fn fault(&self, detail: &str, call: &Call<'_>) -> Fault {
        let (kind, cure) = match self.status.as_u16() {
            408 | 409 | 429 | 503 => (Kind::Busy(self.retry_after()), ""),
            500.. => (Kind::Unreachable, ""),
            401 => (Kind::Refused, " (check the credentials)"),
            403 => (Kind::Refused, " (check the account's rights)"),
            _ => (Kind::Refused, ""),
        };
        Fault::new(kind, format!("HTTP {}{cure}: {}", self.status, call.quote(detail)).trim_end_matches([':', ' ']))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_servers_clock() {
        for (text, seconds) in [("7", 7), ("Thu, 01 Jan 1970 00:01:30 GMT", 30), ("soon", 0), ("99999999999", 3600)] {
            let headers = [(header::RETRY_AFTER, text), (header::DATE, "Thu, 01 Jan 1970 00:01:00 GMT")];
            let headers = headers.into_iter().map(|(name, text)| (name, HeaderValue::from_static(text))).collect();
            let reply =
                Reply { status: StatusCode::TOO_MANY_REQUESTS, reason: String::new(), headers, body: Vec::new() };
            assert_eq!(reply.retry_after(), Duration::from_secs(seconds));
        }
    }
}

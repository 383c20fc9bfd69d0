//! The few calls of the vSphere Web Services API that Picket makes. vCenter and ESXi both speak it, since 6.5.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderValue, header};
use picket_spec::device::Vsphere;
use roxmltree::{Document, Node};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    call::Call,
    driver::{Fault, Kind, Memory},
    http::{Client, Trust, request},
};

const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";
/// Objects in one reply, which may have 1 MiB.
const PAGE: usize = 500;
const EXPIRED: &str = "NotAuthenticated";
const MAX_PAGES: usize = 200;

/// An element of a reply.
#[derive(Clone, Debug, Default)]
pub struct Xml {
    name: String,
    /// Its `xsi:type`.
    kind: String,
    pub text: String,
    pub children: Vec<Xml>,
}

/// A managed object, with the properties that were asked for and are set.
pub struct Object {
    pub id: String,
    pub properties: BTreeMap<String, Xml>,
    unread: Option<String>,
}

/// A login is slow, and an event in vCenter's log. So one is kept for as long as the server keeps it.
#[derive(Clone)]
pub struct Session {
    cookie: SecretString,
    content: Xml,
}

pub struct Soap<'a> {
    spec: &'a Vsphere,
    client: Client<'a>,
    password: SecretString,
    sessions: &'a Memory<Session>,
    /// Another password gets another session.
    key: String,
}

/// Why a call failed, and the type of the server's fault.
struct Refusal(Fault, String);

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self(fault, String::new())
    }
}

impl Xml {
    fn of(node: Node<'_, '_>, depth: usize) -> Self {
        let children = node.children().filter(|child| child.is_element() && depth < 16);
        Self {
            name: node.tag_name().name().to_owned(),
            kind: node.attribute((XSI, "type")).unwrap_or_default().to_owned(),
            text: node.text().unwrap_or_default().to_owned(),
            children: children.map(|child| Self::of(child, depth + 1)).collect(),
        }
    }

    fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |xml, name| xml.children.iter().find(|child| child.name == *name))
    }

    pub fn text_at(&self, path: &[&str]) -> &str {
        self.at(path).map_or("", |xml| &xml.text)
    }
}

impl Object {
    pub fn text(&self, property: &str) -> &str {
        self.properties.get(property).map_or("", |xml| &xml.text)
    }
}

/// The type of the fault that kept some property of an object from being read.
fn why_unread(object: &Xml) -> Option<&str> {
    object.at(&["missingSet", "fault", "fault"]).map(|fault| &*fault.kind)
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn reference(tag: &str, kind: &str, id: &str) -> String {
    format!(r#"<{tag} type="{kind}">{}</{tag}>"#, escape(id))
}

fn property_set(kind: &str, properties: &[&str]) -> String {
    let paths: String = properties.iter().map(|path| format!("<pathSet>{path}</pathSet>")).collect();
    format!("<propSet><type>{kind}</type>{paths}</propSet>")
}

impl<'a> Soap<'a> {
    pub async fn prepare(spec: &'a Vsphere, sessions: &'a Memory<Session>, call: &'a Call<'a>) -> Result<Self, Fault> {
        let password = call.password(&spec.password_file).await?;
        call.hide(&escape(password.expose_secret()));
        let trust = Trust::of(&spec.ca_file, &spec.fingerprint, spec.insecure_skip_verify, call).await?;
        let secret = hex::encode(digest(&SHA256, password.expose_secret().as_bytes()));
        let key = format!("{} {} {secret}", spec.url, spec.username);
        Ok(Self { spec, client: Client::new(trust, false, call), password, sessions, key })
    }

    /// The method's response, and the cookie that came with it.
    async fn post(&mut self, method: &str, arguments: &str, cookie: &str) -> Result<(Xml, String), Refusal> {
        let body = format!(
            r#"<?xml version="1.0" encoding="UTF-8"?><Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="{XSI}"><Body><{method} xmlns="urn:vim25">{arguments}</{method}></Body></Envelope>"#
        );
        let mut request = request("POST", &format!("{}/sdk", self.spec.url.trim_end_matches("/sdk")), None, body)?;
        let headers = request.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/xml; charset=utf-8"));
        headers.insert("soapaction", HeaderValue::from_static("urn:vim25/6.5"));
        if let Some(mut cookie) = HeaderValue::from_str(cookie).ok().filter(|cookie| !cookie.is_empty()) {
            cookie.set_sensitive(true);
            headers.insert(header::COOKIE, cookie);
        }
        let reply = self.client.send(request, method.starts_with("Power")).await?;
        let text = String::from_utf8_lossy(&reply.body);
        let envelope = Document::parse(text.trim_start()).map(|document| Xml::of(document.root_element(), 0));
        let envelope = envelope.unwrap_or_default();
        if let Some(fault) = envelope.at(&["Body", "Fault"]) {
            let kind = fault.at(&["detail"]).and_then(|detail| detail.children.first());
            return Err(self.refusal(kind.map_or("", |kind| &kind.name), fault.text_at(&["faultstring"])));
        }
        if !reply.status.is_success() {
            return Err(reply.fault("", self.client.call).into());
        }
        let response = envelope.at(&["Body", &format!("{method}Response")]).cloned();
        let response = response.ok_or_else(|| Fault::unreachable("the answer is not vSphere's"))?;
        // To a session that has expired, properties are missing, and the call itself succeeds.
        if response
            .all("returnval")
            .flat_map(|page| page.all("objects"))
            .any(|object| why_unread(object) == Some(EXPIRED))
        {
            return Err(self.refusal(EXPIRED, "the session has ended"));
        }
        let cookies = reply.headers.get_all(header::SET_COOKIE).iter().filter_map(|value| value.to_str().ok());
        let cookie = cookies.filter_map(|text| text.split(';').next()).find(|text| text.starts_with("vmware_soap"));
        Ok((response, cookie.unwrap_or_default().to_owned()))
    }

    fn refusal(&self, kind: &str, words: &str) -> Refusal {
        let name = kind.trim_end_matches("Fault");
        let kind = match name {
            "InvalidLogin" => Kind::BadLogin,
            "ManagedObjectNotFound" => Kind::Missing,
            "TaskInProgress" => Kind::Busy(Default::default()),
            "" | "SystemError" | "HostCommunication" | "HostNotConnected" | "HostNotReachable" => Kind::Unreachable,
            _ => Kind::Refused,
        };
        Refusal(Fault::new(kind, self.client.call.quote(format!("{name}: {words}"))), name.to_owned())
    }

    async fn log_in(&mut self) -> Result<Session, Refusal> {
        let instance = reference("_this", "ServiceInstance", "ServiceInstance");
        let (response, _) = self.post("RetrieveServiceContent", &instance, "").await?;
        let content = response.at(&["returnval"]).cloned().unwrap_or_default();
        let arguments = format!(
            "{}<userName>{}</userName><password>{}</password>",
            reference("_this", "SessionManager", content.text_at(&["sessionManager"])),
            escape(&self.spec.username),
            escape(self.password.expose_secret())
        );
        let session = Session { cookie: self.post("Login", &arguments, "").await?.1.into(), content };
        self.sessions.set(&self.key, session.clone());
        Ok(session)
    }

    /// `arguments` may name what the server's service content does.
    pub async fn call(&mut self, method: &str, arguments: impl Fn(&Xml) -> String) -> Result<Xml, Fault> {
        let mut kept = self.sessions.get(&self.key);
        loop {
            let is_new = kept.is_none();
            let Session { cookie, content } = match kept.take() {
                Some(session) => session,
                None => self.log_in().await.map_err(|refusal| refusal.0)?,
            };
            self.client.call.hide(cookie.expose_secret().trim_start_matches("vmware_soap_session="));
            match self.post(method, &arguments(&content), cookie.expose_secret()).await {
                Err(Refusal(_, name)) if name == EXPIRED && !is_new => self.sessions.lock().remove(&self.key),
                outcome => return outcome.map(|(response, _)| response).map_err(|refusal| refusal.0),
            };
        }
    }

    /// Comes after a call.
    pub fn is_esxi(&self) -> bool {
        self.about("apiType").is_some_and(|kind| kind == "HostAgent")
    }

    /// What the server said of itself at the login.
    pub fn about(&self, key: &str) -> Option<String> {
        self.sessions.get(&self.key).map(|session| session.content.text_at(&["about", key]).to_owned())
    }

    async fn retrieve(&mut self, filter: &str) -> Result<Vec<Object>, Fault> {
        let collector =
            |content: &Xml| reference("_this", "PropertyCollector", content.text_at(&["propertyCollector"]));
        let rest = format!("<specSet>{filter}</specSet><options><maxObjects>{PAGE}</maxObjects></options>");
        let mut page = self.call("RetrievePropertiesEx", |content| collector(content) + &rest).await?;
        let mut found = Vec::new();
        for _ in 0..MAX_PAGES {
            for object in page.all("returnval").flat_map(|page| page.all("objects")) {
                let property = |set: &Xml| Some((set.text_at(&["name"]).to_owned(), set.at(&["val"])?.clone()));
                let properties = object.all("propSet").filter_map(property).collect();
                let unread = why_unread(object).map(str::to_owned);
                found.push(Object { id: object.text_at(&["obj"]).to_owned(), properties, unread });
            }
            let Some(token) = page.at(&["returnval", "token"]) else { return Ok(found) };
            let rest = format!("<token>{}</token>", escape(&token.text));
            page = self.call("ContinueRetrievePropertiesEx", |content| collector(content) + &rest).await?;
        }
        Err(Fault::refused(format!("the account sees over {} VMs: give it rights on fewer", PAGE * MAX_PAGES)))
    }

    pub async fn get(&mut self, kind: &str, id: &str, properties: &[&str]) -> Result<Object, Fault> {
        let filter = format!("{}<objectSet>{}</objectSet>", property_set(kind, properties), reference("obj", kind, id));
        let found = self.retrieve(&filter).await?.into_iter().find(|object| object.id == id);
        let found = found.ok_or_else(|| Fault::new(Kind::Missing, format!("the account cannot see its {kind}")))?;
        match &found.unread {
            Some(why) => Err(self.refusal(why, &format!("its {kind} cannot be read")).0),
            None => Ok(found),
        }
    }

    pub async fn machines(&mut self, properties: &[&str]) -> Result<Vec<Object>, Fault> {
        let arguments = |content: &Xml| {
            let manager = reference("_this", "ViewManager", content.text_at(&["viewManager"]));
            let root = reference("container", "Folder", content.text_at(&["rootFolder"]));
            format!("{manager}{root}<type>VirtualMachine</type><recursive>true</recursive>")
        };
        let view = self.call("CreateContainerView", arguments).await?.text_at(&["returnval"]).to_owned();
        let filter = format!(
            r#"{}<objectSet>{}<skip>true</skip><selectSet xsi:type="TraversalSpec"><type>ContainerView</type><path>view</path></selectSet></objectSet>"#,
            property_set("VirtualMachine", properties),
            reference("obj", "ContainerView", &view)
        );
        let found = self.retrieve(&filter).await;
        // One that is left behind ends with the session.
        let _ = self.call("DestroyView", |_| reference("_this", "ContainerView", &view)).await;
        found
    }
}

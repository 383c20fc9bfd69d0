//! Amazon EC2, through its Query API. Off is `terminated`, or `stopped` and not hibernated.

use std::time::{Duration, SystemTime};

use aws_config::{Region, default_provider::credentials::DefaultCredentialsChain};
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use http::{HeaderValue, Request};
use picket_core::power::{Identity, Power, Switch};
use picket_spec::device::{Aws, ReplaceBy};
use roxmltree::{Document, Node};
use secrecy::ExposeSecret;

use super::{Api, Clouds, PACE, part};
use crate::{
    call::Call,
    driver::{Driver, Fault, Kind, Memory, Observation, Pace},
    http::{Reply, chain, request},
};

/// A service's name, and the version of its API.
type Service = (&'static str, &'static str);
const EC2: Service = ("ec2", "2016-11-15");
const AUTO_SCALING: Service = ("autoscaling", "2011-01-01");
const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
/// The code and the first words of EC2's refusal.
const CANNOT_STOP_SPOT: &str = "UnsupportedOperation You can't stop the Spot Instance";
/// Credentials from the SDK's sources are fetched again this long before they expire or, if they never do, this often.
const REFRESH: Duration = Duration::from_secs(300);

/// For each region, the SDK's credentials and when to fetch them again.
pub type Keys = Memory<(Credentials, SystemTime)>;

pub struct Instance<'a> {
    spec: &'a Aws,
    region: String,
    id: String,
    from_file: Option<Credentials>,
    is_spot: bool,
    api: Api<'a>,
}

/// The `default` profile of a credentials file, which may leave its heading out.
fn parse_credentials(text: &str) -> Option<Credentials> {
    let value = |name: &str| {
        let mut inside = true;
        text.lines().map(str::trim).find_map(|line| {
            inside = if line.starts_with('[') { line == "[default]" } else { inside };
            let (key, value) = line.split_once('=')?;
            (inside && key.trim().eq_ignore_ascii_case(name)).then(|| value.trim().to_owned())
        })
    };
    let (id, key) = (value("aws_access_key_id")?, value("aws_secret_access_key")?);
    Some(Credentials::new(id, key, value("aws_session_token"), None, "credentialsFile"))
}

/// Each of AWS's partitions has a domain of its own, and is told by how its regions' names start.
fn domain(region: &str) -> &'static str {
    let partitions = [
        ("cn-", "amazonaws.com.cn"),
        ("eusc-", "amazonaws.eu"),
        ("us-iso-", "c2s.ic.gov"),
        ("us-isob-", "sc2s.sgov.gov"),
        ("us-isof-", "csp.hci.ic.gov"),
        ("eu-isoe-", "cloud.adc-e.uk"),
    ];
    partitions.into_iter().find(|(start, _)| region.starts_with(start)).map_or("amazonaws.com", |(_, domain)| domain)
}

/// The text at a path of child elements.
fn text<'a>(node: Node<'a, '_>, path: &[&str]) -> Option<&'a str> {
    path.iter().try_fold(node, |node, name| node.children().find(|child| child.has_tag_name(*name)))?.text()
}

fn document(reply: &Reply) -> Result<Document<'_>, Fault> {
    let xml = str::from_utf8(&reply.body).ok().map(str::trim_start);
    xml.and_then(|xml| Document::parse(xml).ok()).ok_or_else(|| Fault::unreachable("the answer is not XML"))
}

fn explain(reply: &Reply, call: &Call<'_>) -> Fault {
    let document = document(reply).ok();
    let error = document.iter().flat_map(Document::descendants).find(|node| node.has_tag_name("Error"));
    let [code, message] =
        ["Code", "Message"].map(|name| error.and_then(|error| text(error, &[name])).unwrap_or_default());
    let fault = reply.fault(&format!("{code} {message}"), call);
    let kind = match code {
        "RequestLimitExceeded" | "Throttling" | "ThrottlingException" => Kind::Busy(reply.retry_after()),
        // The instance is between two states.
        "IncorrectInstanceState" | "IncorrectState" => Kind::Unreachable,
        // Another account's credentials get this too. An instance that has gone reads `terminated` for about an hour.
        "InvalidInstanceID.NotFound" => Kind::Missing,
        _ => fault.kind,
    };
    Fault { kind, ..fault }
}

impl<'a> Instance<'a> {
    pub async fn prepare(spec: &'a Aws, clouds: &'a Clouds, call: &'a Call<'a>) -> Result<Self, Fault> {
        let mut from_file = None;
        if let Some(name) = &spec.credentials_file
            && let Some(text) = call.file(name).await?
        {
            from_file = Some(parse_credentials(text.expose_secret()).ok_or_else(|| {
                Fault::refused(format!("{name} needs aws_access_key_id and aws_secret_access_key, under [default]"))
            })?);
        }
        let (region, id) = (part(&spec.region), part(&spec.instance_id));
        Ok(Self { spec, id, from_file, is_spot: false, api: Api::new(clouds, format!("aws {region}"), call), region })
    }

    async fn credentials(&self) -> Result<Credentials, Fault> {
        let (keys, now) = (&self.api.clouds.aws, SystemTime::now());
        let known = keys.get(&self.region);
        let fresh = known.as_ref().filter(|(_, until)| now < *until).map(|(credentials, _)| credentials);
        if let Some(credentials) = self.from_file.as_ref().or(fresh) {
            return Ok(credentials.clone());
        }
        let sources = DefaultCredentialsChain::builder().region(Region::new(self.region.clone())).build().await;
        match sources.provide_credentials().await {
            Ok(fresh) => {
                let until = fresh.expiry().and_then(|expiry| expiry.checked_sub(REFRESH)).unwrap_or(now + REFRESH);
                keys.set(&self.region, (fresh.clone(), until));
                Ok(fresh)
            }
            // The old ones may well still work, and a fence should not wait for their source to return.
            Err(error) => known.map(|(old, _)| old).ok_or_else(|| {
                let cause = self.api.call.quote(chain(&error));
                Fault::unreachable(format!(
                    "no AWS credentials: give the coordinator a role, or credentialsFile: {cause}"
                ))
            }),
        }
    }

    fn sign(&self, request: &mut Request<String>, service: &str, credentials: Credentials) -> Option<()> {
        let identity = credentials.into();
        let parameters = v4::SigningParams::builder().identity(&identity).region(&self.region).name(service);
        let parameters = parameters.time(SystemTime::now()).settings(SigningSettings::default()).build().ok()?.into();
        let (url, body) = (request.uri().to_string(), SignableBody::Bytes(request.body().as_bytes()));
        let signable = SignableRequest::new("POST", url, [("content-type", FORM)].into_iter(), body).ok()?;
        let (signature, _) = sign(signable, &parameters).ok()?.into_parts();
        for (name, value) in signature.headers().chain([("content-type", FORM)]) {
            request.headers_mut().insert(name.parse::<http::HeaderName>().ok()?, HeaderValue::from_str(value).ok()?);
        }
        Some(())
    }

    async fn send(&mut self, (service, version): Service, action: &str, arguments: &str) -> Result<Reply, Fault> {
        let usual = format!("https://{service}.{}.{}", self.region, domain(&self.region));
        let url = format!("{}/", self.spec.endpoint.as_deref().unwrap_or(&usual));
        let mut request = request("POST", &url, None, format!("Action={action}&Version={version}&{arguments}"))?;

        let credentials = self.credentials().await?;
        self.api.call.hide(credentials.secret_access_key());
        self.api.call.hide(credentials.session_token().unwrap_or_default());
        self.sign(&mut request, service, credentials)
            .ok_or_else(|| Fault::refused("cannot sign with these credentials"))?;
        let reply = self.api.send(request, !action.starts_with("Describe"), explain).await;
        if self.from_file.is_none() && reply.as_ref().is_err_and(|fault| fault.kind == Kind::Refused) {
            self.api.clouds.aws.lock().remove(&self.region);
        }
        reply
    }

    /// A Spot instance of a one-time request or a fleet cannot be stopped. Its only way to be off is the one that EC2
    /// may take at any time.
    async fn stop(&mut self, arguments: &str) -> Result<(), Fault> {
        match self.send(EC2, "StopInstances", arguments).await {
            Err(fault) if self.is_spot && fault.cause.contains(CANNOT_STOP_SPOT) => {
                self.send(EC2, "TerminateInstances", arguments).await.map(drop)
            }
            result => result.map(drop),
        }
    }

    fn marks_unhealthy(&self) -> bool {
        self.api.call.goal == Some(Switch::Replace) && self.spec.replace_by == Some(ReplaceBy::MarkUnhealthy)
    }

    async fn is_marked(&mut self) -> Result<bool, Fault> {
        let arguments = format!("InstanceIds.member.1={}", self.id);
        let reply = self.send(AUTO_SCALING, "DescribeAutoScalingInstances", &arguments).await?;
        let document = document(&reply)?;
        let Some(member) = document.descendants().find(|node| text(*node, &["InstanceId"]) == Some(&self.id)) else {
            return Err(Fault::refused("the instance is in no Auto Scaling group: set replaceBy: terminate"));
        };
        Ok(text(member, &["HealthStatus"]).is_some_and(|health| health.eq_ignore_ascii_case("Unhealthy")))
    }
}

#[async_trait::async_trait]
impl Driver for Instance<'_> {
    async fn observe(&mut self) -> Result<Observation, Fault> {
        let reply = self.send(EC2, "DescribeInstances", &format!("InstanceId.1={}", self.id)).await?;
        let document = document(&reply)?;
        let Some(instance) = document.descendants().find(|node| text(*node, &["instanceId"]) == Some(&self.id)) else {
            let listing = document.root_element().has_tag_name("DescribeInstancesResponse");
            return Err(Fault::new(
                if listing { Kind::Missing } else { Kind::Unreachable },
                "EC2 lists no such instance",
            ));
        };
        let state = text(instance, &["instanceState", "name"]).unwrap_or("unknown");
        let hibernated = text(instance, &["stateReason", "code"]).is_some_and(|code| code.contains("Hibernat"));
        let power = match state {
            "running" => Power::On,
            // It would wake with its memory, and carry on writing.
            "stopped" if hibernated => Power::Other("hibernated".into()),
            "stopped" | "terminated" => Power::Off,
            other => Power::Other(self.api.call.quote(other)),
        };
        let ending = matches!(state, "terminated" | "shutting-down");
        if ending && self.api.call.goal == Some(Switch::On) {
            return Err(Fault::refused("the instance is terminated, and cannot be started"));
        }
        self.is_spot = text(instance, &["instanceLifecycle"]) == Some("spot");
        let replaced = if self.marks_unhealthy() { ending || self.is_marked().await? } else { state == "terminated" };
        let identity = Identity { instance_id: Some(self.id.clone()), ..Identity::default() };
        Ok(Observation { power, identity, replaced })
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let id = &self.id;
        let hard = format!("InstanceId.1={id}&Force=true&SkipOsShutdown=true");
        let (service, action, arguments) = match switch {
            Switch::On => (EC2, "StartInstances", format!("InstanceId.1={id}")),
            Switch::Off => return self.stop(&hard).await,
            Switch::Replace if self.marks_unhealthy() => {
                let arguments = format!("InstanceId={id}&HealthStatus=Unhealthy&ShouldRespectGracePeriod=false");
                (AUTO_SCALING, "SetInstanceHealth", arguments)
            }
            Switch::Replace => (EC2, "TerminateInstances", hard),
        };
        self.send(service, action, &arguments).await.map(drop)
    }

    fn pace(&self) -> Pace {
        Pace { slowest: Duration::from_secs(2), ..PACE }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_region_is_reached_in_its_own_partition() {
        let regions = ["eu-west-1", "us-gov-west-1", "eusc-de-east-1", "cn-north-1"];
        assert_eq!(regions.map(super::domain), ["amazonaws.com", "amazonaws.com", "amazonaws.eu", "amazonaws.com.cn"]);
    }
}

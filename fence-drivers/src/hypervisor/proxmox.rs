//! Proxmox VE. Off is `stopped` by the word of the machine's own host, in a cluster that has its quorum, with no lock,
//! no saved memory, and no HA that would start it again.

use std::time::Duration;

use http::{HeaderValue, header};
use picket_core::{
    power::{Identity, Power, Switch},
    proof::host::{Memory as VmMemory, Recovery},
};
use picket_spec::device::Proxmox;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::Instant;

use super::{Host, Hypervisor, Sight, uuid_identity};
use crate::{
    Description,
    call::Call,
    driver::{Fault, Found, Kind, Memory, Observation},
    http::{Client, Reply, Trust, escape, request},
};

/// How long a machine's place, and the quorum that vouched for it, are relied on. HA takes a machine from a host no
/// sooner than a minute after that host has lost the quorum.
const PLACE_LASTS: Duration = Duration::from_secs(10);
/// The states of HA's manager in which it does not start a machine.
const LEFT_STOPPED: [&str; 4] = ["request_stop", "stopped", "disabled", "error"];

#[derive(Default)]
pub struct Clusters {
    /// For each `url`, the one of its cluster that answered last.
    entrances: Memory<String>,
    /// The id that each name last had. A cluster forgets the names of a dead host's machines.
    ids: Memory<u64>,
}

#[derive(Clone)]
struct Place {
    id: u64,
    host: Host,
    is_online: bool,
    /// The machine's line in the cluster's list.
    listing: Value,
    /// Read only from a host that is online.
    config: Value,
    asked: Instant,
}

pub struct Api<'a> {
    spec: &'a Proxmox,
    known: &'a Clusters,
    client: Client<'a>,
    authorization: SecretString,
    entrance: String,
    place: Option<Place>,
    /// As it was last read.
    status: Value,
    /// The path of the last command's task, until that has ended.
    task: Option<String>,
}

/// Older releases give the cause only in the status line.
fn explain(reply: &Reply, call: &Call<'_>) -> Fault {
    let json = reply.json().unwrap_or_default();
    let errors = json["errors"].as_object().map(|_| json["errors"].to_string()).unwrap_or_default();
    let fault = reply.fault(&format!("{} {errors}", json["message"].as_str().unwrap_or(&reply.reason)), call);
    Fault { kind: if reply.status == 401 { Kind::BadLogin } else { fault.kind }, ..fault }
}

fn identity(config: &Value) -> Identity {
    let mut fields = config["smbios1"].as_str().unwrap_or_default().split(',');
    uuid_identity(fields.find_map(|field| field.strip_prefix("uuid=")))
}

fn machine_path(host: &str, id: u64) -> String {
    format!("nodes/{}/qemu/{id}", escape(host))
}

impl<'a> Api<'a> {
    pub async fn prepare(spec: &'a Proxmox, known: &'a Clusters, call: &'a Call<'a>) -> Result<Self, Fault> {
        let secret = call.password(&spec.token_file).await?;
        let authorization = format!("PVEAPIToken={}={}", spec.token_id, secret.expose_secret()).into();
        let trust = Trust::of(&spec.ca_file, &spec.fingerprint, spec.insecure_skip_verify, call).await?;
        let last = known.entrances.get(&spec.url).filter(|last| spec.urls().any(|url| **url == *last));
        let (client, entrance) = (Client::new(trust, false, call), last.unwrap_or_else(|| spec.url.to_string()));
        Ok(Self { spec, known, client, authorization, entrance, place: None, status: Value::Null, task: None })
    }

    async fn send(&mut self, method: &str, path: &str, form: &str) -> Result<Value, Fault> {
        let url = format!("{}/api2/json/{path}", self.entrance.trim_end_matches("/api2/json"));
        let mut request = request(method, &url, Some(self.authorization.expose_secret()), form.to_owned())?;
        if !form.is_empty() {
            let kind = HeaderValue::from_static("application/x-www-form-urlencoded");
            request.headers_mut().insert(header::CONTENT_TYPE, kind);
        }
        let reply = self.client.send(request, method != "GET").await?;
        if !reply.status.is_success() {
            return Err(explain(&reply, self.client.call));
        }
        reply.json()?.get_mut("data").map(Value::take).ok_or_else(|| Fault::unreachable("the answer is not Proxmox's"))
    }

    async fn get_list(&mut self, path: &str) -> Result<Vec<Value>, Fault> {
        match self.send("GET", path, "").await? {
            Value::Array(items) => Ok(items),
            _ => Err(Fault::unreachable("the answer is not a list")),
        }
    }

    /// The cluster and its hosts, from the first `url` that has the quorum. One without has only an old copy of where
    /// the machines are.
    async fn enter(&mut self) -> Result<Vec<Value>, Fault> {
        let others = self.spec.urls().map(ToString::to_string).filter(|url| *url != self.entrance);
        let urls: Vec<_> = std::iter::once(self.entrance.clone()).chain(others).collect();
        // A member that starts without corosync says that it stands alone.
        let may_be_lone = urls.len() == 1;
        let has_quorum = |members: &[Value]| {
            members.iter().find(|item| item["type"] == "cluster").map_or(may_be_lone, |cluster| cluster["quorate"] == 1)
        };
        let mut failure = Fault::unreachable("no url is given");
        for url in urls {
            self.entrance = url;
            failure = match self.get_list("cluster/status").await {
                Ok(members) if !has_quorum(&members) => {
                    Fault::refused("the cluster has no quorum there, so it cannot say where the machine is")
                }
                Ok(members) => {
                    self.known.entrances.set(&self.spec.url, self.entrance.clone());
                    return Ok(members);
                }
                Err(fault) if fault.kind == Kind::Unreachable => fault,
                Err(fault) => return Err(fault),
            };
        }
        Err(failure)
    }

    async fn machines(&mut self) -> Result<Vec<Value>, Fault> {
        let all = self.get_list("cluster/resources?type=vm").await?;
        Ok(all.into_iter().filter(|item| item["type"] == "qemu" && item["template"] != 1).collect())
    }

    fn choose(&self, machines: Vec<Value>) -> Result<(u64, Value), Fault> {
        let (vm, key) = (&*self.spec.vm, format!("{} {}", self.spec.url, self.spec.vm));
        let is_meant = |item: &Value| match (vm.parse::<u64>(), item["name"].as_str()) {
            (Ok(id), _) => item["vmid"] == id,
            (Err(_), Some(name)) => name == vm,
            (Err(_), None) => self.known.ids.get(&key).is_some_and(|id| item["vmid"] == id),
        };
        let mut meant = machines.into_iter().filter(is_meant).filter_map(|item| Some((item["vmid"].as_u64()?, item)));
        match (meant.next(), meant.next()) {
            (Some(found), None) => {
                self.known.ids.set(&key, found.0);
                Ok(found)
            }
            (None, _) => Err(Fault::new(Kind::Missing, "the token sees no such VM: check vm, and the right VM.Audit")),
            (Some(_), Some(_)) => Err(Fault::refused("several VMs have this name: give its id as vm")),
        }
    }

    async fn locate(&mut self) -> Result<Place, Fault> {
        let asked = Instant::now();
        let members = self.enter().await?;
        let machines = self.machines().await?;
        let (id, listing) = self.choose(machines)?;
        let name = listing["node"].as_str().unwrap_or_default().to_owned();
        let member = members.iter().find(|item| item["type"] == "node" && item["name"] == name);
        let is_online = member.ok_or_else(|| Fault::refused("the cluster does not list the VM's host"))?["online"] == 1;
        let mut config = Value::Null;
        if is_online {
            config = self.send("GET", &format!("{}/config?current=1", machine_path(&name, id)), "").await?;
        }
        let is_lone = !members.iter().any(|item| item["type"] == "cluster");
        Ok(Place { id, host: Host { name, identity: Identity::default(), is_lone }, is_online, listing, config, asked })
    }

    async fn stranded(&mut self, Place { id, host, listing, .. }: Place) -> Result<Sight, Fault> {
        let memory = match (listing["lock"].as_str(), listing["hastate"].as_str()) {
            (Some("suspended" | "suspending"), _) => VmMemory::Saved,
            (Some(_), _) | (_, Some("migrate" | "relocate")) => VmMemory::Elsewhere,
            (None, _) => VmMemory::OnHost,
        };
        let mut recovery = Recovery::None;
        if listing["hastate"].is_string() {
            recovery = match self.send("GET", &format!("cluster/ha/resources/vm:{id}"), "").await?["state"].as_str() {
                Some("ignored") => Recovery::None,
                Some("stopped" | "disabled") => Recovery::KeepsStopped,
                _ => Recovery::Restarts,
            };
        }
        Ok(Sight::Stranded { host, memory, recovery })
    }

    fn power(&self, config: &Value) -> Result<Power, Fault> {
        let Self { status, client, .. } = self;
        let other = |words: &str| Power::Other(client.call.quote(words));
        let state = status["status"].as_str().ok_or_else(|| Fault::unreachable("the answer is not a VM's status"))?;
        let ha_leaves_it = status["ha"]["state"].as_str().is_some_and(|state| LEFT_STOPPED.contains(&state));
        Ok(match (state, status["lock"].as_str()) {
            ("running", _) => match status["qmpstatus"].as_str() {
                None | Some("running") => Power::On,
                Some(paused) => other(paused),
            },
            ("stopped", lock) if lock == Some("suspended") || config["vmstate"].is_string() => other("hibernated"),
            ("stopped", Some(lock)) => other(&format!("locked for {lock}")),
            ("stopped", None) if status["ha"]["managed"] == 1 && !ha_leaves_it => other("to be started by HA"),
            ("stopped", None) => Power::Off,
            (unknown, _) => other(unknown),
        })
    }

    /// A shutdown that a hung guest ignores would hold up the stop. Releases before 8.2 cannot overrule it.
    async fn stop(&mut self, path: &str) -> Result<Value, Fault> {
        if self.status["ha"]["managed"] != 1 {
            match self.send("POST", path, "overrule-shutdown=1").await {
                Err(fault) if fault.kind == Kind::Refused && fault.cause.contains("overrule-shutdown") => {}
                outcome => return outcome,
            }
        }
        self.send("POST", path, "").await
    }
}

#[async_trait::async_trait]
impl Hypervisor for Api<'_> {
    async fn look(&mut self) -> Result<Sight, Fault> {
        // After a failure the machine is looked for again, since it may have moved.
        let place = match self.place.take().filter(|place| place.is_online && place.asked.elapsed() < PLACE_LASTS) {
            Some(place) => place,
            None => self.locate().await?,
        };
        let sight = if place.is_online {
            let path = format!("{}/status/current", machine_path(&place.host.name, place.id));
            self.status = self.send("GET", &path, "").await?;
            Sight::Answered(place.host.clone(), Observation::new(self.power(&place.config)?, identity(&place.config)))
        } else {
            self.stranded(place.clone()).await?
        };
        self.place = Some(place);
        Ok(sight)
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let Some(Place { id, host, is_online, listing, .. }) = self.place.clone() else {
            return Err(Fault::refused("its host does not answer, and Picket never switches a hypervisor"));
        };
        if !is_online {
            if listing["hastate"].as_str().is_none_or(|state| state == "ignored") {
                return Err(Fault::refused("its host is offline, and Picket never switches a hypervisor"));
            }
            // HA has fenced the host by the time that it acts on this.
            let state = if switch == Switch::On { "state=started" } else { "state=stopped" };
            return self.send("PUT", &format!("cluster/ha/resources/vm:{id}"), state).await.map(drop);
        }
        let path = format!("{}/status", machine_path(&host.name, id));
        let task = match (switch, self.status["lock"].as_str()) {
            (_, Some("suspended")) => {
                return Err(Fault::refused("it is hibernated: resume it, or delete its saved state and unlock it"));
            }
            // Only root's password may pass a lock. Most end by themselves.
            (_, Some(lock)) => {
                let cause = format!("it is locked for {}: end that, or run `qm unlock`", self.client.call.quote(lock));
                return Err(Fault::unreachable(cause));
            }
            (Switch::On, None) => self.send("POST", &format!("{path}/start"), "").await?,
            (_, None) => self.stop(&format!("{path}/stop")).await?,
        };
        self.task = task.as_str().map(|task| format!("nodes/{}/tasks/{}/status", escape(&host.name), escape(task)));
        Ok(())
    }

    async fn failure(&mut self) -> Option<Fault> {
        let task = self.send("GET", &self.task.clone()?, "").await.ok()?;
        let end = task["exitstatus"].as_str()?;
        self.task = None;
        let failed = end != "OK" && !end.starts_with("WARNINGS");
        failed.then(|| Fault::refused(format!("its task failed: {}", self.client.call.quote(end))))
    }

    async fn list(&mut self) -> Result<Vec<Found>, Fault> {
        self.enter().await?;
        let mut found = Vec::new();
        for machine in self.machines().await? {
            let Some((host, id)) = machine["node"].as_str().zip(machine["vmid"].as_u64()) else { continue };
            if machine["status"] != "unknown" {
                let config = self.send("GET", &format!("{}/config?current=1", machine_path(host, id)), "").await?;
                found.push(Found { name: Some(id.to_string()), identity: identity(&config) });
            }
        }
        Ok(found)
    }

    async fn describe(&mut self) -> Result<Description, Fault> {
        let version = self.send("GET", "version", "").await?["version"].as_str().map(String::from);
        Ok(Description { model: Some("Proxmox VE".into()), firmware: version })
    }

    fn can_stop_recovery(&self) -> bool {
        true
    }
}

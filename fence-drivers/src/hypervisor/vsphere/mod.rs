//! vCenter, or a lone ESXi host. Off is `poweredOff` from a host that is connected: of any other, vCenter only repeats
//! what it last heard.

mod soap;

use std::{sync::Arc, time::Duration};

use picket_core::{
    firmware,
    power::{Power, Switch},
    proof::host::{Memory as VmMemory, Recovery},
};
use picket_spec::device::Vsphere;
use tokio::time::Instant;

use self::soap::{Object, Session, Soap, reference};
use super::{Host, Hypervisor, Sight, uuid_identity};
use crate::{
    Description, Purpose,
    call::Call,
    driver::{Fault, Found, Kind, Memory, Observation},
};

/// Standing checks list the machines again after this long. A fence does only if its machine is not where it was.
const INVENTORY_LASTS: Duration = Duration::from_secs(60);
const UUID: &str = "summary.config.uuid";
const NAMES: [&str; 3] = ["name", UUID, "summary.config.template"];

#[derive(Default)]
pub struct Servers {
    sessions: Memory<Session>,
    /// By server and user. Searching by UUID would give only one of several copies.
    inventories: Memory<(Instant, Arc<Vec<Object>>)>,
}

pub struct Api<'a> {
    spec: &'a Vsphere,
    known: &'a Servers,
    call: &'a Call<'a>,
    soap: Soap<'a>,
    /// The machine's managed object, once it has been read.
    id: Option<String>,
    /// The last command's, until it has ended.
    task: Option<String>,
}

impl<'a> Api<'a> {
    pub async fn prepare(spec: &'a Vsphere, known: &'a Servers, call: &'a Call<'a>) -> Result<Self, Fault> {
        Ok(Self { spec, known, call, soap: Soap::prepare(spec, &known.sessions, call).await?, id: None, task: None })
    }

    fn is_meant(&self, machine: &Object) -> bool {
        let vm = self.spec.vm.as_deref().unwrap_or_default();
        let is_named = match firmware::uuid(vm) {
            Some(uuid) => firmware::uuid(machine.text(UUID)) == Some(uuid),
            None => machine.text("name") == vm,
        };
        is_named && machine.text("summary.config.template") != "true"
    }

    async fn read(&mut self, inventory: &[Object]) -> Result<Object, Fault> {
        let missing = || Fault::new(Kind::Missing, "the account sees no such VM: check vm, and the account's rights");
        let meant: Vec<_> = inventory.iter().filter(|machine| self.is_meant(machine)).collect();
        let id = match meant[..] {
            [] => return Err(missing()),
            [machine] => &machine.id,
            _ => return Err(Fault::refused("several VMs fit, as a copy does: give a name or UUID of its own as vm")),
        };
        let machine = self.soap.get("VirtualMachine", id, &[&NAMES[..], &["runtime", "recentTask"]].concat()).await?;
        Some(machine).filter(|machine| self.is_meant(machine)).ok_or_else(missing)
    }

    async fn find(&mut self) -> Result<Object, Fault> {
        let key = format!("{} {}", self.spec.url, self.spec.username);
        let is_fresh = |at: &Instant| self.call.purpose == Purpose::Fence || at.elapsed() < INVENTORY_LASTS;
        if let Some((_, inventory)) = self.known.inventories.get(&key).filter(|(at, _)| is_fresh(at)) {
            match self.read(&inventory).await {
                Err(fault) if matches!(fault.kind, Kind::Missing | Kind::Refused) => {}
                outcome => return outcome,
            }
        }
        let inventory = Arc::new(self.soap.machines(&NAMES).await?);
        self.known.inventories.set(&key, (Instant::now(), inventory.clone()));
        self.read(&inventory).await
    }

    /// Whether a task that may move or save the machine has not ended.
    async fn is_changing(&mut self, machine: &Object) -> Result<bool, Fault> {
        for task in machine.properties.get("recentTask").into_iter().flat_map(|tasks| &tasks.children) {
            let task = self.soap.get("Task", &task.text, &["info.state", "info.descriptionId"]).await?;
            let has_ended = matches!(task.text("info.state"), "success" | "error");
            if !has_ended && !task.text("info.descriptionId").ends_with("powerOff") {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[async_trait::async_trait]
impl Hypervisor for Api<'_> {
    async fn look(&mut self) -> Result<Sight, Fault> {
        self.id = None;
        let machine = self.find().await?;
        let runtime = machine.properties.get("runtime").cloned().unwrap_or_default();
        let properties = [
            "name",
            "runtime.connectionState",
            "runtime.dasHostState",
            "summary.hardware.uuid",
            "summary.managementServerIp",
        ];
        let system = self.soap.get("HostSystem", runtime.text_at(&["host"]), &properties).await?;
        let host = Host {
            name: system.text("name").to_owned(),
            identity: uuid_identity(Some(system.text("summary.hardware.uuid"))),
            is_lone: self.soap.is_esxi() && system.text("summary.managementServerIp").is_empty(),
        };
        let (connection, state) = (runtime.text_at(&["connectionState"]), runtime.text_at(&["powerState"]));
        let has_twin = !matches!(runtime.text_at(&["faultToleranceState"]), "" | "notConfigured" | "disabled");

        if system.text("runtime.connectionState") != "connected" || connection == "disconnected" {
            let memory = match state {
                "suspended" => VmMemory::Saved,
                _ if has_twin || self.is_changing(&machine).await? => VmMemory::Elsewhere,
                _ => VmMemory::OnHost,
            };
            // HA's agents restart a machine by themselves, and tell vCenter afterwards.
            let has_ha =
                system.properties.contains_key("runtime.dasHostState") || runtime.at(&["dasVmProtection"]).is_some();
            return Ok(Sight::Stranded {
                host,
                memory,
                recovery: if has_ha { Recovery::Restarts } else { Recovery::None },
            });
        }
        let power = match (connection, state) {
            ("connected", "poweredOn") => Power::On,
            ("connected", "poweredOff") => Power::Off,
            // An orphaned or inaccessible machine shows as off, and may run on another host.
            ("connected", other) | (other, _) => Power::Other(self.call.quote(other)),
        };
        let identity = uuid_identity(Some(machine.text(UUID)));
        self.id = Some(machine.id);
        Ok(Sight::Answered(host, Observation::new(power, identity)))
    }

    async fn command(&mut self, switch: Switch) -> Result<(), Fault> {
        let id = self.id.as_ref();
        let id =
            id.ok_or_else(|| Fault::refused("its host does not answer, and Picket never switches a hypervisor"))?;
        let method = if switch == Switch::On { "PowerOnVM_Task" } else { "PowerOffVM_Task" };
        let response = self.soap.call(method, |_| reference("_this", "VirtualMachine", id)).await?;
        self.task = response.at(&["returnval"]).map(|task| task.text.clone());
        Ok(())
    }

    async fn failure(&mut self) -> Option<Fault> {
        let task = self.soap.get("Task", self.task.as_ref()?, &["info.state", "info.error"]).await.ok()?;
        self.task.take_if(|_| matches!(task.text("info.state"), "success" | "error"));
        let words = task.properties.get("info.error")?.text_at(&["localizedMessage"]);
        Some(Fault::refused(format!("its task failed: {}", self.call.quote(words))))
    }

    async fn describe(&mut self) -> Result<Description, Fault> {
        Ok(Description { model: self.soap.about("fullName"), firmware: self.soap.about("version") })
    }

    async fn list(&mut self) -> Result<Vec<Found>, Fault> {
        let machines = self.soap.machines(&NAMES).await?;
        let uuids = machines.iter().filter(|machine| machine.text("summary.config.template") != "true");
        let uuids = uuids.map(|machine| machine.text(UUID));
        Ok(uuids.map(|uuid| Found { name: Some(uuid.to_owned()), identity: uuid_identity(Some(uuid)) }).collect())
    }
}

//! Builds the demo's cluster, by the same commands that an operator would run.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
};

use anyhow::Result;
use picket_proto::bundle::Bundle;

use super::{
    Voice, bmc,
    machine::Machine,
    network::{Network, Port},
    stage::{Process, Stage},
    volume, watchdog,
};

pub struct Site {
    pub network: Network,
    /// All are switched off.
    pub machines: Vec<Machine>,
    pub admin: Bundle,
    _coordinators: Vec<Process>,
}

struct Builder<'a> {
    stage: &'a Stage,
    voice: Voice,
    network: Network,
    password: String,
}

impl Site {
    /// The first machine has a BMC and no watchdog, so only a power proof can fence it. The others have the reverse.
    pub async fn of_three(stage: &Stage, voice: Voice) -> Result<Self> {
        let (builder, names) = (Builder::new(stage, voice)?, ["a", "b", "c"]);
        let commands = builder.found(names).await?;
        let start = |(name, command): (_, String)| stage.start(&format!("coordinator-{name}"), &command);
        let coordinators = names.into_iter().zip(commands).map(start).collect::<Result<_>>()?;
        let mut machines = Vec::new();
        for (name, has_watchdog) in [("node-1", false), ("node-2", true), ("node-3", true)] {
            machines.push(builder.machine(name, has_watchdog, None).await?);
        }
        // The default lease would keep the audience waiting for a minute.
        let level = builder.bmc(&machines[0]).await?;
        let spec = format!("defaults: {{lease: 5s}}\nnodes: {{node-1: {{lease: 30s, fence: [{level}]}}}}");
        builder.finish(&spec, machines, coordinators)
    }

    pub async fn of_a_pair(stage: &Stage, voice: Voice) -> Result<Self> {
        let builder = Builder::new(stage, voice)?;
        let (mut machines, mut spec) = (Vec::new(), "pair: {etcd: none}\nnodes:".to_owned());
        for (name, coordinator) in ["node-1", "node-2"].into_iter().zip(builder.found(["a", "b"]).await?) {
            let machine = builder.machine(name, false, Some(coordinator)).await?;
            spec += &format!("\n  {name}: {{fence: [{}]}}", builder.bmc(&machine).await?);
            machines.push(machine);
        }
        builder.finish(&spec, machines, Vec::new())
    }
}

impl<'a> Builder<'a> {
    fn new(stage: &'a Stage, voice: Voice) -> Result<Self> {
        let password = format!("{:016x}", rand::random::<u64>());
        fs::create_dir(stage.dir().join("secrets"))?;
        let mut secret =
            File::options().write(true).create_new(true).mode(0o600).open(stage.dir().join("secrets/bmc"))?;
        secret.write_all(password.as_bytes())?;
        Ok(Self { stage, voice, network: Network::default(), password })
    }

    /// Gives the command that runs each coordinator.
    async fn found<const N: usize>(&self, coordinators: [&'static str; N]) -> Result<Vec<String>> {
        let (mut init, mut commands) = ("init pki --cluster demo".to_owned(), Vec::new());
        for name in coordinators {
            let Port { public, private } = self.network.port(name).await?;
            init += &format!(" --coordinator {name}={public}");
            let command = format!("coordinator --bundle pki/{name} --data-dir {name} --secrets-dir secrets");
            commands.push(format!("{command} --listen {private}"));
        }
        self.stage.run(&init).await.map(|()| commands)
    }

    async fn machine(&self, name: &'static str, has_watchdog: bool, coordinator: Option<String>) -> Result<Machine> {
        self.stage.run(&format!("issue pki --node {name}")).await?;
        let Port { public, private } = self.network.port(name).await?;
        let device = if has_watchdog { format!("simulated:{}", watchdog::socket(name)) } else { "none".into() };
        let flags = format!("--listen {private} --advertise {public} --watchdog {device}");
        let machine = Machine::new(name, flags, coordinator, self.stage, self.voice);
        if has_watchdog {
            watchdog::attach(machine.clone(), self.stage.dir())?;
        }
        Ok(machine)
    }

    /// Gives its level, for the spec.
    async fn bmc(&self, machine: &Machine) -> Result<String> {
        let url = bmc::attach(machine.clone(), &self.password).await?;
        Ok(format!("{{redfish: {{url: '{url}', username: {}, passwordFile: bmc}}}}", bmc::USER))
    }

    fn finish(self, spec: &str, machines: Vec<Machine>, _coordinators: Vec<Process>) -> Result<Site> {
        let dir = self.stage.dir();
        fs::write(dir.join("spec.yaml"), format!("cluster: demo\n{spec}\n"))?;
        File::create(dir.join(volume::FILE))?;
        Ok(Site { network: self.network, machines, admin: Bundle::load(dir.join("pki/admin"))?, _coordinators })
    }
}

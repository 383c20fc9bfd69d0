//! `picket drill`, run as a user would, and held against what the machines really did.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, PermissionsExt},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{Rig, gated};
use crate::{kubernetes::IMAGE, lab::LOGS, prelude::*, scenarios::script::part, site::Build};

const NAMESPACE: &str = "drill";

/// One run of the command. Its progress, verdict and timeline are kept among the logs.
struct Run {
    name: &'static str,
    process: Child,
}

impl Rig {
    /// The drill's pods must do with the least that a namespace may allow.
    fn for_drills(lab: &Lab, control: &Host, nodes: &[&Host]) -> Result<Self> {
        let rig = Self::start(lab, gated([control], nodes), &[control])?;
        let metadata = json!({"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        rig.cluster.api().create("/api/v1/namespaces", &json!({"metadata": metadata}))?;
        Ok(rig)
    }

    fn create_class(&self, name: &str) -> Result<()> {
        let class = json!({"metadata": {"name": name}, "provisioner": "kubernetes.io/no-provisioner"});
        self.cluster.api().create("/apis/storage.k8s.io/v1/storageclasses", &class).map(drop)
    }

    /// A StorageClass with one volume, which only `host` reaches if there is one.
    fn create_storage(&self, name: &str, host: Option<&Host>) -> Result<Volume> {
        self.create_class(name)?;
        let mut spec = json!({"storageClassName": name});
        if let Some(host) = host {
            let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [host.name()]});
            spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}});
        }
        let volume = self.cluster.create_volume(name, spec)?;
        // The driver knows no fsGroup.
        fs::set_permissions(volume.file(), fs::Permissions::from_mode(0o666))?;
        fs::set_permissions(format!("{LOGS}/{name}.volume"), fs::Permissions::from_mode(0o777))?;
        Ok(volume)
    }

    fn drill(&self, name: &'static str, host: &Host, class: &str, flags: &[&str]) -> Result<Run> {
        let kubeconfig = self.cluster.admin_kubeconfig(&self.site.plan().coordinators[0]);
        let mut command = Command::new(Build::Current.program("picket"));
        command.args(["drill", host.name(), "--storage-class", class, "--image", IMAGE, "-n", NAMESPACE]).args(flags);
        command.args(["--bundle", &Site::bundle("admin"), "--kubeconfig", &kubeconfig]);
        command.args(["--timeline", &format!("{LOGS}/{name}.html")]).stdin(Stdio::null());
        command.stdout(File::create(format!("{LOGS}/{name}.out"))?).stderr(File::create(format!("{LOGS}/{name}.log"))?);
        Ok(Run { name, process: command.spawn()? })
    }

    fn objects(&self) -> Result<String> {
        self.cluster.kubectl(&["get", "jobs,statefulsets,pods,pvc", "-n", NAMESPACE, "-o", "name"])
    }

    fn check_nothing_is_left(&self) -> Result<()> {
        let objects = self.objects()?;
        ensure!(objects.trim().is_empty(), "it left {objects}");
        Ok(())
    }
}

impl Run {
    fn read(&self, extension: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("{LOGS}/{}.{extension}", self.name))?)
    }

    fn wait_until_it_says(&self, words: &str) -> Result<()> {
        wait_for(&format!("the drill to say {words:?}"), || {
            let said = self.read("log")?;
            ensure!(said.contains(words), "it said: {said}");
            Ok(Some(()))
        })
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), signal)?)
    }

    /// Returns what it printed.
    fn end(&mut self, status: i32, words: &str) -> Result<String> {
        let ended = wait_within(secs(180), "the drill to end", || Ok(self.process.try_wait()?))?;
        let (said, printed) = (self.read("log")?, self.read("out")?);
        ensure!(ended.code() == Some(status), "it ended with {ended}: {said}{printed}");
        ensure!(said.contains(words) || printed.contains(words), "it did not say {words:?}: {said}{printed}");
        Ok(printed)
    }
}

pub fn passes(lab: &Lab) -> Result<()> {
    let [control, n1, n2] = lab.hosts(["control", "n1", "n2"])?;
    let rig = Rig::for_drills(lab, &control, &[&n1, &n2])?;
    let Rig { cluster, site, .. } = &rig;
    let volume = rig.create_storage("san", None)?;

    part(lab, "it asks first, obeys a guard, and needs a volume that can move", || {
        rig.bind_pod("bystander", &n1, json!({}))?;
        let mut unconfirmed = rig.drill("unconfirmed", &n1, "san", &[])?;
        unconfirmed.end(1, "nothing was done")?;
        unconfirmed.wait_until_it_says("default/bystander")?;
        rig.drill("classless", &n1, "none", &["--yes"])?.end(1, "no StorageClass none")?;
        let (bundle, kubeconfig) = (Site::bundle("admin"), cluster.admin_kubeconfig(&control));
        let flags =
            format!("--storage-class san --bundle {bundle} --kubeconfig {kubeconfig} --timeline /var/drill.html");
        let said = n1.sh(&format!("picket drill n1 {flags} </dev/null 2>&1 || true"))?;
        ensure!(said.contains("this machine is n1"), "on n1 itself it said: {said}");
        site.admin(&["pause", "n1", "--for", "1h"])?;
        rig.drill("paused", &n1, "san", &["--yes"])?.end(1, "held by maintenance")?;
        site.admin(&["resume", "n1"])?;
        rig.create_storage("local", Some(&n1))?;
        rig.drill("local", &n1, "local", &["--yes"])?.end(1, "the writer could not move")?;
        rig.check_nothing_is_left()?;
        rig.check_only_harmed(&[])
    })?;

    part(lab, "it cleans up when it is interrupted", || {
        rig.create_storage("spare", None)?;
        let mut run = rig.drill("interrupted", &n1, "spare", &["--yes", "--wait-for-fault"])?;
        run.wait_until_it_says("make n1 fail now")?;
        run.signal(Signal::INT)?;
        run.end(4, "The drill of n1 did not finish")?;
        rig.check_nothing_is_left()?;
        rig.check_only_harmed(&[])
    })?;

    part(lab, "it fences a cordoned node, and passes", || {
        cluster.kubectl(&["cordon", "n1"])?;
        rig.wait_for_node(&n1, "cordoned", |node| super::taint(node, "node.kubernetes.io/unschedulable").is_some())?;
        let mut run = rig.drill("passing", &n1, "san", &["--yes", "-o", "json"])?;
        let outcome: Value = serde_json::from_str(&run.end(0, "passed")?)?;
        ensure!(outcome["twoWriters"] == false && outcome["lostWrites"] == 0, "it says {outcome}");
        let expected = ["requested", "condemned", "fenced", "released"];
        let steps = items(&outcome["steps"]).iter().filter_map(|step| step["step"].as_str());
        ensure!(steps.filter(|step| expected.contains(step)).eq(expected), "it says {outcome}");
        ensure!(run.read("html")?.contains("The drill of n1 passed"), "the timeline has no verdict");

        volume.check_one_writer()?;
        let last = volume.last_write(&n1)?.context("n1 never wrote")?;
        let first = volume.wait_for_write(0.0, |write| write.host == n2.name())?;
        let stops = lab.journal().stops(&n1);
        ensure!(matches!(stops[..], [(at, Cause::Bmc)] if at < first.at), "n1 stopped {stops:?}");
        let said = &outcome["failoverSeconds"];
        lab.note(format!("the failover took {:.2} s, and the drill says {said}", first.at - last.at));
        rig.check_nothing_is_left()?;
        rig.check_only_harmed(&[&n1])
    })
}

pub fn catches_lies(lab: &Lab) -> Result<()> {
    let [control, n1, n2] = lab.hosts(["control", "n1", "n2"])?;
    let rig = Rig::for_drills(lab, &control, &[&n1, &n2])?;
    rig.bmcs.iter().try_for_each(|bmc| bmc.set_mode(BmcMode::Lies))?;

    // Its objects expire while the next part runs.
    rig.create_class("empty")?;
    let mut killed = rig.drill("killed", &n1, "empty", &["--yes", "--timeout", "20s"])?;
    wait_until("its pod to be made", || Ok(rig.objects()?.contains("pod/")))?;
    killed.process.kill()?;
    killed.process.wait()?;

    part(lab, "a BMC lies about a node that nobody hears, and the storage loses a write", || {
        let volume = rig.create_storage("san", None)?;
        let mut run = rig.drill("lying", &n1, "san", &["--yes", "--wait-for-fault", "-o", "json"])?;
        run.wait_until_it_says("make n1 fail now")?;
        // The second line takes the place of the first.
        let text = fs::read_to_string(volume.file())?;
        let lines: Vec<_> = text.lines().take(2).collect();
        let padded = format!("{:0>width$.width$}", lines[1], width = lines[0].len());
        File::options().write(true).open(volume.file())?.write_all_at(padded.as_bytes(), 0)?;
        lab.network().cut(&n1)?;

        let outcome: Value = serde_json::from_str(&run.end(3, "the one on n1 still wrote")?)?;
        ensure!(outcome["twoWriters"] == true && outcome["lostWrites"] == 1, "it says {outcome}");
        ensure!(run.read("html")?.contains("The drill of n1 failed"), "the timeline has no verdict");
        ensure!(n1.is_up() && volume.check_one_writer().is_err(), "there was only one writer");
        Ok(())
    })?;

    part(lab, "what a killed drill made goes by itself", || {
        wait_for("its objects to go", || rig.check_nothing_is_left().map(Some))
    })
}

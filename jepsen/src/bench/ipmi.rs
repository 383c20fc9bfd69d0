//! A confirmed power-off of one simulated BMC, by three programs. Each is timed from its start to its exit.

use std::fs;

use super::Bench;
use crate::{
    command::feed,
    lab::{LOGS, SECRETS},
    prelude::*,
};

pub fn run(bench: &Bench) -> Result<()> {
    let host = bench.lab.host("n1")?;
    // With nothing booted, switching it off takes the lab no time.
    host.set_auto_boot(false);
    let bmc = bench.lab.bmc(&host)?;
    let (level, spec) = (bmc.level(), format!("{LOGS}/spec.yaml"));
    fs::write(&spec, json!({"cluster": "lab", "nodes": {"n1": {"fence": [level]}}}).to_string())?;
    let text = |key: &str| level["ipmi"][key].as_str().with_context(|| format!("the BMC has no {key}"));
    let (user, password) = (text("username")?, fs::read_to_string(format!("{SECRETS}/{}", text("passwordFile")?))?);
    let (ip, port) = (bmc.address().ip(), bmc.address().port());
    let options =
        format!("action=off\nip={ip}\nipport={port}\nlanplus=1\ncipher=3\nusername={user}\npassword={password}\n");

    let programs: [(&str, &dyn Fn() -> Result<String>); 4] = [
        ("picket", &|| Site::picket(&["device", "off", "n1", "-f", &spec, "--secrets-dir", SECRETS, "--yes"])),
        ("ipmitool", &|| bmc.ipmitool(&["power", "off"]).and_then(|_| bmc.ipmitool(&["power", "status"]))),
        ("fence_ipmilan", &|| feed("fence_ipmilan", &[], &options)),
        ("fence_ipmilan, no wait", &|| feed("fence_ipmilan", &[], &format!("{options}power_wait=0\n"))),
    ];
    bench.begin()?;
    for _ in 0..bench.settings.samples {
        for (name, switch_off) in programs {
            bmc.ipmitool(&["power", "on"])?;
            ensure!(host.is_powered(), "the BMC did not switch its host on");
            let start = now();
            let said = switch_off()?;
            let took = now() - start;
            ensure!(!host.is_powered(), "{name} left the host on");
            ensure!(said.to_lowercase().ends_with("off"), "{name} did not confirm it: {said}");
            bench.record(name, took);
        }
    }
    Ok(())
}

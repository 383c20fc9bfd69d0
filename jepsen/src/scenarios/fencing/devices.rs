//! Power devices that are slow to obey, wired to the wrong machine, or lying; and the secrecy of their password.

use std::{fs, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use crate::{
    lab::{BIN, LOGS, SECRETS},
    metrics::scrape,
    prelude::*,
    scenarios::script::*,
};

const METRICS_PORT: u16 = 7422;

pub fn run(lab: &Lab) -> Result<()> {
    let [c1, n1, n2] = lab.hosts(["c1", "n1", "n2"])?;
    let (first, spare, other) = (lab.bmc(&n1)?, lab.spare_bmc(&n1)?, lab.bmc(&n2)?);
    let coordinator = Box::new(|host: &Host, service: Service| {
        let service = service.env("PICKET_METRICS_LISTEN", &format!("{}:{METRICS_PORT}", host.ip()));
        service.env("PICKET_LOG", "info,picket_coordinator=trace,picket_fence_drivers=trace")
    });
    let site = Site::start(lab, SitePlan { coordinator, ..SitePlan::new([&c1], [&n1, &n2]) })?;
    let spec = |one: &[&Bmc], two: &Bmc| {
        let levels: Vec<_> = one.iter().copied().map(level).collect();
        json!({"defaults": {"watchdog": "off"}, "nodes": {"n1": {"fence": levels}, "n2": {"fence": [level(two)]}}})
    };

    part(lab, "swapped addresses", || {
        site.wait_for_admission()?;
        apply(&site, &spec(&[&other], &first))?;
        for name in ["n1", "n2"] {
            let blocked = |node: &Value| node["devices"][0]["health"] == "mismatch" && node["proofs"] == json!([]);
            site.wait_for_node(name, "its device to be blocked", blocked)?;
        }
        site.wait_for_findings(&["problem deviceMismatch n1", "problem deviceMismatch n2", "problem unprotected n1"])?;
        let metrics = scrape(&c1, METRICS_PORT)?;
        ensure!(metrics.contains(r#"picket_device_fault{node="n1",level="1",fault="mismatch"} 1"#), "{metrics}");
        let (victim, spared) = (Victim::new(&site, &n1)?, Spared::new([&n1, &n2]));
        site.refuses(&["fence", "n1", "--force", "--yes", "--timeout", "4s"], "is not fenced")?;
        spared.check()?;
        victim.check_state("condemned")?;
        apply(&site, &spec(&[&first, &spare], &other))?;
        victim.wait_for_proof("power", &[Cause::Bmc])?;
        settle(&site)
    })?;

    part(lab, "levels are tried in order", || {
        let calls = |bmc: &Bmc, victim: &Victim| bmc.off_calls().into_iter().find(|at| *at >= victim.since);
        let victim = Victim::new(&site, &n1)?;
        site.admin(&["fence", "n1", "--yes"])?;
        ensure!(victim.stop().is_some(), "`fence` returned before the machine stopped");
        settle(&site)?;
        ensure!(calls(&spare, &victim).is_none(), "the second level was used, although the first works");

        let victim = Victim::new(&site, &n1)?;
        first.set_mode(BmcMode::StaysOn)?;
        n1.hang()?;
        victim.wait_for_proof("power", &[Cause::Bmc])?;
        let order = calls(&first, &victim).zip(calls(&spare, &victim));
        ensure!(order.is_some_and(|(first, second)| first < second), "the levels were told off at {order:?}");
        first.set_mode(BmcMode::Working)?;
        settle(&site)?;
        lab.journal().check_unharmed([&c1, &n2])
    })?;

    part(lab, "`all` is no proof until every device reads off", || {
        let mut both = spec(&[], &other);
        both["nodes"]["n1"]["fence"] = json!([{"all": [first.level(), spare.level()], "timeout": "3s"}]);
        apply(&site, &both)?;
        site.wait_for_node("n1", "both to be seen on", |node| node["proofs"] == json!(["power"]))?;
        let victim = Victim::new(&site, &n1)?;
        spare.set_mode(BmcMode::Dead)?;
        n1.power_cut()?;
        let stuck = |node: &Value| node["state"] == "condemned" && node["stuck"] == true;
        site.wait_for_node("n1", "its fence to be stuck", stuck)?;
        spare.set_mode(BmcMode::Working)?;
        victim.wait_for_proof("power", &[Cause::PowerCut])?;
        n1.power_on()?;
        settle(&site)
    })?;

    part(lab, "a BMC lies", || {
        let victim = Victim::new(&site, &n2)?;
        other.set_mode(BmcMode::Lies)?;
        site.admin(&["fence", "n2", "--yes", "--no-wait"])?;
        victim.wait_for("alarm")?;
        let node = site.node("n2")?;
        ensure!(n2.is_up() && node["devices"][0]["distrusted"] == true, "it is {node}");
        victim.check_state("condemned")?;
        site.wait_for_findings(&["problem deviceDistrusted n2", "problem waiting n2"])?;
        site.refuses(&["confirm", "n2", "--yes"], "still sending heartbeats")?;
        other.set_mode(BmcMode::Working)?;
        n2.power_cut()?;
        site.admin(&["confirm", "n2", "--yes"])?;
        n2.power_on()?;
        victim.wait_for_return()?;
        site.wait_for_findings(&["problem deviceDistrusted n2"])?;
        site.admin(&["trust", "n2", "--yes"])?;
        site.wait_for_node("n2", "its device to count again", |node| node["proofs"] == json!(["power"])).map(drop)
    })?;

    part(lab, "a password is wrong, and neither it nor the right one shows anywhere", || {
        let (right, wrong) = (fs::read_to_string(format!("{SECRETS}/bmc"))?, "canary-7f3a9c51");
        fs::write(format!("{SECRETS}/bmc"), wrong)?;
        let victim = Victim::new(&site, &n2)?;
        apply(&site, &spec(&[&first], &other))?;
        site.wait_for_findings(&["problem deviceUnreachable n2"])?;
        site.admin(&["fence", "n2", "--yes", "--no-wait"])?;
        site.wait_for_node("n2", "its fence to be stuck", |node| node["stuck"] == true)?;
        keep_outputs()?;
        fs::write(format!("{SECRETS}/bmc"), &right)?;
        victim.wait_for_proof("power", &[Cause::Bmc])?;
        site.admin(&["snapshot", "save", &format!("{LOGS}/snapshot")])?;
        for secret in [right.as_str(), wrong] {
            check_absent(Path::new(LOGS), secret)?;
            check_absent(Path::new(&site.data_dir(&c1)?), secret)?;
        }
        ensure!(check_absent(Path::new(SECRETS), &right).is_err(), "the search cannot find a secret");
        Ok(())
    })
}

/// Puts all that the commands print among the logs.
fn keep_outputs() -> Result<()> {
    let spec = format!("{LOGS}/spec.yaml");
    let commands: [&[&str]; 7] = [
        &["status"],
        &["events"],
        &["doctor"],
        &["explain", "n2"],
        &["apply", "--dry-run", "-f", &spec],
        &["check", "-f", &spec],
        &["device", "status", "n2", "-f", &spec, "--secrets-dir", SECRETS],
    ];
    for (args, format) in commands.iter().flat_map(|args| [(args, "text"), (args, "json")]) {
        let mut command = Command::new(format!("{BIN}/picket"));
        let output = command.args(*args).args(["-o", format]).env("PICKET_BUNDLE", Site::bundle("admin")).output()?;
        ensure!(output.status.code() != Some(2), "{args:?} is no command: {output:?}");
        fs::write(format!("{LOGS}/output-{}.{format}", args[0]), [output.stdout, output.stderr].concat())?;
    }
    Ok(())
}

/// Searches every file for `secret`: plain, in hex, in base64, and as Rust prints bytes.
fn check_absent(path: &Path, secret: &str) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| check_absent(&entry?.path(), secret));
    }
    let (bytes, hex) = (secret.as_bytes(), secret.bytes().map(|byte| format!("{byte:02x}")).collect::<String>());
    // What precedes a secret shifts its base64, so each of the three alignments is looked for.
    let base64 = (0..3).map(|skip| STANDARD_NO_PAD.encode(&bytes[skip..][..(bytes.len() - skip) / 3 * 3]));
    let list = format!("{bytes:?}").trim_matches(['[', ']']).to_owned();
    let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
    for form in [secret.into(), hex.to_uppercase(), hex, list].into_iter().chain(base64) {
        ensure!(!text.contains(&form), "{} holds the password, as {form}", path.display());
    }
    Ok(())
}

//! The resource `PicketSpec`, beside `picket apply`.

use super::desk::Desk;
use crate::prelude::*;

/// It leaves the spec as it found it.
pub fn check(desk: &Desk, bmc: &Bmc) -> Result<()> {
    let patch =
        |spec: Value| desk.sh(&format!("kubectl patch picketspec picket --type merge -p '{}'", json!({"spec": spec})));
    let max_per_hour = || {
        let diff = desk.sh(r#"echo '{cluster: picket, guards: {maxPerHour: 1}}' | picket apply --dry-run -f -"#)?;
        let stored = diff.lines().find_map(|line| line.strip_prefix("-  maxPerHour: ")?.parse::<u32>().ok());
        stored.with_context(|| format!("the difference is {diff}"))
    };
    bmc.host().lab().note("a faulty resource says where, and changes nothing");
    patch(json!({"guards": {"maxPerHour": 4}, "timing": {"silence": "1ms"}}))?;
    let status = desk.wait_for_spec("Invalid")?;
    let printed = desk.sh("kubectl get picketspec picket -o yaml | sed '1,/^spec:/d'")?;
    let line = printed.lines().nth(status["line"].as_u64().context("no line")? as usize - 1).unwrap_or_default();
    ensure!(status["key"] == "timing.silence" && line.contains("silence: 1ms"), "{status} points to {line:?}");
    ensure!(status["inForce"] == false && max_per_hour()? == 3, "a part of the faulty spec is in force");

    bmc.host().lab().note("it waits for a Secret that it names, and takes only one that is offered");
    let mut level = bmc.level();
    let file = std::mem::replace(&mut level["ipmi"]["passwordFile"], "rack-1/password".into());
    desk.sh(&format!("kubectl -n kube-system create secret generic rack-1 --from-file=password=secrets/{file}"))?;
    patch(json!({"timing": null, "nodes": {bmc.host().name(): {"fence": [level]}}}))?;
    let status = desk.wait_for_spec("Refused")?;
    ensure!(status.to_string().contains("rack-1/password"), "{status} does not name the Secret");
    desk.sh("kubectl -n kube-system label secret rack-1 picket.dev/device=")?;
    desk.wait_for_spec("InForce")?;
    ensure!(max_per_hour()? == 4, "the resource is not in force");

    bmc.host().lab().note("neither the resource nor `picket apply` undoes the other unasked");
    let by_hand =
        |most| desk.sh(&format!("echo '{{cluster: picket, guards: {{maxPerHour: {most}}}}}' | picket apply -f - 2>&1"));
    ensure!(by_hand(5)?.contains("overrides the PicketSpec"), "`picket apply` did not warn");
    desk.wait_for_spec("Overridden")?;
    patch(json!({"guards": {"maxPerHour": 6}, "nodes": null}))?;
    desk.wait_for_spec("Overridden")?;
    ensure!(max_per_hour()? == 5, "an edit of the resource undid `picket apply`");
    patch(json!({"guards": {"maxPerHour": 5}}))?;
    desk.wait_for_spec("InForce")?;

    ensure!(by_hand(7)?.contains("overrides the PicketSpec"), "the resource did not take over a spec like its own");
    patch(json!({"guards": null}))?;
    let status = desk.wait_for_spec("Overridden")?;
    let message = status["conditions"][0]["message"].as_str().unwrap_or_default();
    desk.follow(message.rsplit('`').nth(1).context("the message names no command")?)?;
    desk.wait_for_spec("InForce")?;
    ensure!(max_per_hour()? == 3, "the resource did not replace the other spec");
    Ok(())
}

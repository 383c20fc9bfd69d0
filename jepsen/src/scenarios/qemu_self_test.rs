//! The last part of `qemu-watchdog`: `picket-agent self-test`, held against QEMU's own account of the reset.

use crate::{
    prelude::*,
    qemu::{Drive, Guest, ITCO, Machine, Tree},
};

const SELF_TEST: &str = "picket-agent self-test --state-dir /disk -o json";
/// An iTCO counts this twice, in ticks of 0.6 s, and so leaves a busy machine two seconds to spare.
const TIMEOUT: u64 = 10;
const TRUE_SECONDS: f64 = 19.2;

pub fn run(lab: &Lab, guest: &mut Guest, initramfs: &str) -> Result<()> {
    let disk = Some(Drive::Data(Tree::empty("state")?.into_ext4("64M")?));
    let machine = Machine { initramfs: initramfs.into(), board: ITCO, disk, ..Machine::default() };
    guest.power_on(&machine)?;
    let refusal = guest.sh(&format!("! {SELF_TEST}"))?;
    ensure!(refusal.contains("--yes"), "with nobody to ask, the self-test must refuse: {refusal}");

    let began = now();
    guest.last_words(&format!("{SELF_TEST} --yes --timeout {TIMEOUT}s >/dev/console 2>&1"))?;
    let (stopped, cause, _) = guest.wait_for_stop()?;
    ensure!(cause == Cause::Watchdog, "something other than the watchdog ended the self-test");

    // This boot's watchdog resets nothing, as when firmware has disabled it.
    guest.power_on(&Machine { qemu: "-action watchdog=none", ..machine })?;
    let result: Value = serde_json::from_str(&guest.sh(&format!("{SELF_TEST} --result"))?)?;
    let (measured, took) = (result["reset"]["atLeast"].as_f64().context("no time")?, stopped - began);
    ensure!(result["verdict"] == "passed", "a sound watchdog failed its self-test: {result}");
    ensure!(measured <= took && (measured - TRUE_SECONDS).abs() < 2.0, "the reset came within {took:.2} s: {result}");
    lab.note(format!("self-test: {result}; QEMU saw the reset {took:.2} s after the command was sent"));

    let said = guest.sh(&format!("! {SELF_TEST} --yes --timeout 3s"))?;
    ensure!(said.contains(r#""verdict":"noReset""#), "a dead watchdog must fail its self-test: {said}");
    ensure!(guest.sh("cat /sys/class/watchdog/watchdog0/state")? == "inactive", "the self-test left the timer running");
    guest.power_cut()
}

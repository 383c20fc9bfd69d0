//! The traps of fence agents, and levels with two devices.

use std::{path::Path, time::Duration};

use picket_core::power::{Power, Switch};
use picket_spec::Level;
use serde_json::{Value, json};

use crate::rig::{Rig, assert_fails, isolated, level, until};

/// Writes `fence_test`, which keeps its input in the file `input` and then runs `body` with `$action` and `$plug`.
pub fn script(rig: &Rig, body: &str) {
    let parameters = "<parameter name='plug'/><parameter name='password'/>\
        <parameter name='insecure'><content type='boolean'/></parameter>\
        <parameter name='secure'><content type='boolean' default='1'/></parameter>";
    let head = format!(
        r#"#!/bin/sh
        cd "$HOME" && input=$(cat) && echo "$input" >input
        action=$(echo "$input" | sed -n s/^action=//p) plug=$(echo "$input" | sed -n s/^plug=//p)
        [ "$action" != metadata ] || exec echo "<a>{parameters}<action name='off'/><action name='status'/></a>""#
    );
    rig.write("fence_test", &format!("{head}\n{body}\n"));
}

pub fn agent(name: &str, options: Value) -> Level {
    level(json!({"agent": {"name": name, "options": options}}))
}

#[test]
fn real_agents_are_checked_against_their_metadata() {
    let agents = ["fence_ipmilan", "fence_scsi", "fence_brocade", "fence_kdump", "fence_sbd", "fence_apc_snmp"];
    isolated(&agents, &[], async |rig| {
        agents.iter().for_each(|agent| rig.install(agent));
        for (name, options, cause) in [
            ("fence_absent", json!({}), "no program fence_absent"),
            ("fence_kdump", json!({}), "no status action"),
            ("fence_scsi", json!({}), "fabric"),
            ("fence_brocade", json!({}), "fabric"),
            ("fence_sbd", json!({}), "cannot prove"),
            ("fence_ipmilan", json!({"colour": "red"}), "no option colour"),
            ("fence_ipmilan", json!({"privlvl": "king"}), "one of callback"),
            ("fence_ipmilan", json!({"ipport": "x"}), "whole number"),
            ("fence_ipmilan", json!({"lanplus": "maybe"}), "true or false"),
            ("fence_ipmilan", json!({"ip": "a", "ipaddr": "b"}), "two names"),
            ("fence_ipmilan", json!({"ip": "a b"}), "no spaces"),
            ("fence_apc_snmp", json!({"ip": "a"}), "needs the option plug"),
        ] {
            let error = rig.drivers.validate(&agent(name, options)).await.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        let pdu = |file: &str| {
            let options = json!({"ipaddr": "a", "port": "3"});
            level(
                json!({"agent": {"name": "fence_apc_snmp", "options": options, "secretOptions": {"community": file}}}),
            )
        };
        rig.drivers.validate(&pdu("password")).await.unwrap();
        rig.drivers.validate(&pdu("{node}")).await.unwrap();
        assert!(rig.drivers.validate(&pdu("absent")).await.unwrap_err().contains("cannot read the secret absent"));
    });
}

#[test]
fn the_agent_gets_exactly_what_was_meant() {
    isolated(&[], &[], async |rig| {
        script(&rig, "echo 'Status: ON'");
        let level = level(json!({"agent": {
            "name": "fence_test",
            "options": {"insecure": "false", "secure": "no", "plug": "010"},
            "secretOptions": {"password": "password"},
        }}));
        rig.write("password", "ends in a space \r\n");
        assert_eq!(rig.power(&level).await, Power::On);
        assert_eq!(rig.text("input"), "action=status\nplug=010\nsecure=0\npassword=\"ends in a space \"");
        rig.write("password", "x\naction=off\n");
        assert_fails(rig.read(&level).await, "line break", false);
    });
}

#[test]
fn off_takes_both_the_exit_code_and_the_words() {
    isolated(&[], &[], async |rig| {
        for body in
            ["exit 2", "exit 0", "echo 'Status: OFF'", "echo 'Status: ON'; exit 2", "echo 'Status: OFF'; kill $$"]
        {
            script(&rig, body);
            assert_fails(rig.check(&agent("fence_test", json!({}))).await, "status failed", false);
        }
    });
}

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(Path::new("/proc").join(pid).join("stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_hung_agent_is_ended_with_its_children() {
    isolated(&["setsid"], &[], async |rig| {
        script(&rig, "sleep 200 & child=$!; setsid sleep 200 & sleep 0.2; echo $$ $child $! >pids; wait");
        let level = agent("fence_test", json!({}));
        tokio::select! {
            result = rig.read(&level) => panic!("{result:?}"),
            () = until("it hangs", async || !rig.text("pids").is_empty()) => {}
        }
        until("all three are gone", async || !rig.text("pids").split(' ').any(is_running)).await;
    });
}

#[test]
fn an_agent_ends_at_the_deadline_though_the_coordinator_is_frozen() {
    const TIME: Duration = Duration::from_secs(5);
    isolated(&[], &[], async |rig| {
        script(&rig, r#"[ "$action" = off ] || exec echo "Status: ON"; sleep 200 & echo $$ $! >pids; wait"#);
        let level = agent("fence_test", json!({}));
        let mut call = Box::pin(rig.switch_within(&level, Switch::Off, TIME));
        tokio::select! {
            result = &mut call => panic!("{result:?}"),
            () = until("it hangs", async || !rig.text("pids").is_empty()) => {}
        }
        // The call is not polled meanwhile, so it cannot be what ends them.
        until("both are gone", async || !rig.text("pids").split(' ').any(is_running)).await;
        assert_fails(call.await, "deadline", true);
    });
}

#[test]
fn two_supplies_must_be_off_together() {
    isolated(&[], &[], async |rig| {
        let outlets = ["a", "b"].map(|plug| json!({"agent": {"name": "fence_test", "options": {"plug": plug}}}));
        let level = level(json!({"all": outlets}));
        let status =
            r#"status) read -r state <"$plug" || exit 1; echo "Status: $state"; [ "$state" = ON ] || exit 2;;"#;
        let set = |a, b| [("a", a), ("b", b)].map(|(plug, state)| rig.write(plug, &format!("{state}\n")));

        script(&rig, &format!(r#"case $action in {status} off) echo OFF >"$plug";; on) echo ON >"$plug";; esac"#));
        set("ON", "ON");
        rig.cycle(&level, async || [rig.text("a"), rig.text("b")] != ["OFF", "OFF"]).await;
        set("OFF", "ON");
        assert_eq!(rig.power(&level).await, Power::Other("off + on".into()));

        // With one outlet out of reach, cutting the other proves nothing and only costs the machine its spare supply.
        std::fs::remove_file(rig.dir.join("a")).unwrap();
        assert_fails(rig.switch(&level, Switch::Off).await, "plug=a", false);
        assert_eq!(rig.text("b"), "ON");

        // Each outlet has been read off by the second command, but never both at once.
        script(
            &rig,
            &format!(
                r#"case $action in {status} off) echo ON | tee a b; echo OFF >"$plug"; echo "$plug" >>offs;; esac"#
            ),
        );
        set("OFF", "ON");
        tokio::select! {
            result = rig.switch(&level, Switch::Off) => panic!("{result:?}"),
            () = until("both had their command", async || rig.text("offs") == "b\na") => {}
        }
    });
}

#[test]
fn an_agent_that_cannot_run_here_is_refused_when_applied() {
    isolated(&[], &[], async |rig| {
        let describing = |parameters: &str| {
            format!("#!/bin/sh\necho \"<a>{parameters}<action name='off'/><action name='status'/></a>\"\n")
        };
        let helper =
            |name: &str| format!("<parameter name='{name}_path'><content default='/absent/{name}'/></parameter>");
        let over_ssh = format!("<parameter name='ssh'><content type='boolean'/></parameter>{}", helper("ssh"));
        for (text, options, cause) in [
            ("#!/absent/python3 -tt\n".to_owned(), json!({}), Some("its interpreter /absent/python3")),
            ("#!/usr/bin/env python0\n".to_owned(), json!({}), Some("its interpreter python0")),
            ("#!/bin/sh\r\n".to_owned(), json!({}), Some("CRLF")),
            ("#!/usr/bin/env python3\nimport absent\n".to_owned(), json!({}), Some("No module named 'absent'")),
            (describing(&helper("ipmitool")), json!({}), Some("it runs /absent/ipmitool")),
            (describing(&over_ssh), json!({"ssh": ""}), Some("it runs /absent/ssh")),
            (describing(&(over_ssh + &helper("sudo") + &helper("api"))), json!({}), None),
        ] {
            rig.write("fence_test", &text);
            match (rig.drivers.validate(&agent("fence_test", options)).await, cause) {
                (Err(error), Some(cause)) => assert!(error.contains(cause), "{error}"),
                (outcome, cause) => assert!(outcome.is_ok() && cause.is_none(), "{text}: {outcome:?}"),
            }
        }
    });
}

//! Specs as operators write them, rightly and wrongly.

use proptest::prelude::*;

use super::*;

const FULL: &str = r#"cluster: edge-7
timing: {heartbeat: 50ms, silence: 500ms, watchdog: 1s}
guards: {maxUnhealthy: 40%, maxPerHour: 2, maxConcurrent: 4}
defaults:
  watchdog: off
  release: deleteNode
  checks: {kubelet: true, disk: "/data/{node}", interval: 1s}
  fence:
    - ipmi: {address: "{node}-bmc", username: admin, passwordFile: bmc}
nodes:
  w1:
    zone: 1
    release: none
    checks: {kubelet: false, runtime: "unix:///run/crio/crio.sock"}
  w2:
    fence: []
  w3:
  cloud-1:
    afterFence: replace
    fence:
      - aws:
      - all:
          - agent: {name: fence_apc_snmp, options: {ip: pdu-a, plug: 03}, secretOptions: {community: pdu}}
          - agent: {name: fence_apc_snmp, options: {ip: pdu-b, plug: 03}, secretOptions: {community: pdu}}
"#;

fn parse(text: &str) -> Spec {
    Spec::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn node(spec: &Spec, name: &str) -> NodeSpec {
    spec.node(&name.parse().unwrap(), None)
}

#[test]
fn a_node_overrides_the_defaults_key_by_key() {
    let spec = parse(FULL);
    let w1 = node(&spec, "w1");
    assert_eq!((w1.zone.as_deref(), w1.watchdog, w1.release), (Some("1"), WatchdogChoice::Off, ReleaseMode::None));
    let checks = Checks {
        runtime: Some("/run/crio/crio.sock".into()),
        disk: Some("/data/w1".into()),
        interval: Duration::from_secs(1),
        ..Checks::default()
    };
    assert_eq!(w1.checks, checks);
    assert_eq!((w1.fence[0].id().as_stored(), w1.lease().as_secs()), ("ipmi w1-bmc:623", 600));
    assert_eq!((node(&spec, "w2").fence.len(), node(&spec, "w2").lease().as_secs()), (0, 60));

    let unlisted = node(&spec, "new");
    assert_eq!(unlisted.fence[0].id().as_stored(), "ipmi new-bmc:623");
    assert_eq!(unlisted.checks.kubelet.as_deref(), Some("http://127.0.0.1:10248/healthz"));

    assert_eq!(node(&spec, "cloud-1").fence.len(), 1);
    let cloud = spec.node(&"cloud-1".parse().unwrap(), Some("aws:///eu-west-1a/i-0abc"));
    assert_eq!(cloud.fence[0].id().as_stored(), "aws eu-west-1/i-0abc");
}

#[test]
fn lease_and_strict_may_be_set_at_the_top() {
    let spec = parse("cluster: c\nstrict: true\ntiming: {lease: 9s}\nnodes: {a: {strict: false, lease: 2s}}");
    assert_eq!((node(&spec, "b").strict, node(&spec, "b").lease().as_secs()), (true, 9));
    assert_eq!((node(&spec, "a").strict, node(&spec, "a").lease().as_secs()), (false, 2));
}

#[test]
fn the_stored_and_resolved_forms_read_back() {
    let spec = parse(FULL);
    let stored = serde_json::to_string(&spec).unwrap();
    assert_eq!(serde_json::from_str::<Spec>(&stored).unwrap(), spec);
    assert_eq!(parse(&stored), spec);
    assert_eq!(parse(&spec.resolved_yaml()).resolved_yaml(), spec.resolved_yaml());
    assert_eq!(node(&parse(&spec.resolved_yaml()), "cloud-1").fence, node(&spec, "cloud-1").fence);
    assert_eq!(serde_json::from_value::<Spec>(serde_json::json!(Spec::default())).unwrap(), Spec::default());
}

#[test]
fn the_stored_form_does_not_change() {
    let stored = concat!(
        r#"{"version":1,"cluster":"c","observeOnly":false,"timing":{"heartbeat":"500ms","#,
        r#""watchdog":"3s","unhealthyAfter":"5m","gateTimeout":"5m","startGrace":"20m","stopGrace":"20m"},"#,
        r#""guards":{"maxUnhealthy":"50%","maxPerHour":3,"maxConcurrent":8},"defaults":{"watchdog":"auto","#,
        r#""afterFence":"reboot","release":"taint","strict":true,"checks":{"kubelet":false,"runtime":false,"#,
        r#""disk":false,"command":false,"nodeReady":true,"interval":"5s","timeout":"5s"},"fence":[]},"#,
        r#""nodes":{"a":{"lease":"7s"}}}"#
    );
    assert_eq!(serde_json::to_string(&parse("cluster: c\nnodes: {a: {lease: 7s}}")).unwrap(), stored);
}

#[test]
fn ordinary_spellings_read_like_the_clean_file() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    for bytes in [
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        windows.into_bytes(),
        FULL.trim_end().into(),
        format!("{FULL}---\n").into(),
        format!("# A comment\n---\n{FULL}...\n").into(),
        FULL.replace("off", "'off'").replace("-bmc", "-bmc:623").replace("500ms", "0.5s").into(),
    ] {
        assert_eq!(Spec::parse(&bytes).unwrap(), parse(FULL));
    }
    assert_eq!(parse("cluster: c\ntiming:\nguards: {}\ndefaults:\n  checks:\n  fence:\nnodes:\n"), parse("cluster: c"));
    let merged = parse("cluster: c\nnodes:\n  a: &rack {zone: r}\n  b: {<<: *rack, lease: 9s}");
    assert_eq!(node(&merged, "b").zone.as_deref(), Some("r"));
}

#[test]
fn a_wrong_spec_is_refused_with_its_line_and_key() {
    let bmc = "{ipmi: {address: bmc, username: a, passwordFile: p}}";
    let shared =
        format!("nodes:\n  a: {{fence: [{bmc}]}}\n  b:\n    fence:\n      - {}", bmc.replace("bmc", "'BMC:623'"));
    let mut wrong = Vec::new();
    for (text, line, key, cause) in [
        ("timming: {}", 2, "timming", "unknown key"),
        ("version: 2", 2, "version", "upgrade"),
        ("nodes:\n  a:\n    zone: x\n    leese: 5s", 5, "nodes.a.leese", "unknown key"),
        ("nodes:\n  a: {}\n  b: {}\n  a: {}", 5, "nodes.a", "repeated"),
        ("nodes:\n  1: {}\n  '1': {}", 4, "nodes.1", "repeated"),
        ("nodes:\n  Worker_1: {}", 3, "nodes.Worker_1", "not a valid name"),
        ("nodes:\n  - a", 3, "nodes", "expected keys"),
        ("timing:\n  heartbeat: 1s\n  silence: 5", 4, "timing.silence", "needs a unit"),
        ("timing: {heartbeat: 1s, silence: 2s}", 2, "timing.silence", "3 heartbeats"),
        ("timing:\n  heartbeat: 2s", 3, "timing.heartbeat", "silence (5s)"),
        ("timing:\n  silence: 2m\n  heartbeat: 30s", 4, "timing.heartbeat", "lease (1m)"),
        ("timing:\n  heartbeat: 0s", 3, "timing.heartbeat", "too short"),
        ("timing:\n  lease: 1s", 3, "timing.lease", "3 heartbeats"),
        ("timing:\n  watchdog: 500ms", 3, "timing.watchdog", "least is 1s"),
        ("timing:\n  watchdog: 1.5s", 3, "timing.watchdog", "whole seconds"),
        ("timing: {lease: 9s}\ndefaults: {lease: 8s}", 2, "timing.lease", "contradicts"),
        ("nodes:\n  a.b:\n    lease: 1s", 4, "nodes.a.b.lease", "3 heartbeats"),
        ("guards:\n  maxUnhealthy: 101%", 3, "guards.maxUnhealthy", "100%"),
        ("guards:\n  maxUnhealthy: 0.5", 3, "guards.maxUnhealthy", "percentage"),
        ("guards:\n  maxConcurrent: 0", 3, "guards.maxConcurrent", "1 or more"),
        ("guards:\n  maxPerHour: -1", 3, "guards.maxPerHour", "whole number"),
        ("defaults:\n  watchdog: on", 3, "defaults.watchdog", "auto, lease, hang, off"),
        ("defaults:\n  afterFence: replace", 3, "defaults.afterFence", "aws, azure, gce or hetzner"),
        ("defaults:\n  afterFence: replace\nnodes:\n  a:", 3, "defaults.afterFence", "a has none"),
        ("defaults:\n  checks: {command: ../sh}", 3, "defaults.checks.command", "--checks-dir"),
        ("defaults:\n  checks: {command: rm -r x}", 3, "defaults.checks.command", "no arguments"),
        ("defaults:\n  checks: {disk: true}", 3, "defaults.checks.disk", "absolute path"),
        ("defaults:\n  checks: {kubelet: true, interval: 6m}", 3, "defaults.checks.interval", "one failed check"),
        (&format!("defaults:\n  fence:\n    - {bmc}"), 4, "defaults.fence[0]", "every node would share"),
        (&shared, 6, "nodes.b.fence[0]", "a and b share"),
        (&shared.replace(": p}", ": ../p}"), 3, "nodes.a.fence[0].ipmi.passwordFile", "inside --secrets-dir"),
        (&shared.replace(", passwordFile: p", ""), 3, "nodes.a.fence[0].ipmi", "missing key `passwordFile`"),
        (&shared.replace(": p}", ": 'p '}"), 3, "nodes.a.fence[0].ipmi.passwordFile", "plain name"),
        ("defaults:\n  zone:\u{a0}a", 3, "defaults", "no-break space"),
        ("---\ncluster: d", 3, "cluster", "single YAML document"),
    ] {
        let error = Spec::parse(format!("cluster: c\n{text}\n").as_bytes()).expect_err(text);
        if (error.line, &*error.key) != (line, key) || !error.message.contains(cause) {
            wrong.push(format!("{text:?} gave {error}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    for empty in ["", "# nothing\n", "nodes: {}"] {
        assert_eq!(Spec::parse(empty.as_bytes()).unwrap_err().key, "cluster");
    }
    assert_eq!(Spec::parse(b"cluster: c\n# caf\xe9\n").unwrap_err().line, 2);
}

#[test]
fn a_pasted_password_is_not_repeated() {
    let text = "cluster: c\nnodes:\n  a:\n    fence:\n      - ipmi: {address: a, username: u, password: hunter2}";
    let error = Spec::parse(text.as_bytes()).unwrap_err().to_string();
    assert!(error.contains("passwordFile") && !error.contains("hunter2"), "{error}");
}

#[test]
fn size_nesting_and_aliases_are_limited() {
    let refusal = |text: String| Spec::parse(text.as_bytes()).unwrap_err().message;
    assert!(refusal(format!("cluster: c\n#{}", "x".repeat(MAX_BYTES))).contains("2 MiB"));
    let nested = format!("cluster: c\ndefaults: {}{{}}{}", "{<<: ".repeat(100), "}".repeat(100));
    assert!(refusal(nested).contains("too complex"));
    let bomb: String =
        (1..10).map(|n| format!("  n{n}: &n{n} {{<<: [{}]}}\n", format!("*n{}, ", n - 1).repeat(9))).collect();
    assert!(refusal(format!("cluster: c\nnodes:\n  n0: &n0 {{zone: z}}\n{bomb}")).contains("too complex"));
    let nodes = |count| format!("cluster: c\nnodes:\n{}", (0..count).map(|n| format!("  n{n}:\n")).collect::<String>());
    assert_eq!(parse(&nodes(10_000)).listed().count(), 10_000);
    assert!(refusal(nodes(10_001)).contains("10000"));
}

proptest! {
    #[test]
    fn a_damaged_spec_is_refused_or_can_be_stored(edits in prop::collection::vec((0..FULL.len(), 0..128u8), 1..4)) {
        let mut bytes = FULL.as_bytes().to_vec();
        for (at, byte) in edits {
            bytes[at] = byte;
        }
        match Spec::parse(&bytes) {
            Ok(spec) => prop_assert_eq!(serde_json::from_value::<Spec>(serde_json::json!(spec)).unwrap(), spec),
            Err(error) => prop_assert!(error.line >= 1 && !error.message.is_empty()),
        }
    }
}

#[test]
fn a_virtual_machines_silence_follows_a_silence_that_is_given_and_is_stored_only_if_it_differs() {
    for (timing, seconds, is_stored) in
        [("{}", 40, false), ("{silence: 5s}", 5, false), ("{vmSilence: 40s}", 40, false), ("{vmSilence: 9s}", 9, true)]
    {
        let spec = parse(&format!("cluster: c\ntiming: {timing}"));
        let stored = serde_json::to_string(&spec).unwrap();
        assert_eq!((spec.vm_silence().as_secs(), stored.contains("vmSilence")), (seconds, is_stored), "{timing}");
        assert_eq!(serde_json::from_str::<Spec>(&stored).unwrap(), spec);
        assert_eq!(parse(&spec.resolved_yaml()).vm_silence(), spec.vm_silence());
    }
}

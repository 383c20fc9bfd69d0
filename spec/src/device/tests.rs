//! Levels as operators write them.

use super::*;

fn level(yaml: &str) -> Level {
    let level: Level = serde_saphyr::from_str(yaml).unwrap_or_else(|error| panic!("{yaml}: {error}"));
    let stored = serde_json::to_string(&level).unwrap();
    assert_eq!(serde_json::from_str::<Level>(&stored).unwrap(), level, "{stored}");
    level
}

fn resolved(yaml: &str, provider_id: Option<&str>) -> Option<String> {
    level(yaml).resolve(&"w1".parse().unwrap(), provider_id).map(|level| level.id().as_stored().to_owned())
}

#[test]
fn addresses_get_their_port() {
    let cases = [("bmc", "bmc:623"), ("10.0.0.1:99", "10.0.0.1:99"), ("::1", "[::1]:623"), ("[::1]", "[::1]:623")];
    for (given, read) in cases.into_iter().chain([("[0::1]:7", "[::1]:7"), ("{node}-bmc", "w1-bmc:623")]) {
        let yaml = format!("ipmi: {{address: '{given}', username: a, passwordFile: p}}");
        assert_eq!(resolved(&yaml, None).unwrap(), format!("ipmi {read}"));
    }
}

#[test]
fn option_values_stay_as_typed() {
    let yaml = "agent: {name: fence_x, options: {a: 010, b: 1.10, c: true, d: , e-f: '{node}', username: u}}";
    assert_eq!(resolved(yaml, None).unwrap(), "fence_x a=010 b=1.10 c=true d= e_f=w1");
}

#[test]
fn an_outlet_has_one_identity_however_it_is_spelt() {
    for (outlet, index) in [("10", "1.10"), ("010", "1.10"), ("1.10", "1.10"), ("2.1", "2.1")] {
        let yaml = format!("snmp: {{address: pdu, model: raritan, outlet: {outlet}, communityFile: c}}");
        assert_eq!(resolved(yaml.as_str(), None).unwrap(), format!("snmp pdu:161 raritan {index}"));
    }
}

#[test]
fn a_level_takes_its_own_timeout_or_its_slowest_device() {
    let all = "all:\n- agent: {name: fence_a, timeout: 90s}\n- agent: {name: fence_b}\n";
    assert_eq!(level(all).timeout(), Duration::from_secs(90));
    assert_eq!(level(&format!("{all}timeout: 5s")).timeout(), Duration::from_secs(5));
    assert_eq!(level("aws:").timeout(), Duration::from_secs(300));
    assert!(level("aws:").can_replace() && !level(all).can_replace());
}

#[test]
fn instances_come_from_provider_ids() {
    let vsphere = "vsphere: {url: 'https://vc', username: u, passwordFile: p}";
    let azure = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute";
    for (yaml, provider_id, key) in [
        ("aws: {}", "aws:///eu-west-1a/i-0abc", Some("aws eu-west-1/i-0abc")),
        ("aws: {}", "aws:///us-west-2-lax-1a/i-0abc", Some("aws us-west-2/i-0abc")),
        ("aws: {region: eu-west-1}", "aws:////i-0abc", Some("aws eu-west-1/i-0abc")),
        ("aws: {region: eu-west-2}", "aws:///eu-west-1a/i-0abc", None),
        ("aws: {}", "aws:///example.com:1/i-0abc", None),
        ("aws: {}", "gce://p/z/n", None),
        ("gce: {}", "gce://p/z/n", Some("gce p/z/n")),
        ("gce: {}", "gce://p/../n", None),
        ("hetzner: {tokenFile: t}", "hcloud://4711", Some("hetzner 4711")),
        ("hetzner: {tokenFile: t}", "hcloud://bm-4711", None),
        (
            vsphere,
            "vsphere://4210AB00-0000-4000-8000-00000000000F",
            Some("vsphere https://vc 4210ab00-0000-4000-8000-00000000000f"),
        ),
        (vsphere, "vsphere://w1", None),
        ("azure: {}", &format!("{azure}/virtualMachines/vm"), Some("azure s/g/vm")),
        ("azure: {}", &format!("{azure}/virtualMachineScaleSets/set/virtualMachines/3"), Some("azure s/g/set/3")),
        ("azure: {scaleSet: set}", &format!("{azure}/virtualMachines/3"), None),
    ] {
        assert!(level(yaml).needs_provider_id());
        assert_eq!(resolved(yaml, Some(provider_id)).as_deref(), key, "{provider_id}");
        assert_eq!(resolved(yaml, None), None);
    }
    assert_eq!(resolved("gce: {project: p, zone: z, instance: '{node}'}", None).unwrap(), "gce p/z/w1");
}

#[test]
fn wrong_levels_are_refused_with_their_line() {
    for (yaml, cause) in [
        ("ipmi: {address: a, username: a, passwordFile: ../p}", "inside --secrets-dir"),
        ("ipmi: {address: a, username: a, passwordFile: /etc/shadow}", "inside --secrets-dir"),
        ("ipmi: {address: 'a:0', username: a, passwordFile: p}", "not an address"),
        ("ipmi: {address: a, username: a, passwordFile: p, cipherSuite: 0}", "17 or 3"),
        ("ipmi: {address: a, username: a, passwordFile: p, timeout: 5}", "needs a unit"),
        ("ipmi: {address: a, username: a, passwordFile: p, colour: red}", "colour"),
        ("redfish: {url: 'http://bmc', username: a, passwordFile: p}", "in the clear"),
        ("redfish: {url: 'https://a:b@bmc', username: a, passwordFile: p}", "user or password"),
        ("agent: {name: sh}", "not a fence agent"),
        ("agent: {name: fence_x/../sh}", "not a fence agent"),
        (r#"agent: {name: fence_x, options: {plug: "1\naction=off"}}"#, "line break"),
        ("agent: {name: fence_x, options: {missing-as-off: 1}}", "not allowed"),
        ("agent: {name: fence_x, secretOptions: {password_script: p}}", "not allowed"),
        ("agent: {name: fence_x, options: {password: p}}", "secretOptions"),
        ("all: [{agent: {name: fence_x}}, {agent: {name: fence_x}}]", "twice"),
        ("agent: {name: fence_x, options: {a-b: 1, a_b: 2}}", "repeated"),
        ("proxmox: {url: 'https://a', tokenId: 'a@pve!b=secret', tokenFile: t, vm: 1}", "USER@REALM!NAME"),
        ("proxmox: {url: 'https://a', otherUrls: ['http://b'], tokenId: a@pve!b, tokenFile: t, vm: 1}", "in the clear"),
        ("libvirt: {uri: 'qemu+tcp://kvm/system', vm: a}", "forge a proof"),
        ("libvirt: {uri: 'qemu+ssh://-oProxyCommand/system', vm: a}", "not a libvirt URI"),
        ("libvirt: {uri: 'qemu+ssh://kvm/system;reboot', vm: a}", "not a libvirt URI"),
        ("libvirt: {uri: 'qemu+ssh://kvm/system?command=sh', vm: a}", "no parameter"),
        ("libvirt: {uri: 'qemu://kvm/system', vm: a}", "TLS takes"),
        ("libvirt: {uri: 'qemu:///system', vm: a, hosts: [{}]}", "exactly one of ipmi and redfish"),
        (
            "libvirt: {uri: 'qemu:///system', vm: a, hosts: [ipmi: {address: '{node}', username: a, passwordFile: p}]}",
            "no place in hosts",
        ),
        ("snmp: {address: a, model: apc, outlet: 1.2, communityFile: c}", "one number"),
        ("snmp: {address: a, model: apc, outlet: A1, communityFile: c}", "not an outlet"),
        ("snmp: {address: a, model: apc, communityFile: c}", "model and outlet"),
        ("snmp: {address: a, model: apc, outlet: 1, username: u}", "authPasswordFile"),
        ("snmp: {address: a, communityFile: c, custom: {stateOid: 1.3.6, onState: 1, offState: 1}}", "same value"),
        ("all: []", "from 1 to 8"),
        ("{aws: {}, gce: {}}", "exactly one"),
        ("aws: {instanceId: i-1}", "needs a region"),
        ("aws: {timeout: 0s}", "more than 0s"),
    ] {
        let error = serde_saphyr::from_str::<Vec<Level>>(&format!("- aws: {{}}\n- {yaml}\n")).unwrap_err();
        assert!(error.to_string().contains(cause), "{yaml}: {error}");
        assert_eq!(error.location().map(|at| at.line()), Some(2), "{yaml}: {error}");
    }
}

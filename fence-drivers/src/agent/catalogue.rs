//! What "off" means for each ClusterLabs agent, from the source of Debian's fence-agents 4.12.1.
//!
//! An agent is sound if it says off only when its device said so, of a machine that cannot resume. A name that is in no
//! list here is the operator's own program, which they vouch for by putting it in `--agents-dir`. To refuse those too
//! would leave no way to fence a device that nobody else has.

/// What it takes for an agent's "off" to be a proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Sound,
    /// It takes every SNMP answer but "on" for off, even "no such outlet". These two are the only ones to let through.
    SnmpStates {
        on: u8,
        off: u8,
    },
    /// It can say off of a group of outlets that is partly on. An outlet is a number, or a bank's letter and one.
    SingleOutlets {
        banks: &'static str,
    },
    Unsound {
        why: &'static str,
        instead: &'static str,
    },
}

const SOUND: &[&str] = &[
    "alom",
    "apc",
    "bladecenter",
    "cdu",
    "docker",
    "drac",
    "drac5",
    "eaton_snmp",
    "eps",
    "gce",
    "hds_cb",
    "hpblade",
    "ibm_powervs",
    "ibm_vpc",
    "idrac",
    "ilo",
    "ilo2",
    "ilo3",
    "ilo4",
    "ilo5",
    "ilo_moonshot",
    "imm",
    "ipmilan",
    "ipmilanplus",
    "ironic",
    "ldom",
    "lindypdu",
    "netio",
    "openstack",
    "powerman",
    "raritan",
    "redfish",
    "rsa",
    "rsb",
    "xenapi",
];

const BMC: &str = "the ipmi or the redfish driver";
pub const POWER: &str = "a device that cuts the power, or a watchdog's lease";
const OWN: &str = "an agent of your own that says off only of a machine that cannot resume, or `picket confirm`";

/// `None` for a program that is not ClusterLabs', or is newer than this list.
pub fn look_up(agent: &str) -> Option<Finding> {
    let unsound = |why, instead| Finding::Unsound { why, instead };
    Some(match agent.strip_prefix("fence_")? {
        name if SOUND.contains(&name) => Finding::Sound,

        // APC's and Tripp Lite's MIBs swap the two.
        "apc_snmp" => Finding::SnmpStates { on: 1, off: 2 },
        "tripplite_snmp" | "emerson" => Finding::SnmpStates { on: 2, off: 1 },
        "ibmblade" | "ipdu" => Finding::SnmpStates { on: 1, off: 0 },
        "intelmodular" => Finding::SnmpStates { on: 2, off: 0 },
        "raritan_px3" => Finding::SingleOutlets { banks: "" },
        "wti" => Finding::SingleOutlets { banks: "ABCDabcd" },

        "aws" => unsound("it says off of a hibernated instance", "the aws driver"),
        "azure_arm" => unsound("it says off of a hibernated machine", "the azure driver"),
        "aliyun" => unsound("it says off of a stopped instance without asking whether it hibernated", OWN),
        "pve" => unsound("it says off of a hibernated machine", "the proxmox driver"),
        "vbox" => unsound("it says off of a saved machine", OWN),
        "virsh" => {
            unsound("it says off of a saved or suspended machine, and when its virsh is killed", "the libvirt driver")
        }
        "vmware" | "vmware_rest" | "vmware_soap" => unsound("it says off of a suspended machine", "the vsphere driver"),
        "vmware_vcloud" => unsound("it says off of a suspended machine", OWN),
        "skalar" => unsound("it says off of a suspended machine, and of one whose host is out of reach", OWN),
        "lpar" => unsound("it says off of a partition that is suspended, migrating or not available", OWN),
        "ibmz" => unsound("it says off of a partition in any state but one, such as paused or degraded", OWN),
        "amt" => unsound("it says off of a machine that sleeps or hibernates", POWER),

        "kubevirt" => unsound("it says off when the instance's object is gone, though its host may run it still", OWN),
        "zvmip" => unsound("it says off of any guest that this system does not run, even one that has moved", OWN),
        "rhevm" => unsound("it says off when the answer holds no state", OWN),
        "ecloud" => unsound("it says off when the answer's state is empty", OWN),
        "cisco_ucs" => unsound("it says off of a blade that is missing, or in any state but on", BMC),
        "ilo_ssh" | "ilo3_ssh" | "ilo4_ssh" | "ilo5_ssh" | "ilo_mp" => {
            unsound("it says off of any answer but `enabled`, even one that was cut short", BMC)
        }
        "cyberpower_ssh" => {
            unsound("it takes the state of outlet 10 and later ones for that of outlet 1 or 2", "the snmp driver")
        }
        "crosslink" => unsound("it says off whenever a ping fails", POWER),

        "brocade" | "cisco_mds" | "ifmib" | "mpath" | "sanbox2" | "scsi" => {
            unsound("it fences the fabric and not the power", POWER)
        }
        "compute" | "evacuate" => unsound("it reads the state of a Nova service and not the power", POWER),
        "sbd" => unsound("its status tells only that a message was left", POWER),
        "dummy" => unsound("it switches nothing", POWER),
        "ack_manual" => unsound("it switches nothing", "`picket confirm`"),
        "heuristics_ping" | "kdump" | "ovh" | "rcd_serial" => unsound("it has no status action", POWER),
        _ => return None,
    })
}

pub fn refusal(why: &str, instead: &str) -> String {
    format!("{why}, so it cannot prove that a machine is off: use {instead}")
}

/// Why no level may name this ClusterLabs agent, and what to use instead.
pub fn why_agent_is_refused(agent: &str) -> Option<String> {
    match look_up(agent)? {
        Finding::Unsound { why, instead } => Some(refusal(why, instead)),
        _ => None,
    }
}

/// The same, for what it is to switch.
pub fn why_options_are_refused(agent: &str, options: &[(&str, &str)]) -> Option<String> {
    look_up(agent)?.safeguard(options).err()
}

/// Whether it is one of ClusterLabs' agents that this list has.
pub fn is_known_agent(agent: &str) -> bool {
    look_up(agent).is_some()
}

impl Finding {
    /// Refuses what cannot be made sound. Gives the option that makes it so, if it takes one.
    pub fn safeguard(self, options: &[(&str, &str)]) -> Result<Option<(&'static str, String)>, String> {
        match self {
            Self::Sound => Ok(None),
            Self::Unsound { why, instead } => Err(refusal(why, instead)),
            // The agent splits this as a shell would, and fails if the command does. Its verbose log would show the
            // answer too, but that also writes the community to syslog.
            Self::SnmpStates { on, off } => {
                let script = [
                    r#"answer=$(snmpget "$@") || exit;"#,
                    &format!(r#"case ${{answer##* }} in {on}|{off}) echo "$answer";;"#),
                    r#"*) echo "neither on nor off: $answer"; exit 1;; esac"#,
                ]
                .join(" ");
                Ok(Some(("snmpget_path", format!("/bin/sh -c '{script}' snmpget"))))
            }
            Self::SingleOutlets { banks } => {
                let plugs = options.iter().filter(|(name, _)| matches!(*name, "plug" | "port"));
                let mut outlets = plugs.flat_map(|(_, plug)| plug.split(','));
                if outlets.all(|outlet| is_single(outlet, banks)) {
                    return Ok(None);
                }
                Err(refusal("it can say off of a group that is partly on", "each outlet's number as plug, under `all`"))
            }
        }
    }
}

fn is_single(outlet: &str, banks: &str) -> bool {
    outlet.strip_prefix(|letter| banks.contains(letter)).unwrap_or(outlet).parse::<std::num::NonZeroU16>().is_ok()
}

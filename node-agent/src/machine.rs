//! Which machine and which boot this is, as the kernel and the firmware tell it. Only Compute Engine is asked.

mod gce;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use picket_core::{firmware, power::Identity};

use crate::files::attribute;

/// Parts of DMI's vendor or product. Only machines without x86's `hypervisor` flag need them.
const HYPERVISORS: [&str; 11] = [
    "qemu",
    "kvm",
    "vmware",
    "virtualbox",
    "xen",
    "bochs",
    "parallels",
    "openstack",
    "virtual machine",
    "amazon ec2",
    "google compute engine",
];

pub struct Machine {
    pub id: String,
    pub identity: Identity,
}

impl Machine {
    /// `root` is `/` outside tests.
    pub fn identify(root: &Path, given: Option<&str>) -> Result<Self> {
        if let Some(given) = given {
            let (id, uuid) = (plain("--machine-id", given)?, uuid(given.trim()));
            return Ok(Self { id, identity: Identity { uuid, ..Identity::default() } });
        }
        let dmi = |name| attribute(root.join("sys/class/dmi/id").join(name)).filter(|text| text.len() <= 128);
        let identity = Identity {
            uuid: dmi("product_uuid").as_deref().and_then(uuid).filter(|uuid| is_set(uuid)),
            serial: dmi("product_serial").filter(|serial| is_set(serial)),
            instance_id: dmi("board_asset_tag")
                .filter(|tag| tag.strip_prefix("i-").is_some_and(|id| id.len() >= 8 && is_hex(id)))
                .or_else(|| {
                    dmi("product_name")
                        .filter(|name| name == gce::PRODUCT)
                        .and_then(|_| gce::instance_id(gce::METADATA))
                }),
        };
        let installed =
            || attribute(root.join("etc/machine-id")).filter(|id| id.len() == 32 && is_hex(id) && is_set(id));
        let id = identity.uuid.clone().or_else(installed).context(
            "this machine has neither a UUID in its firmware nor an /etc/machine-id: pass --machine-id, with a value \
             that no other machine has",
        )?;
        Ok(Self { id, identity })
    }
}

pub fn boot_id() -> Result<String> {
    Ok(picket_proto::clock::boot_id()?)
}

/// An identifier from the command line.
pub fn plain(flag: &str, text: &str) -> Result<String> {
    let text = text.trim();
    let good = (1..=128).contains(&text.len()) && !text.contains(char::is_control);
    ensure!(good, "{flag} must be one line of 1 to 128 bytes");
    Ok(text.to_owned())
}

pub fn is_virtual(root: &Path) -> bool {
    let read = |path| attribute(root.join(path)).unwrap_or_default().to_lowercase();
    let flagged = |line: &str| line.starts_with("flags") && line.split_whitespace().any(|flag| flag == "hypervisor");
    let model = read("sys/class/dmi/id/sys_vendor") + " " + &read("sys/class/dmi/id/product_name");
    read("proc/cpuinfo").lines().any(flagged)
        || !read("sys/hypervisor/type").is_empty()
        || root.join("proc/device-tree/hypervisor").exists()
        || read("proc/device-tree/compatible").contains("dummy-virt")
        || !model.contains(".metal") && HYPERVISORS.iter().any(|name| model.contains(name))
}

fn uuid(text: &str) -> Option<String> {
    let groups = text.split('-').map(|group| is_hex(group).then_some(group.len()));
    groups.eq([8, 4, 4, 4, 12].map(Some)).then(|| text.to_ascii_lowercase())
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_set(text: &str) -> bool {
    firmware::identifier(text).is_some()
}

#[cfg(test)]
pub mod tests {
    use std::fs;

    use super::*;

    const UUID: &str = "ec2b7a5e-0c1d-4e2f-8a3b-4c5d6e7f8091";
    const INSTALLED: (&str, &str) = ("etc/machine-id", "0f1e2d3c4b5a69788796a5b4c3d2e1f0");

    pub fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        root
    }

    #[test]
    fn the_flag_replaces_the_firmware_which_comes_before_the_installation() {
        let root = tree(&[
            ("sys/class/dmi/id/product_uuid", &UUID.to_uppercase()),
            ("sys/class/dmi/id/product_serial", "CZ1234"),
            ("sys/class/dmi/id/board_asset_tag", "i-0123456789abcdef0"),
            INSTALLED,
        ]);
        let Machine { id, identity } = Machine::identify(root.path(), None).unwrap();
        assert_eq!([Some(&*id), identity.uuid.as_deref()], [Some(UUID); 2]);
        assert_eq!(identity.serial.as_deref(), Some("CZ1234"));
        assert_eq!(identity.instance_id.as_deref(), Some("i-0123456789abcdef0"));

        let given = |id| Machine::identify(root.path(), Some(id));
        assert_eq!(given("box-1").unwrap().identity, Identity::default());
        assert_eq!(given(UUID).unwrap().identity, Identity { uuid: Some(UUID.into()), ..Identity::default() });
        assert!(given(" ").is_err() && given("a\nb").is_err());
    }

    #[test]
    fn placeholders_identify_nothing() {
        for uuid in ["03000200-0400-0500-0006-000700080009", "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF", "Not Settable"] {
            let serial = ("sys/class/dmi/id/product_serial", "To Be Filled By O.E.M.");
            let root = tree(&[("sys/class/dmi/id/product_uuid", uuid), serial, INSTALLED]);
            let machine = Machine::identify(root.path(), None).unwrap();
            assert_eq!((&*machine.id, machine.identity), (INSTALLED.1, Identity::default()));
        }
        assert!(Machine::identify(tree(&[("etc/machine-id", "uninitialized")]).path(), None).is_err());
    }

    #[test]
    fn virtual_machines_are_told_from_metal() {
        let ec2 = |product| [("sys/class/dmi/id/sys_vendor", "Amazon EC2"), ("sys/class/dmi/id/product_name", product)];
        assert!(is_virtual(tree(&[("proc/cpuinfo", "processor : 0\nflags : fpu hypervisor sse")]).path()));
        assert!(is_virtual(tree(&ec2("m7g.large")).path()));
        assert!(!is_virtual(tree(&ec2("m7g.metal")).path()));
        assert!(!is_virtual(tree(&[("proc/cpuinfo", "flags : fpu vmx")]).path()));
    }
}

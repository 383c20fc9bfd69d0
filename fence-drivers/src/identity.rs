//! Whether a device belongs to the machine that an agent runs on.

use picket_core::{
    firmware::identifier,
    power::{Belonging, Identity},
};

/// The strongest kind of identity that both sides report decides. Serials come last, because blades share their
/// chassis's and some BMCs report the board's.
pub fn compare(agent: &Identity, device: &Identity) -> Belonging {
    type Comparison = fn(&str, &str) -> Option<bool>;
    let kinds: [(_, _, _, Comparison); 3] = [
        ("instance", &agent.instance_id, &device.instance_id, same_instance),
        ("UUID", &agent.uuid, &device.uuid, same_uuid),
        ("serial", &agent.serial, &device.serial, |a, b| Some(identifier(a)? == identifier(b)?)),
    ];
    for (kind, ours, theirs, same) in kinds {
        let (Some(ours), Some(theirs)) = (ours, theirs) else { continue };
        match same(ours, theirs) {
            Some(true) => return Belonging::Matches,
            Some(false) => {
                return Belonging::Mismatch(format!("the device reports {kind} {theirs:?}, and the agent {ours:?}"));
            }
            None => {}
        }
    }
    Belonging::Unknown
}

/// EC2's ids start with `i-`, and Google's are numbers.
fn same_instance(a: &str, b: &str) -> Option<bool> {
    let kind = |id: &str| (id.trim().starts_with("i-"), id.trim().bytes().all(|b| b.is_ascii_digit()));
    (kind(a) == kind(b)).then_some(identifier(a)? == identifier(b)?)
}

fn same_uuid(a: &str, b: &str) -> Option<bool> {
    let (a, b) = (byte_orders(a)?, byte_orders(b)?);
    Some(a.iter().any(|order| b.contains(order)))
}

/// RFC 4122 writes every field big-endian, SMBIOS the first three little-endian, and IPMI (section 20.8) reverses all
/// sixteen bytes. BMCs use any of the three.
fn byte_orders(text: &str) -> Option<[[u8; 16]; 3]> {
    let given: [u8; 16] = hex::decode(identifier(text)?).ok()?.try_into().ok()?;
    let (mut smbios, mut ipmi) = (given, given);
    for field in [0..4, 4..6, 6..8] {
        smbios[field].reverse();
    }
    ipmi.reverse();
    let orders = [given, smbios, ipmi];
    orders.iter().all(|order| identifier(&hex::encode(order)).is_some()).then_some(orders)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";

    fn identity(uuid: &str, serial: &str, instance: &str) -> Identity {
        Identity { uuid: Some(uuid.into()), serial: Some(serial.into()), instance_id: Some(instance.into()) }
    }

    #[test]
    fn a_uuid_matches_in_any_byte_order() {
        for theirs in [UUID, "{33221100-5544-7766-8899-AABBCCDDEEFF}", "ffeeddccbbaa99887766554433221100"] {
            assert_eq!(compare(&identity(UUID, "a1", ""), &identity(theirs, "b2", "")), Belonging::Matches);
        }
    }

    #[test]
    fn a_shared_serial_does_not_excuse_another_uuid() {
        let other = identity("00112233-4455-6677-8899-aabbccddeef0", "a1", "");
        assert!(matches!(compare(&identity(UUID, "a1", ""), &other), Belonging::Mismatch(_)));
        assert_eq!(compare(&identity("", "A1 ", ""), &other), Belonging::Matches);
    }

    #[test]
    fn placeholders_neither_match_nor_mismatch() {
        let uuids = ["0".repeat(32), "F".repeat(32), "00020003-0004-0005-0006-000700080009".into()];
        for (uuid, serial) in uuids.iter().zip(["To be filled by O.E.M.", "0123456789", "....."]) {
            let unset = identity(uuid, serial, "");
            assert_eq!(compare(&unset, &unset), Belonging::Unknown);
            assert_eq!(compare(&identity(UUID, "a1", "i-1"), &unset), Belonging::Unknown);
        }
    }

    #[test]
    fn only_like_kinds_are_compared() {
        assert_eq!(compare(&identity("", "i-1", ""), &identity("", "", "i-1")), Belonging::Unknown);
        assert_eq!(compare(&identity("", "", "iid-local"), &identity("", "", "i-1")), Belonging::Unknown);
        assert!(matches!(compare(&identity("", "", "i-2"), &identity("", "", "i-1")), Belonging::Mismatch(_)));
    }
}

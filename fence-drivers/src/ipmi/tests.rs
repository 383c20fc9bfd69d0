//! Known answers for suite 17, and the parsers against any input.

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    CHASSIS_CONTROL, CHASSIS_STATUS,
    packet::{self, Reply},
    rakp::{Handshake, Keys, Suite},
};

const CONSOLE: [u8; 4] = [0xa1, 0xa2, 0xa3, 0xa4];
const BMC: [u8; 4] = [0xb1, 0xb2, 0xb3, 0xb4];

/// From `suite17.py`.
fn known(name: &str) -> Vec<u8> {
    let vectors: serde_json::Value = serde_json::from_str(include_str!("suite17.json")).unwrap();
    hex::decode(vectors[name].as_str().unwrap()).unwrap()
}

fn handshake(password: &[u8]) -> Handshake<'_> {
    let nonce = std::array::from_fn(|at| at as u8);
    Handshake { suite: Suite::Seventeen, console: CONSOLE, bmc: BMC, nonce, privilege: 3, username: b"admin", password }
}

fn keys() -> impl Strategy<Value = Keys> {
    let suite = prop_oneof![Just(Suite::Three), Just(Suite::Seventeen)];
    (suite, vec(any::<u8>(), 20), vec(any::<u8>(), 16)).prop_map(|(suite, integrity, cipher)| Keys {
        suite,
        integrity,
        cipher,
    })
}

#[test]
fn suite_17_gives_the_known_answers() {
    assert_eq!(handshake(b"password").first(), known("first"));
    assert!(handshake(b"passwore").second(&known("second")).is_none());
    let agreed = handshake(b"password").second(&known("second")).unwrap();
    assert_eq!(agreed.third, known("third"));
    assert!(agreed.confirmed_by(&known("fourth")) && !agreed.confirmed_by(&known("third")));

    let (iv, off) = (std::array::from_fn(|at| 48 + at as u8), packet::request(CHASSIS_CONTROL, 5, &[0]));
    assert_eq!(packet::seal(&agreed.keys, BMC, 7, iv, &off).unwrap(), known("powerOff"));
    let status = packet::unseal(&agreed.keys, CONSOLE, &known("statusOff")).unwrap();
    assert_eq!(packet::reply(&status, CHASSIS_STATUS, 6), Some(Reply { completion: 0, data: vec![0x60, 0, 0] }));
    let mut from_an_x9 = status.clone();
    [2, status.len() - 1].into_iter().for_each(|checksum| from_an_x9[checksum] ^= 0xff);
    assert_eq!(packet::reply(&from_an_x9, CHASSIS_STATUS, 6), packet::reply(&status, CHASSIS_STATUS, 6));
    assert_eq!(packet::reply(&status, CHASSIS_STATUS, 7), None);
    assert_eq!(packet::reply(&status, CHASSIS_CONTROL, 6), None);
    assert_eq!(packet::reply(&off, CHASSIS_CONTROL, 5), None);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(623), failure_persistence: None, ..Config::default() })]

    #[test]
    fn junk_is_no_answer(
        keys in keys(),
        format in prop_oneof![Just(0u8), Just(6)],
        kind in prop_oneof![Just(0u8), Just(0x11), Just(0xc0)],
        junk in vec(prop_oneof![Just(0), any::<u8>()], 0..120),
    ) {
        let packet = [&[6, 0, 0xff, 7, format, kind], &junk[..]].concat();
        for cut in 0..=packet.len() {
            let packet = &packet[..cut];
            prop_assert!(packet::unseal(&keys, [0; 4], packet).is_none());
            let payloads = [packet::open_sessionless(packet), packet::open_plain(packet, kind), Some(packet)];
            for payload in payloads.into_iter().flatten() {
                prop_assert!(packet::reply(payload, CHASSIS_STATUS, 1).is_none());
                prop_assert!(Suite::open_response(payload).is_none());
                prop_assert!(handshake(b"password").second(payload).is_none());
            }
        }
    }

    #[test]
    fn a_sealed_packet_opens_only_whole_and_in_its_session(
        keys in keys(),
        iv: [u8; 16],
        message in vec(any::<u8>(), 0..70),
        at: prop::sample::Index,
        flip in 1..=255u8,
    ) {
        let mut packet = packet::seal(&keys, CONSOLE, 1, iv, &message).unwrap();
        prop_assert_eq!(packet::unseal(&keys, CONSOLE, &packet), Some(message));
        prop_assert_eq!(packet::unseal(&keys, BMC, &packet), None);
        let at = at.index(packet.len());
        prop_assert_eq!(packet::unseal(&keys, CONSOLE, &packet[..at]), None);
        packet[at] ^= flip;
        prop_assert_eq!(packet::unseal(&keys, CONSOLE, &packet), None);
    }

    /// A faulty BMC signs whatever it sends, so this gets past the signature to the lengths and the padding.
    #[test]
    fn signed_junk_yields_no_more_than_it_holds(
        keys in keys(),
        length in prop_oneof![0..100u16, (0..6u16).prop_map(|blocks| blocks * 16)],
        junk in vec(any::<u8>(), 0..100),
    ) {
        let signed = [&[6, 0xc0][..], &CONSOLE, &[0; 4], &length.to_le_bytes(), &junk].concat();
        let packet = [&[6, 0, 0xff, 7], &signed[..], &keys.sign(&signed)].concat();
        if let Some(message) = packet::unseal(&keys, CONSOLE, &packet) {
            prop_assert!(message.len() + 16 < usize::from(length) && usize::from(length) <= junk.len());
        }
    }
}

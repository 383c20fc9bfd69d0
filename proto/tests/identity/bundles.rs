//! Bundles on disk, and the CAs that they come from.

use std::{fs, os::unix::fs::PermissionsExt, time::SystemTime};

use picket_proto::{
    bundle::{Bundle, BundleError},
    pki::{Authority, LIFETIME, PkiError},
    tls::{Credentials, Role},
};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::site::Site;

#[test]
fn a_bundle_is_private_and_never_overwritten() {
    let site = Site::new();
    let bundle = site.bundle("edge", Role::Coordinator, "cp");
    let mode = |file| fs::metadata(bundle.dir.join(file)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("."), mode("key.pem")), (0o700, 0o600));
    let key = fs::read(bundle.dir.join("key.pem")).unwrap();
    assert!(matches!(site.ca.create_bundle(&bundle, LIFETIME), Err(PkiError::Bundle(BundleError::Exists(_)))));
    assert_eq!(fs::read(bundle.dir.join("key.pem")).unwrap(), key);
    assert_eq!(Bundle::load(&bundle.dir).unwrap(), bundle);
    assert!(bundle.is_founder());
    assert!(!site.bundle("edge", Role::Agent, "cp").is_founder());
}

#[test]
fn a_bundle_saved_on_windows_reads_the_same() {
    let site = Site::new();
    let bundle = site.bundle("edge", Role::Agent, "w");
    for entry in fs::read_dir(&bundle.dir).unwrap() {
        let path = entry.unwrap().path();
        let text = format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n"));
        fs::write(path, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    }
    assert_eq!(Bundle::load(&bundle.dir).unwrap(), bundle);
    Credentials::load(&bundle).unwrap();
}

#[test]
fn an_edited_manifest_is_refused() {
    let site = Site::new();
    let bundle = site.bundle("edge", Role::Viewer, "v");
    let path = bundle.dir.join("bundle.json");
    let clean = fs::read_to_string(&path).unwrap();
    for (from, to, why) in [
        ("\"version\": 1", "\"version\": 2", "upgrade Picket"),
        ("viewer", "admin", "cert.pem is for viewer v"),
        ("cp.example:1", "cp example", "not an address"),
        ("[::1]:1", "127.0.0.1:1", "listed twice"),
    ] {
        fs::write(&path, clean.replace(from, to)).unwrap();
        let error = Bundle::load(&bundle.dir).and_then(|bundle| Credentials::load(&bundle)).unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[test]
fn certificates_are_valid_on_a_clock_that_is_a_day_behind() {
    let site = Site::new();
    let bundle = site.bundle("edge", Role::Agent, "w");
    let yesterday = x509_parser::time::ASN1Time::now().timestamp() - 24 * 3600;
    for file in ["ca.pem", "cert.pem"] {
        let (_, pem) = x509_parser::pem::parse_x509_pem(&fs::read(bundle.dir.join(file)).unwrap()).unwrap();
        assert!(pem.parse_x509().unwrap().validity().not_before.timestamp() < yesterday);
    }
}

#[test]
fn an_operators_intermediate_ca_issues_until_it_expires() {
    let ca = |subject: &str| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, subject);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = (SystemTime::now() + LIFETIME / 10).into();
        (params, KeyPair::generate().unwrap())
    };
    let ((root, root_key), (mut middle, key)) = (ca("root"), ca("middle"));
    let root_pem = root.self_signed(&root_key).unwrap().pem();
    let sign =
        |params: &CertificateParams| params.signed_by(&key, &Issuer::from_params(&root, &root_key)).unwrap().pem();
    let load = |chain: &str| Authority::from_pem(chain, &key.serialize_pem());

    let middle_pem = sign(&middle);
    let site = Site { ca: load(&format!("{root_pem}{middle_pem}")).unwrap(), ..Site::new() };
    assert_eq!(site.ca.cert_pem(), middle_pem);
    assert!(site.credentials(Role::Agent, "w").expires() <= SystemTime::from(middle.not_after));

    assert!(matches!(load(&root_pem), Err(PkiError::Mismatch)));
    middle.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let identity = site.bundle("edge", Role::Admin, "a").identity();
    assert!(matches!(load(&sign(&middle)).unwrap().issue(&identity, &[], LIFETIME), Err(PkiError::Expired)));
    middle.is_ca = IsCa::ExplicitNoCa;
    assert!(matches!(load(&sign(&middle)), Err(PkiError::NotCa)));
}

//! Who is accepted, as whom, and who is refused.

use std::{fs, sync::Arc};

use picket_proto::{
    pki::LIFETIME,
    tls::{self, Credentials, Peer, Role},
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tonic::Code;

use crate::site::{Server, Site, call, eventually, name};

#[tokio::test]
async fn both_ends_learn_who_the_other_is() {
    let site = Site::new();
    let coordinator = site.credentials(Role::Coordinator, "cp");
    let server = Server::start(coordinator.clone()).await;
    let longest = "n".repeat(253);
    let agent = site.credentials(Role::Agent, &longest);

    let (channel, peer) = tls::connect(&agent, &server.address, Role::Coordinator, &name("cp")).await.unwrap();
    call(&channel).await.unwrap();
    assert_eq!((peer.role, peer.name, peer.expires), (Role::Coordinator, name("cp"), coordinator.expires()));
    let caller = server.callers.lock().unwrap()[0].clone();
    assert_eq!((caller.role, caller.name, caller.expires), (Role::Agent, name(&longest), agent.expires()));
    assert_ne!(caller.serial, peer.serial);
}

#[tokio::test]
async fn a_role_is_refused_what_it_may_not_do() {
    let site = Site::new();
    let witness = Server::start(site.credentials(Role::Agent, "w")).await;
    let channel = tls::channel(&site.credentials(Role::Viewer, "v"), [&witness.address], Role::Agent, &name("w"));
    assert_eq!(call(&channel).await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(Peer::of(&tonic::Request::new(())).unwrap_err().code(), Code::Unauthenticated);
}

#[tokio::test]
async fn a_server_must_have_the_expected_cluster_role_and_name() {
    let site = Site::new();
    let admin = site.credentials(Role::Admin, "admin");
    for (bundle, why) in [
        (site.bundle("edge", Role::Agent, "cp"), "it is agent cp of cluster edge"),
        (site.bundle("edge", Role::Coordinator, "cp2"), "it is coordinator cp2"),
        (site.bundle("other", Role::Coordinator, "cp"), "of cluster other"),
    ] {
        let server = Server::start(Credentials::load(&bundle).unwrap()).await;
        let error = tls::connect(&admin, &server.address, Role::Coordinator, &name("cp")).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
    let server = Server::start(Site::new().credentials(Role::Coordinator, "cp")).await;
    let error = tls::connect(&admin, &server.address, Role::Coordinator, &name("cp")).await.unwrap_err();
    assert!(error.to_string().contains("another CA"), "{error}");
}

/// Whether the server talks to an ordinary TLS client, which verifies it by host name as grpcurl does.
async fn serves(
    site: &Site,
    server: &Server,
    host: &'static str,
    version: &'static rustls::SupportedProtocolVersion,
    bundle: Option<&std::path::Path>,
) -> bool {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(site.ca.cert_pem().as_bytes()).unwrap()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(roots);
    let config = match bundle {
        None => builder.with_no_client_auth(),
        Some(dir) => {
            let chain = vec![CertificateDer::from_pem_file(dir.join("cert.pem")).unwrap()];
            builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(dir.join("key.pem")).unwrap()).unwrap()
        }
    };
    let tcp = TcpStream::connect(&server.address).await.unwrap();
    match tokio_rustls::TlsConnector::from(Arc::new(config)).connect(host.try_into().unwrap(), tcp).await {
        Ok(mut stream) => stream.read_u8().await.is_ok(),
        Err(_) => false,
    }
}

#[tokio::test]
async fn a_client_needs_tls_13_and_a_certificate_of_this_cluster() {
    use rustls::version::{TLS12, TLS13};
    let (site, stranger) = (Site::new(), Site::new());
    let server = Server::start(site.credentials(Role::Coordinator, "cp")).await;
    let own = site.bundle("edge", Role::Admin, "a").dir;
    for host in ["127.0.0.1", "::1", "cp.example"] {
        assert!(serves(&site, &server, host, &TLS13, Some(&own)).await, "{host}");
    }
    assert!(!serves(&site, &server, "::1", &TLS12, Some(&own)).await);
    assert!(!serves(&site, &server, "::1", &TLS13, None).await);
    for foreign in [site.bundle("other", Role::Admin, "a"), stranger.bundle("edge", Role::Admin, "a")] {
        assert!(!serves(&site, &server, "::1", &TLS13, Some(&foreign.dir)).await);
    }
    let plain = tonic::transport::Endpoint::new(format!("http://{}", server.address)).unwrap().connect_lazy();
    assert!(call(&plain).await.is_err());
}

#[tokio::test]
async fn changed_files_are_picked_up_and_broken_ones_are_not() {
    let site = Site::new();
    let bundle = site.bundle("edge", Role::Coordinator, "cp");
    let credentials = Credentials::load(&bundle).unwrap();
    let server = Server::start(credentials.clone()).await;
    let admin = site.credentials(Role::Admin, "admin");
    let seen = async || tls::connect(&admin, &server.address, Role::Coordinator, &name("cp")).await.unwrap().1;
    let write = |file: &str, text: &str| fs::write(bundle.dir.join(file), text).unwrap();
    let old = seen().await;

    let mut other = bundle.identity();
    other.name = name("cp2");
    let other = site.ca.issue(&other, &[], LIFETIME).unwrap();
    let new = site.ca.issue(&bundle.identity(), &[], LIFETIME / 2).unwrap();
    for (cert, key) in [(&new.cert[..100], &new.key), (&new.cert[..], &other.key), (&other.cert[..], &other.key)] {
        write("cert.pem", cert);
        write("key.pem", key);
        assert!(credentials.reload().is_err());
        assert_eq!(seen().await, old);
    }

    write("cert.pem", &new.cert);
    write("key.pem", &new.key);
    eventually(async || seen().await.serial != old.serial).await;
    assert!(credentials.expires() < old.expires);
}

#[tokio::test]
async fn an_expired_certificate_starts_but_is_refused_until_it_is_renewed() {
    let site = Site::new();
    let server = Server::start(site.credentials(Role::Coordinator, "cp")).await;
    let bundle = site.bundle("edge", Role::Agent, "w");
    let install = |lifetime| {
        let issued = site.ca.issue(&bundle.identity(), &[], lifetime).unwrap();
        fs::write(bundle.dir.join("cert.pem"), issued.cert).unwrap();
        fs::write(bundle.dir.join("key.pem"), issued.key).unwrap();
    };
    // Picket's CA issues nothing that has expired, so this one is made by hand.
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    params.subject_alt_names = vec![rcgen::SanType::URI(bundle.identity().uri().try_into().unwrap())];
    let ca_key = rcgen::KeyPair::from_pem(&site.ca.key_pem()).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(&site.ca.cert_pem(), ca_key).unwrap();
    let key = rcgen::KeyPair::from_pem(&fs::read_to_string(bundle.dir.join("key.pem")).unwrap()).unwrap();
    let running = Credentials::load(&bundle).unwrap();
    fs::write(bundle.dir.join("cert.pem"), params.signed_by(&key, &issuer).unwrap().pem()).unwrap();
    assert!(running.reload().unwrap_err().to_string().contains("expired"));

    let agent = Credentials::load(&bundle).unwrap();
    let channel = tls::channel(&agent, [&server.address], Role::Coordinator, &name("cp"));
    let status = call(&channel).await.unwrap_err();
    assert!(status.message().contains("CertificateExpired"), "{status}");
    install(LIFETIME);
    eventually(async || call(&channel).await.is_ok()).await;
}

//! The exchange with a joiner, and renewed certificates.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use picket_proto::{
    bundle::Coordinator,
    join::{self, Credential, Invitation, JoinError},
    pki::LIFETIME,
    renewal,
    tls::{self, Credentials, Renewal, Role, joining::Desk},
    trust,
    v1::{JoinResponse, join_response::Outcome},
};
use tokio::net::TcpListener;

use crate::site::{Server, Site, call, name};

async fn join(site: &Site, address: &str, seconds: u64) -> JoinError {
    let invitation = Invitation {
        cluster: name("edge"),
        authorities: join::authorities(&site.bundle("edge", Role::Viewer, "joiner").dir).unwrap(),
        coordinators: vec![Coordinator { name: name("cp"), addresses: vec![address.into()] }],
    };
    let token = Credential::Token("secret".into());
    invitation.join(token, None, "unused".into(), Duration::from_secs(seconds)).await.err().unwrap()
}

#[tokio::test]
async fn a_token_goes_only_to_a_coordinator_of_the_pinned_ca() {
    let (site, requests) = (Site::new(), Arc::new(Mutex::new(0)));
    let counted = requests.clone();
    let desk: Desk = Arc::new(move |_, _| {
        *counted.lock().unwrap() += 1;
        Box::pin(async { JoinResponse { outcome: Some(Outcome::Refusal("closed".into())), ..Default::default() } })
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let _incoming = tls::incoming_with(listener, site.credentials(Role::Coordinator, "cp"), Some(desk));

    let error = join(&Site::new(), &address, 3).await.to_string();
    assert!(error.contains("another CA") && *requests.lock().unwrap() == 0, "{error}");
    assert!(matches!(join(&site, &address, 60).await, JoinError::Refused(why) if why == "closed"));
}

#[tokio::test]
async fn a_renewal_keeps_its_serial_and_so_its_denial() {
    let site = Site::new();
    let (own, admin) = (site.credentials(Role::Coordinator, "cp"), site.credentials(Role::Admin, "me"));
    let first = own.own();
    assert_eq!(first.lifetime, LIFETIME);
    let renew = |by: &Site, lifetime| {
        let certificate = by.ca.sign_as(Some(&first.serial), own.identity(), &[], lifetime, &first.key).unwrap();
        own.adopt(Renewal { certificate, ..Renewal::default() })
    };
    let longer = LIFETIME + Duration::from_secs(60);
    assert!(renew(&Site::new(), longer).unwrap_err().contains("does not verify"));
    assert_eq!(own.own(), first);
    renew(&site, longer).unwrap();
    assert_eq!((own.own().serial, own.own().lifetime), (first.serial.clone(), longer));
    // Ten years give way to what renews itself, and that only to one that ends later.
    renew(&site, renewal::LIFETIME).unwrap();
    assert!(renew(&site, renewal::LIFETIME / 2).unwrap_err().contains("no longer"));

    let server = Server::start(own).await;
    let dial = async |from: &Credentials| tls::connect(from, &server.address, Role::Coordinator, &name("cp")).await;
    call(&dial(&admin).await.unwrap().0).await.unwrap();
    admin.set_denied(&[first.serial].into());
    assert!(dial(&admin).await.unwrap_err().to_string().contains("was denied"));
}

#[test]
fn a_renewal_that_cannot_be_stored_is_used_but_a_new_ca_is_not() {
    let (site, successor) = (Site::new(), Site::new());
    let bundle = site.bundle("edge", Role::Agent, "w");
    let own = Credentials::load_once(&bundle).unwrap();
    let sign = |by: &Site| by.ca.sign(own.identity(), &[], renewal::LIFETIME, &own.own().key).unwrap();
    // Root writes in spite of any mode.
    std::fs::create_dir(bundle.dir.join(".cert.pem.new")).unwrap();

    assert_eq!(own.adopt(Renewal { certificate: sign(&site), ..Renewal::default() }), Ok(true));
    assert!(!own.reload().unwrap());
    assert_eq!(own.own().lifetime, renewal::LIFETIME);

    // Half written, it still starts, and claims no step that a restart would lose.
    let trusted = trust::revise("", &[successor.ca.certificate().clone()]);
    own.adopt(Renewal { certificate: sign(&successor), trusted, ..Renewal::default() }).unwrap_err();
    assert_eq!((own.revision(), Credentials::load_once(&bundle).unwrap().revision()), (0, 0));
}

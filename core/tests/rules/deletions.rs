//! An instance that its cloud takes back, as it does with Spot instances.

use picket_core::{leader::Sighting, power::Power, state::Guard};

use crate::{log::name, office::Office, site::Site};

#[test]
fn once_its_node_is_deleted_too_no_guard_keeps_it_from_retiring() {
    let spec = "nodes: {a: {fence: [{gce: {project: p, zone: z, instance: a}}]}}";
    for (power, retires) in [(Power::Gone, true), (Power::On, false)] {
        let mut site = Site::new(spec, Office::with_kubernetes);
        site.pass(3);
        site.office.log.force("b").unwrap();
        (site.runs, site.power) = (false, power);
        site.pass(60);
        assert_eq!(site.office.log.current("a").held(), Some(Guard::MaxUnhealthy));
        site.office.leader.sight(Sighting::Listed(vec![name("b"), name("c")]), site.office.now);
        site.pass(5);
        assert_eq!(site.office.log.node("a").is_retired(), retires);
        assert_eq!(site.commands, []);
    }
}

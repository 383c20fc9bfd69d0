use super::*;

fn reading(power: Power, belonging: Belonging) -> Reading {
    Reading { power, belonging, identifiers: Default::default() }
}

fn on_host(host: &str) -> Placement {
    Placement { host: host.into(), memory: Memory::OnHost, recovery: Recovery::None }
}

/// A machine on host `a`, whose cluster has lost touch with that host.
#[derive(Clone, Debug)]
struct World {
    placement: Placement,
    a_is_on: bool,
    /// It runs, or could resume, whatever becomes of `a`.
    lives_elsewhere: bool,
}

const EVENTS: [fn(&mut World); 8] = [
    |_| {},
    |world| world.a_is_on = false,
    |world| world.a_is_on = true,
    |world| world.placement.recovery = Recovery::Restarts,
    |world| world.placement.recovery = Recovery::KeepsStopped,
    |world| {
        if world.placement.recovery == Recovery::Restarts {
            (world.placement.host, world.lives_elsewhere) = ("b".into(), true);
        }
    },
    |world| {
        if world.a_is_on {
            (world.placement.memory, world.lives_elsewhere) = (Memory::Elsewhere, true);
        }
    },
    |world| {
        if world.a_is_on {
            (world.placement.memory, world.lives_elsewhere) = (Memory::Saved, true);
        }
    },
];

/// Every order of six events: two before each of the three readings.
#[test]
fn a_machine_that_is_found_off_ran_nowhere_when_its_hosts_bmc_was_read() {
    let mut proved = 0;
    for schedule in 0..EVENTS.len().pow(6) {
        let mut world = World { placement: on_host("a"), a_is_on: true, lives_elsewhere: false };
        let [first, second, third] = [0, 2, 4].map(|step| {
            for place in [step, step + 1] {
                EVENTS[schedule / EVENTS.len().pow(place) % EVENTS.len()](&mut world);
            }
            world.clone()
        });
        let is_on = first.placement.host != "a" || second.a_is_on;
        let bmc = reading(if is_on { Power::On } else { Power::Off }, Belonging::Unknown);
        if require_off(&first.placement, BmcRecord::SeenOn, &bmc, Some(&third.placement)).is_ok() {
            assert!(!second.a_is_on && !second.lives_elsewhere, "{first:?} {second:?} {third:?}");
            proved += 1;
        }
    }
    assert!(proved > 0);
}

#[test]
fn a_bmc_counts_once_it_was_seen_on_or_is_known_by_its_identity() {
    let host = on_host("a");
    let outcome = |record, belonging| require_off(&host, record, &reading(Power::Off, belonging), Some(&host));
    assert_eq!(outcome(BmcRecord::Unseen, Belonging::Unknown), Err(Wait::NeverSeenOn));
    assert_eq!(outcome(BmcRecord::Unseen, Belonging::Matches), Ok(()));
    assert_eq!(outcome(BmcRecord::SeenOn, Belonging::Unknown), Ok(()));
    assert_eq!(outcome(BmcRecord::SeenOn, Belonging::Mismatch(String::new())), Err(Wait::WrongBmc));
    let answered = require_off(&host, BmcRecord::SeenOn, &reading(Power::Off, Belonging::Matches), None);
    assert_eq!(answered, Err(Wait::Changed));
}

#[test]
fn a_bmc_that_stays_off_while_its_host_answers_is_never_believed_again() {
    let play = |timeline: &[(u64, Power)]| {
        let record = timeline.iter().fold(BmcRecord::default(), |record, (second, power)| {
            record.after(&reading(power.clone(), Belonging::Unknown), Duration::from_secs(*second))
        });
        require_off(&on_host("a"), record, &reading(Power::Off, Belonging::Unknown), Some(&on_host("a")))
    };
    assert_eq!(play(&[(0, Power::Off)]), Err(Wait::NeverSeenOn));
    assert_eq!(play(&[(0, Power::On), (300, Power::Off), (360, Power::Off)]), Ok(()));
    assert_eq!(play(&[(0, Power::On), (300, Power::Off), (600, Power::Off), (900, Power::On)]), Err(Wait::WrongBmc));
}

//! Between the core's messages and their gRPC forms. Whatever arrives is checked; nothing in it can cause a panic.

use std::time::Duration;

use picket_core::{
    message::{Admission, Answer, Heartbeat, Inquiry, Origin, Report, Silence, Stamp, Testimony, Verdict},
    names::{ClusterId, CoordinatorId, Epoch, Nonce},
    state::format,
    terms::GrantorId,
    time::Instant,
};
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;

use crate::v1;

/// The largest heartbeat that a grantor accepts. Real ones are under 2 KiB.
pub const MAX_HEARTBEAT: usize = 16 << 10;
/// The largest of the other messages: enough for the epochs of 50,000 nodes.
pub const MAX_MESSAGE: usize = 2 << 20;

fn document(value: &impl Serialize) -> Vec<u8> {
    format::encode(value)
}

fn read<T: DeserializeOwned>(field: &str, bytes: Option<Vec<u8>>) -> Result<Option<T>, Status> {
    let read = bytes.map(|bytes| format::decode(&bytes)).transpose();
    read.map_err(|error| Status::invalid_argument(format!("cannot read `{field}`: {error}")))
}

fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

impl From<Stamp> for v1::Stamp {
    fn from(stamp: Stamp) -> Self {
        Self { run: stamp.run.0, at: stamp.at.0 }
    }
}

impl From<v1::Stamp> for Stamp {
    fn from(stamp: v1::Stamp) -> Self {
        Self { run: Nonce(stamp.run), at: Instant(stamp.at) }
    }
}

impl From<Heartbeat> for v1::Heartbeat {
    fn from(it: Heartbeat) -> Self {
        Self {
            sent: it.sent.0,
            admission: it.admission.map(|it| v1::Admission {
                cluster: it.cluster.0,
                epoch: it.epoch.0,
                nonce: it.nonce.0,
            }),
            claim: it.claim.as_ref().map(document),
            echo: it.echo.map(Into::into),
            report: it.report.map(|it| v1::Report {
                revision: it.revision,
                heartbeat: nanos(it.heartbeat),
                silence: nanos(it.silence),
                reaches: it.reaches,
                acknowledgement: it.acknowledgement.as_ref().map(document),
                stopping: it.stopping,
                gate_open: it.gate_open,
                failing: it.failing.as_ref().map(document),
                facts: it.facts.as_ref().map(document),
                wants_revocations: it.wants_revocations,
            }),
        }
    }
}

impl TryFrom<v1::Heartbeat> for Heartbeat {
    type Error = Status;

    fn try_from(it: v1::Heartbeat) -> Result<Self, Status> {
        if prost::Message::encoded_len(&it) > MAX_HEARTBEAT {
            return Err(Status::out_of_range(format!("a heartbeat may have up to {MAX_HEARTBEAT} bytes")));
        }
        let report = |it: v1::Report| -> Result<_, Status> {
            Ok(Report {
                revision: it.revision,
                heartbeat: Duration::from_nanos(it.heartbeat),
                silence: Duration::from_nanos(it.silence),
                reaches: it.reaches,
                acknowledgement: read("acknowledgement", it.acknowledgement)?,
                stopping: it.stopping,
                gate_open: it.gate_open,
                failing: read("failing", it.failing)?,
                facts: read("facts", it.facts)?,
                wants_revocations: it.wants_revocations,
            })
        };
        Ok(Self {
            sent: Instant(it.sent),
            admission: it.admission.map(|it| Admission {
                cluster: ClusterId(it.cluster),
                epoch: Epoch(it.epoch),
                nonce: Nonce(it.nonce),
            }),
            claim: read("claim", it.claim)?,
            echo: it.echo.map(Into::into),
            report: it.report.map(report).transpose()?,
        })
    }
}

impl From<Answer> for v1::Answer {
    fn from(it: Answer) -> Self {
        let verdict = match it.verdict {
            Verdict::Unknown => v1::Verdict::Unknown,
            Verdict::Promise => v1::Verdict::Promise,
            Verdict::Revoked => v1::Verdict::Revoked,
            Verdict::Forgotten => v1::Verdict::Forgotten,
        };
        Self {
            sent: it.sent.0,
            verdict: verdict.into(),
            origin: it.origin.map(|it| v1::Origin {
                id: it.id.0,
                cluster: it.cluster.0,
                stamp: Some(it.stamp.into()),
                holder: it.holder.map(|epoch| epoch.0),
                successor: it.successor,
                coordinators: (!it.coordinators.is_empty()).then(|| document(&it.coordinators)),
            }),
            assignment: it.assignment.as_ref().map(document),
            revocations: it.revocations.as_ref().map(document),
        }
    }
}

impl TryFrom<v1::Answer> for Answer {
    type Error = Status;

    /// A verdict from a later version reads as unknown, which is merely no promise.
    fn try_from(it: v1::Answer) -> Result<Self, Status> {
        let verdict = match it.verdict() {
            v1::Verdict::Unknown => Verdict::Unknown,
            v1::Verdict::Promise => Verdict::Promise,
            v1::Verdict::Revoked => Verdict::Revoked,
            v1::Verdict::Forgotten => Verdict::Forgotten,
        };
        let origin = |it: v1::Origin| -> Result<_, Status> {
            Ok(Origin {
                id: CoordinatorId(it.id),
                cluster: ClusterId(it.cluster),
                stamp: it.stamp.ok_or_else(|| Status::invalid_argument("the answer has no stamp"))?.into(),
                holder: it.holder.map(Epoch),
                successor: it.successor,
                coordinators: read("coordinators", it.coordinators)?.unwrap_or_default(),
            })
        };
        Ok(Self {
            sent: Instant(it.sent),
            verdict,
            origin: it.origin.map(origin).transpose()?,
            assignment: read("assignment", it.assignment)?,
            revocations: read("revocations", it.revocations)?,
        })
    }
}

impl From<Inquiry> for v1::Inquiry {
    fn from(it: Inquiry) -> Self {
        let numbers = |epochs: Vec<Epoch>| epochs.into_iter().map(|epoch| epoch.0).collect();
        Self { cluster: it.cluster.0, about: numbers(it.about), revoke: numbers(it.revoke) }
    }
}

impl From<v1::Inquiry> for Inquiry {
    fn from(it: v1::Inquiry) -> Self {
        let epochs = |numbers: Vec<u64>| numbers.into_iter().map(Epoch).collect();
        Self { cluster: ClusterId(it.cluster), about: epochs(it.about), revoke: epochs(it.revoke) }
    }
}

impl From<Testimony> for v1::Testimony {
    fn from(it: Testimony) -> Self {
        let heard = |(epoch, it): (Epoch, Silence)| v1::testimony::Heard {
            epoch: epoch.0,
            ever: it.ever,
            plain: nanos(it.plain),
            counted: nanos(it.counted),
        };
        Self {
            grantor: Some(match it.grantor {
                GrantorId::Coordinator(id) => v1::testimony::Grantor::Coordinator(id.0),
                GrantorId::Witness(name) => v1::testimony::Grantor::Witness(name.into()),
            }),
            epoch: it.epoch.map(|epoch| epoch.0),
            heard: it.heard.into_iter().map(heard).collect(),
            revoked: it.revoked.into_iter().map(|(epoch, age)| (epoch.0, nanos(age))).collect(),
            contradicted: it.contradicted.into_iter().map(|(epoch, proof)| (epoch.0, proof)).collect(),
        }
    }
}

impl TryFrom<v1::Testimony> for Testimony {
    type Error = Status;

    fn try_from(it: v1::Testimony) -> Result<Self, Status> {
        let heard = |it: v1::testimony::Heard| {
            let (plain, counted) = (Duration::from_nanos(it.plain), Duration::from_nanos(it.counted));
            (Epoch(it.epoch), Silence { ever: it.ever, plain, counted })
        };
        Ok(Self {
            grantor: match it.grantor.ok_or_else(|| Status::invalid_argument("the testimony names no grantor"))? {
                v1::testimony::Grantor::Coordinator(id) => GrantorId::Coordinator(CoordinatorId(id)),
                v1::testimony::Grantor::Witness(name) => {
                    GrantorId::Witness(name.parse().map_err(|error| Status::invalid_argument(format!("{error}")))?)
                }
            },
            epoch: it.epoch.map(Epoch),
            heard: it.heard.into_iter().map(heard).collect(),
            revoked: it.revoked.into_iter().map(|(epoch, age)| (Epoch(epoch), Duration::from_nanos(age))).collect(),
            contradicted: it.contradicted.into_iter().map(|(epoch, proof)| (Epoch(epoch), proof)).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use picket_core::message::{Acknowledgement, Claim, Facts, Failing, Member};

    use super::*;

    #[test]
    fn a_heartbeat_comes_back_whole() {
        let heartbeat = Heartbeat {
            sent: Instant(1),
            admission: Some(Admission { cluster: ClusterId(2), epoch: Epoch(3), nonce: Nonce(4) }),
            claim: Some(Claim {
                nonce: Nonce(u64::MAX),
                machine_id: "m".into(),
                boot_id: "b".into(),
                replaces: Some(Epoch(5)),
                facts: Facts::default(),
            }),
            echo: Some(Stamp { run: Nonce(6), at: Instant(7) }),
            report: Some(Report {
                revision: 8,
                heartbeat: Duration::from_millis(9),
                silence: Duration::from_secs(10),
                reaches: Some(0),
                acknowledgement: Some(Acknowledgement { serial: 11, watchdog: Err("busy".into()) }),
                stopping: true,
                gate_open: false,
                failing: Some(Failing { what: "disk".into(), lasted: Duration::from_secs(12) }),
                facts: Some(Box::default()),
                wants_revocations: true,
            }),
        };
        assert_eq!(Heartbeat::try_from(v1::Heartbeat::from(heartbeat.clone())).unwrap(), heartbeat);
    }

    #[test]
    fn an_answer_to_a_claim_comes_back_whole() {
        let member = Member { id: CoordinatorId(1), name: "c1".parse().unwrap(), addresses: vec!["c1:7000".into()] };
        let origin = Origin {
            id: CoordinatorId(1),
            cluster: ClusterId(2),
            stamp: Stamp { run: Nonce(3), at: Instant(4) },
            holder: Some(Epoch(5)),
            successor: true,
            coordinators: vec![member],
        };
        let (sent, verdict) = (Instant(6), Verdict::Unknown);
        let answer = Answer { sent, verdict, origin: Some(origin), assignment: None, revocations: None };
        assert_eq!(Answer::try_from(v1::Answer::from(answer.clone())).unwrap(), answer);
    }

    #[test]
    fn a_testimony_comes_back_whole() {
        let silence = Silence { ever: true, plain: Duration::from_secs(2), counted: Duration::from_secs(1) };
        let testimony = Testimony {
            grantor: GrantorId::Witness("w".parse().unwrap()),
            epoch: Some(Epoch(3)),
            heard: vec![(Epoch(4), silence)],
            revoked: vec![(Epoch(5), Duration::from_secs(6))],
            contradicted: vec![(Epoch(7), 8)],
        };
        assert_eq!(Testimony::try_from(v1::Testimony::from(testimony.clone())).unwrap(), testimony);
    }

    #[test]
    fn malformed_messages_are_errors() {
        for claim in [vec![], vec![9, b'{', b'}'], b"\x01{".to_vec(), vec![1; MAX_HEARTBEAT]] {
            assert!(Heartbeat::try_from(v1::Heartbeat { claim: Some(claim), ..Default::default() }).is_err());
        }
        assert!(Testimony::try_from(v1::Testimony::default()).is_err());
        let later = v1::Answer { verdict: 99, ..Default::default() };
        assert_eq!(Answer::try_from(later).unwrap().verdict, Verdict::Unknown);
    }
}

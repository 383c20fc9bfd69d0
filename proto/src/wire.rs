//! Between the core's messages and their gRPC forms. Whatever arrives is checked; nothing in it can cause a panic.

use std::time::Duration;

use picket_core::{
    message::{Admission, Answer, Heartbeat, Inquiry, Origin, Report, Silence, Stamp, Testimony, Verdict},
    names::{ClusterId, CoordinatorId, Epoch, Nonce},
    terms::GrantorId,
    time::Instant,
    version::{Build, Format},
};
use picket_format::documents::Document;
use tonic::Status;

use crate::v1;

mod pair;
mod reach;

/// The largest heartbeat that a grantor accepts. Real ones are under 2 KiB.
pub const MAX_HEARTBEAT: usize = 16 << 10;
/// The largest of the other messages: enough for the epochs of 50,000 nodes.
pub const MAX_MESSAGE: usize = 2 << 20;

fn read<T: Document>(field: &str, bytes: Option<Vec<u8>>) -> Result<Option<T>, Status> {
    let read = bytes.map(|bytes| T::from_bytes(&bytes)).transpose();
    read.map_err(|error| Status::invalid_argument(format!("cannot read `{field}`: {error}")))
}

/// A build that does not say speaks the first.
pub fn format(number: u32) -> Format {
    Format(number).max(Format::FIRST)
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
    fn from(heartbeat: Heartbeat) -> Self {
        Self {
            sent: heartbeat.sent.0,
            trust: 0,
            admission: heartbeat.admission.map(|admission| v1::Admission {
                cluster: admission.cluster.0,
                epoch: admission.epoch.0,
                nonce: admission.nonce.0,
            }),
            claim: heartbeat.claim.as_ref().map(Document::to_bytes),
            echo: heartbeat.echo.map(Into::into),
            report: heartbeat.report.map(|report| v1::Report {
                revision: report.revision,
                heartbeat: nanos(report.heartbeat),
                silence: nanos(report.silence),
                reaches: report.reaches,
                acknowledgement: report.acknowledgement.as_ref().map(Document::to_bytes),
                stopping: report.stopping,
                gate_open: report.gate_open,
                failing: report.failing.as_ref().map(Document::to_bytes),
                facts: report.facts.as_ref().map(Document::to_bytes),
                wants_revocations: report.wants_revocations,
                passed_test: report.passed_test,
                kubelet_period: report.kubelet_period.map(nanos),
                format: report.format.0,
            }),
        }
    }
}

impl TryFrom<v1::Heartbeat> for Heartbeat {
    type Error = Status;

    fn try_from(heartbeat: v1::Heartbeat) -> Result<Self, Status> {
        if prost::Message::encoded_len(&heartbeat) > MAX_HEARTBEAT {
            return Err(Status::out_of_range(format!("a heartbeat may have up to {MAX_HEARTBEAT} bytes")));
        }
        let report = |report: v1::Report| -> Result<_, Status> {
            Ok(Report {
                revision: report.revision,
                heartbeat: Duration::from_nanos(report.heartbeat),
                silence: Duration::from_nanos(report.silence),
                reaches: report.reaches,
                acknowledgement: read("acknowledgement", report.acknowledgement)?,
                stopping: report.stopping,
                gate_open: report.gate_open,
                failing: read("failing", report.failing)?,
                facts: read("facts", report.facts)?,
                wants_revocations: report.wants_revocations,
                passed_test: report.passed_test,
                kubelet_period: report.kubelet_period.map(Duration::from_nanos),
                format: format(report.format),
            })
        };
        Ok(Self {
            sent: Instant(heartbeat.sent),
            admission: heartbeat.admission.map(|admission| Admission {
                cluster: ClusterId(admission.cluster),
                epoch: Epoch(admission.epoch),
                nonce: Nonce(admission.nonce),
            }),
            claim: read("claim", heartbeat.claim)?,
            echo: heartbeat.echo.map(Into::into),
            report: heartbeat.report.map(report).transpose()?,
        })
    }
}

impl From<Answer> for v1::Answer {
    fn from(answer: Answer) -> Self {
        let verdict = match answer.verdict {
            Verdict::Unknown => v1::Verdict::Unknown,
            Verdict::Promise => v1::Verdict::Promise,
            Verdict::Revoked => v1::Verdict::Revoked,
            Verdict::Forgotten => v1::Verdict::Forgotten,
        };
        Self {
            sent: answer.sent.0,
            trust: 0,
            verdict: verdict.into(),
            origin: answer.origin.map(|origin| v1::Origin {
                id: origin.id.0,
                cluster: origin.cluster.0,
                stamp: Some(origin.stamp.into()),
                holder: origin.holder.map(|epoch| epoch.0),
                successor: origin.successor,
                coordinators: (!origin.coordinators.is_empty()).then(|| origin.coordinators.to_bytes()),
            }),
            assignment: answer.assignment.as_ref().map(Document::to_bytes),
            revocations: answer.revocations.as_ref().map(Document::to_bytes),
        }
    }
}

impl TryFrom<v1::Answer> for Answer {
    type Error = Status;

    /// A verdict from a later version reads as unknown, which is merely no promise.
    fn try_from(answer: v1::Answer) -> Result<Self, Status> {
        let verdict = match answer.verdict() {
            v1::Verdict::Unknown => Verdict::Unknown,
            v1::Verdict::Promise => Verdict::Promise,
            v1::Verdict::Revoked => Verdict::Revoked,
            v1::Verdict::Forgotten => Verdict::Forgotten,
        };
        let origin = |origin: v1::Origin| -> Result<_, Status> {
            Ok(Origin {
                id: CoordinatorId(origin.id),
                cluster: ClusterId(origin.cluster),
                stamp: origin.stamp.ok_or_else(|| Status::invalid_argument("the answer has no stamp"))?.into(),
                holder: origin.holder.map(Epoch),
                successor: origin.successor,
                coordinators: read("coordinators", origin.coordinators)?.unwrap_or_default(),
            })
        };
        Ok(Self {
            sent: Instant(answer.sent),
            verdict,
            origin: answer.origin.map(origin).transpose()?,
            assignment: read("assignment", answer.assignment)?,
            revocations: read("revocations", answer.revocations)?,
        })
    }
}

impl From<Inquiry> for v1::Inquiry {
    fn from(inquiry: Inquiry) -> Self {
        let numbers = |epochs: Vec<Epoch>| epochs.into_iter().map(|epoch| epoch.0).collect();
        Self {
            cluster: inquiry.cluster.0,
            about: numbers(inquiry.about),
            revoke: numbers(inquiry.revoke),
            may_stop: Some(inquiry.may_stop),
            wants: inquiry.wants.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<v1::Inquiry> for Inquiry {
    fn from(inquiry: v1::Inquiry) -> Self {
        let epochs = |numbers: Vec<u64>| numbers.into_iter().map(Epoch).collect();
        Self {
            cluster: ClusterId(inquiry.cluster),
            about: epochs(inquiry.about),
            revoke: epochs(inquiry.revoke),
            may_stop: inquiry.may_stop.unwrap_or(true),
            wants: inquiry.wants.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<Testimony> for v1::Testimony {
    fn from(testimony: Testimony) -> Self {
        let heard = |(epoch, silence): (Epoch, Silence)| v1::testimony::Heard {
            epoch: epoch.0,
            ever: silence.ever,
            plain: nanos(silence.plain),
            counted: nanos(silence.counted),
            since_echo: silence.since_echo.map(nanos),
            since_sent: silence.since_sent.map(nanos),
            grace_spent: silence.grace_spent.map(nanos),
            others_heard: silence.others_heard,
            stopping: silence.stopping,
        };
        Self {
            grantor: Some(match testimony.grantor {
                GrantorId::Coordinator(id) => v1::testimony::Grantor::Coordinator(id.0),
                GrantorId::Witness(name) => v1::testimony::Grantor::Witness(name.into()),
            }),
            epoch: testimony.epoch.map(|epoch| epoch.0),
            heard: testimony.heard.into_iter().map(heard).collect(),
            revoked: testimony.revoked.into_iter().map(|(epoch, age)| (epoch.0, nanos(age))).collect(),
            contradicted: testimony.contradicted.into_iter().map(|(epoch, proof)| (epoch.0, proof)).collect(),
            version: testimony.build.version,
            format: testimony.build.format.0,
            stopping: testimony.stopping,
            reach: testimony.reach.map(Into::into),
        }
    }
}

impl TryFrom<v1::Testimony> for Testimony {
    type Error = Status;

    fn try_from(testimony: v1::Testimony) -> Result<Self, Status> {
        let heard = |heard: v1::testimony::Heard| {
            let silence = Silence {
                ever: heard.ever,
                plain: Duration::from_nanos(heard.plain),
                counted: Duration::from_nanos(heard.counted),
                since_echo: heard.since_echo.map(Duration::from_nanos),
                since_sent: heard.since_sent.map(Duration::from_nanos),
                grace_spent: heard.grace_spent.map(Duration::from_nanos),
                others_heard: heard.others_heard,
                stopping: heard.stopping,
            };
            (Epoch(heard.epoch), silence)
        };
        Ok(Self {
            grantor: match testimony
                .grantor
                .ok_or_else(|| Status::invalid_argument("the testimony names no grantor"))?
            {
                v1::testimony::Grantor::Coordinator(id) => GrantorId::Coordinator(CoordinatorId(id)),
                v1::testimony::Grantor::Witness(name) => {
                    GrantorId::Witness(name.parse().map_err(|error| Status::invalid_argument(format!("{error}")))?)
                }
            },
            epoch: testimony.epoch.map(Epoch),
            heard: testimony.heard.into_iter().map(heard).collect(),
            revoked: testimony
                .revoked
                .into_iter()
                .map(|(epoch, age)| (Epoch(epoch), Duration::from_nanos(age)))
                .collect(),
            contradicted: testimony.contradicted.into_iter().map(|(epoch, proof)| (Epoch(epoch), proof)).collect(),
            build: Build { version: testimony.version, format: format(testimony.format) },
            stopping: testimony.stopping,
            reach: testimony.reach.map(Into::into),
        })
    }
}

#[cfg(test)]
mod tests {
    use picket_core::{
        message::{Acknowledgement, Claim, Facts, Failing, Member},
        reach::{Ability, Reach},
    };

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
                passed_test: Some(13),
                kubelet_period: Some(Duration::from_secs(15)),
                format: Format(14),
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
        let (plain, counted) = (Duration::from_secs(2), Duration::from_secs(1));
        let (since_echo, grace_spent) = (Some(Duration::from_secs(3)), Some(Duration::from_secs(4)));
        let silence = Silence {
            ever: true,
            plain,
            counted,
            since_echo,
            since_sent: Some(plain),
            grace_spent,
            others_heard: true,
            stopping: true,
        };
        let testimony = Testimony {
            grantor: GrantorId::Witness("w".parse().unwrap()),
            epoch: Some(Epoch(3)),
            heard: vec![(Epoch(4), silence)],
            revoked: vec![(Epoch(5), Duration::from_secs(6))],
            contradicted: vec![(Epoch(7), 8)],
            build: Build::this(),
            stopping: true,
            reach: Some(Reach {
                has_kubeconfig: true,
                lacks: [Ability::Hear(Epoch(0)), Ability::Use(Epoch(9), 0)].into(),
                able: [Ability::Kubernetes].into(),
                calls: [Epoch(10)].into(),
                claims: ["n".parse().unwrap()].into(),
            }),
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

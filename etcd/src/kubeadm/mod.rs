//! kubeadm's stacked etcd: a static pod, which the kubelet starts anew whenever its manifest changes.

mod api;
mod data;
mod manifest;
mod stand_in;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::{
    net::TcpStream,
    task::block_in_place,
    time::{Instant, sleep, timeout},
};

use self::{
    api::{Api, Member},
    data::Data,
    manifest::Manifest,
    stand_in::StandIn,
};
use crate::socket::Verb;

/// Those whose protocol between peers, and whose data directory, were read against this code.
const UNDERSTOOD: [&str; 3] = ["3.4", "3.5", "3.6"];
/// For a member with no quorum to stand for election, and again for it to act on its peer's removal.
const RAFT_ANSWERS: Duration = Duration::from_secs(10);
/// For the kubelet to see a new manifest. The old one may tell an etcd with no data to found a cluster.
const KUBELET_NOTICES: Duration = Duration::from_secs(2);
const RETIRED: &str = "retired";
const PEER_ANSWERS: Duration = Duration::from_millis(200);

/// What this box's etcd last said. One that starts with no quorum says nothing, so this is kept on disk.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Survey {
    version: String,
    cluster: u64,
    own: u64,
    others: Vec<Member>,
}

#[derive(Serialize, Deserialize)]
struct Description {
    name: String,
    url: String,
}

#[derive(Serialize, Deserialize)]
struct Invitation {
    member: u64,
    /// For `--initial-cluster`.
    cluster: String,
}

struct Etcd {
    manifest: Manifest,
    data: Data,
    api: Api,
}

pub async fn run(manifest: &Path, verb: Verb, input: &str) -> Result<String> {
    let manifest = Manifest::read(manifest)?;
    let mut etcd = Etcd { data: Data::new(manifest.flag("data-dir")?), api: Api::new(&manifest)?, manifest };
    match verb {
        Verb::Retire => return Ok(serde_json::to_string(&etcd.retire(input.parse()?).await?)?),
        Verb::Invite => return Ok(serde_json::to_string(&etcd.invite(serde_json::from_str(input)?).await?)?),
        Verb::Check => etcd.check().await?,
        Verb::GoAlone => etcd.go_alone().await?,
        Verb::Join => etcd.join(serde_json::from_str(input)?).await?,
        Verb::Promote => etcd.promote().await?,
    }
    Ok(String::new())
}

impl Survey {
    fn require_understood(&self) -> Result<()> {
        let is_understood = UNDERSTOOD.iter().any(|minor| self.version.starts_with(&format!("{minor}.")));
        ensure!(is_understood, "this is etcd {}, and Picket understands {}", self.version, UNDERSTOOD.join(", "));
        Ok(())
    }

    fn other_voters(&self) -> Vec<&Member> {
        self.others.iter().filter(|member| !member.is_learner).collect()
    }
}

impl Etcd {
    /// A learner refuses it, so one that answers is a voter.
    async fn survey(&self) -> Result<Survey> {
        let (ids, version) = self.api.status().await?;
        let (cluster, own) = (ids.cluster_id, ids.member_id);
        let (own_entry, others): (Vec<_>, _) = self.api.members().await?.into_iter().partition(|other| other.id == own);
        ensure!(own_entry.iter().any(|member| !member.is_learner), "this box's member has no vote");
        let survey = Survey { version, cluster, own, others };
        block_in_place(|| self.data.remember(&survey))?;
        Ok(survey)
    }

    async fn check(&self) -> Result<()> {
        let survey = self.survey().await?;
        survey.require_understood()?;
        let voters = survey.other_voters().len() + 1;
        ensure!(voters == 2, "etcd has {voters} voting members, and a pair's has one on each box");
        self.data.require_room()
    }

    async fn go_alone(&self) -> Result<()> {
        let survey = match self.survey().await {
            Ok(survey) => survey,
            Err(error) => self.data.recall().with_context(|| format!("{error:#}"))?,
        };
        let leaver = match (&survey.other_voters()[..], survey.others.first()) {
            ([], None) => return self.survey().await.map(drop),
            // If the survey is only recalled, it may have got its vote since.
            ([], Some(learner)) => learner,
            ([voter], _) => *voter,
            // It has outgrown the pair, and has a quorum of its own.
            _ => return Ok(()),
        };
        let may_have_quorum = leaver.is_learner || is_listening(leaver).await;
        if !may_have_quorum || self.api.remove(leaver.id).await.is_err() {
            survey.require_understood()?;
            block_in_place(|| self.data.keep_copy(leaver.id))?;
            let stand_in = StandIn::new(&self.manifest, &survey, leaver.id)?;
            timeout(RAFT_ANSWERS, stand_in.leave()).await.context("etcd does not stand for election")??;
        }
        let until = Instant::now() + RAFT_ANSWERS;
        loop {
            let is_alone = self.survey().await.and_then(|survey| {
                ensure!(survey.other_voters().is_empty(), "it still has another voter");
                Ok(())
            });
            if is_alone.is_ok() || Instant::now() >= until {
                return is_alone.context("etcd has not gone on alone");
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Before any invitation: the other member would take this one's refusals for its own removal, and exit.
    async fn retire(&mut self, occasion: u64) -> Result<Description> {
        let url = self.manifest.first_url("initial-advertise-peer-urls")?.to_owned();
        let name = self.manifest.flag("name")?.to_owned();
        if !self.data.was_set_aside_for(occasion) {
            // With no data and no peer to ask, etcd cannot start.
            block_in_place(|| self.manifest.join(RETIRED, &format!("{name}={url}")))?;
            sleep(KUBELET_NOTICES).await;
            block_in_place(|| self.data.set_aside(occasion))?;
        }
        Ok(Description { name, url })
    }

    async fn invite(&self, Description { name, url }: Description) -> Result<Invitation> {
        let others = self.survey().await?.others;
        if !others.iter().any(|member| member.peer_urls.contains(&url)) {
            // etcd takes one learner at a time, and the box may have had another address.
            for learner in others.iter().filter(|member| member.is_learner) {
                self.api.remove(learner.id).await?;
            }
            self.api.add_learner(&url).await?;
        }
        let members = self.api.members().await?;
        let invited = members.iter().find(|member| member.peer_urls.contains(&url)).context("etcd does not list it")?;
        let mut places = Vec::new();
        for member in &members {
            let name = if member.id == invited.id { &name } else { &member.name };
            places.extend(member.peer_urls.iter().map(|url| format!("{name}={url}")));
        }
        Ok(Invitation { member: invited.id, cluster: places.join(",") })
    }

    async fn join(&mut self, Invitation { member, cluster }: Invitation) -> Result<()> {
        let start = format!("member-{member:x}");
        if self.manifest.start() == start {
            return Ok(());
        }
        // It has taken up an earlier invitation, which no longer holds.
        if self.manifest.start() != RETIRED {
            self.retire(member).await?;
        }
        block_in_place(|| self.manifest.join(&start, &cluster))
    }

    async fn promote(&self) -> Result<()> {
        for learner in self.survey().await?.others.iter().filter(|member| member.is_learner) {
            // etcd would promote one that has not started, if the log is short enough.
            ensure!(!learner.name.is_empty(), "it has not started");
            self.api.promote(learner.id).await?;
        }
        self.survey().await.map(drop)
    }
}

async fn is_listening(member: &Member) -> bool {
    let url = member.peer_urls.first().and_then(|url| url.parse::<http::Uri>().ok());
    let Some(authority) = url.as_ref().and_then(http::Uri::authority) else { return false };
    matches!(timeout(PEER_ANSWERS, TcpStream::connect(authority.as_str())).await, Ok(Ok(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_that_was_not_read_is_refused() {
        let survey = |version: &str| Survey { version: version.into(), cluster: 1, own: 1, others: Vec::new() };
        assert!(survey("3.6.4").require_understood().is_ok());
        for version in ["3.3.27", "3.7.0", "3.40.1", "4.0.0", ""] {
            assert!(survey(version).require_understood().unwrap_err().to_string().contains("3.4, 3.5, 3.6"));
        }
    }
}

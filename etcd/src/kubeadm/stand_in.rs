//! Speaking for the absent member in etcd's own Raft, just long enough to remove it.
//!
//! A member that stands for election names the end of its log, and until its term moves on nobody else can add to that. So
//! the stand-in answers as that term's leader, with one entry: the removal, committed. That commits the whole log before it
//! too, which has every write that two voters can have acknowledged. It is sound even if the absent member still runs, since
//! that can lead in no term without this one's vote.
//!
//! etcd keeps running meanwhile. A restart would wait for the kubelet, which waits for the API, which waits for etcd.

use anyhow::{Context, Result, bail, ensure};
use prost::{Message as _, bytes::BytesMut};
use reqwest::{Certificate, Client, Identity, Method, RequestBuilder, StatusCode};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use super::{Manifest, Survey};

/// Of `raftpb.MessageType`.
const APPEND: i32 = 3;
const VOTE: i32 = 5;
const TIMEOUT_NOW: i32 = 14;
/// Of `raftpb.EntryType`, and of `raftpb.ConfChangeType`.
const CHANGE_OF_MEMBERS: i32 = 1;
const REMOVE: i32 = 1;
/// etcd puts 1 MiB of entries in a message, or one larger entry.
const LONGEST_MESSAGE: usize = 64 << 20;

#[derive(prost::Message)]
struct Message {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, tag = "2")]
    to: u64,
    #[prost(uint64, tag = "3")]
    from: u64,
    #[prost(uint64, tag = "4")]
    term: u64,
    /// These two name the entry that `entries` follow, or a candidate's last.
    #[prost(uint64, tag = "5")]
    log_term: u64,
    #[prost(uint64, tag = "6")]
    index: u64,
    #[prost(message, repeated, tag = "7")]
    entries: Vec<Entry>,
    #[prost(uint64, tag = "8")]
    commit: u64,
}

#[derive(prost::Message)]
struct Entry {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, tag = "2")]
    term: u64,
    #[prost(uint64, tag = "3")]
    index: u64,
    #[prost(bytes = "vec", tag = "4")]
    data: Vec<u8>,
}

#[derive(prost::Message)]
struct Change {
    #[prost(int32, tag = "2")]
    kind: i32,
    #[prost(uint64, tag = "3")]
    member: u64,
}

pub struct StandIn<'a> {
    client: Client,
    /// This box's member's, for its peers.
    url: &'a str,
    survey: &'a Survey,
    absent: u64,
}

impl<'a> StandIn<'a> {
    /// It shows this member's own peer certificate.
    pub fn new(manifest: &'a Manifest, survey: &'a Survey, absent: u64) -> Result<Self> {
        let url = manifest.first_url("initial-advertise-peer-urls")?;
        let mut authorities = Vec::new();
        let mut client = Client::builder().no_proxy().http1_only();
        if url.starts_with("https:") {
            authorities = Certificate::from_pem_bundle(&manifest.file("peer-trusted-ca-file")?)?;
            let own = [manifest.file("peer-cert-file")?, manifest.file("peer-key-file")?].join(&b'\n');
            client = client.identity(Identity::from_pem(&own)?);
        }
        let client = client.tls_certs_only(authorities).build().context("cannot use etcd's certificates")?;
        Ok(Self { client, url, survey, absent })
    }

    /// Returns once the removal is sent. It takes no effect if the member's term has moved on, so look, and repeat.
    pub async fn leave(&self) -> Result<()> {
        let path = format!("raft/stream/message/{:x}", self.absent);
        let mut stream = self.request(Method::GET, &path).send().await?;
        match stream.status() {
            StatusCode::OK => {}
            StatusCode::GONE => return Ok(()),
            status => bail!("etcd answers its peer with {status}"),
        }
        let mut frames = LengthDelimitedCodec::builder();
        let mut frames = frames.length_field_type::<u64>().max_frame_length(LONGEST_MESSAGE).new_codec();
        let mut unread = BytesMut::new();
        loop {
            let Some(frame) = frames.decode(&mut unread)? else {
                unread.extend(stream.chunk().await?.context("etcd has closed the stream to its peer")?);
                continue;
            };
            let heard = Message::decode(frame)?;
            if heard.kind == VOTE {
                return self.send(self.removal(&heard)).await;
            } else if heard.term != 0 {
                self.send(Message { kind: TIMEOUT_NOW, term: heard.term + 1, ..Message::default() }).await?;
            }
        }
    }

    fn removal(&self, candidacy: &Message) -> Message {
        let Message { term, log_term, index, .. } = *candidacy;
        let data = Change { kind: REMOVE, member: self.absent }.encode_to_vec();
        let entries = vec![Entry { kind: CHANGE_OF_MEMBERS, term, index: index + 1, data }];
        Message { kind: APPEND, term, log_term, index, entries, commit: index + 1, ..Message::default() }
    }

    async fn send(&self, message: Message) -> Result<()> {
        let message = Message { to: self.survey.own, from: self.absent, ..message };
        let status = self.request(Method::POST, "raft").body(message.encode_to_vec()).send().await?.status();
        ensure!(status.is_success(), "etcd answers its peer's message with {status}");
        Ok(())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let Survey { version, cluster, own, .. } = self.survey;
        self.client
            .request(method, format!("{}/{path}", self.url))
            .header("X-Etcd-Cluster-ID", format!("{cluster:x}"))
            .header("X-Server-From", format!("{:x}", self.absent))
            .header("X-Raft-To", format!("{own:x}"))
            .header("X-Server-Version", version)
            .header("X-Min-Cluster-Version", version)
    }
}

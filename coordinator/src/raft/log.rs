//! The store's log, as openraft wants to see it.

use std::{fmt::Debug, io, ops::RangeBounds, sync::Arc};

use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use picket_proto::v1 as pb;
use prost::Message;

use super::{
    BATCH_BYTES,
    codec::{self, Entry, LogId, Types, Vote},
};
use crate::store::{Change, Log};

#[derive(Clone)]
pub struct LogStore(pub Log);

impl LogStore {
    /// The entries in `range` that fit in `budget` bytes, but at least one.
    fn entries(&self, range: impl RangeBounds<u64>, budget: usize) -> io::Result<Vec<Entry>> {
        let found: Vec<_> = self.0.read(|log| {
            let mut size = 0;
            // Open at the end, because a map's `range` panics on bounds that cross.
            let from = log.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
            from.take_while(|(index, entry)| {
                let first = size == 0;
                size += entry.encoded_len();
                range.contains(*index) && (first || size <= budget)
            })
            .map(|(_, entry)| entry.clone())
            .collect()
        });
        found.iter().map(|entry| Ok(codec::read_entry(pb::RaftEntry::clone(entry))?)).collect()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries(range, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.entries(start..end, BATCH_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.read(|log| log.vote).map(|vote| codec::read_vote(Some(vote))).transpose()?)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = self.0.read(|log| (log.purged, log.last()));
        Ok(LogState { last_purged_log_id: codec::read_id(purged)?, last_log_id: codec::read_id(last)? })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.write(Change::Vote(codec::write_vote(vote))).await
    }

    /// Does not wait: a member that loses this learns it again from the leader.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.0.write_soon(Change::Commit(committed.map(codec::write_id)))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(codec::read_id(self.0.read(|log| log.committed))?)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let change = |entry: Entry| Change::Append(entry.log_id.index, Arc::new(codec::write_entry(entry)));
        self.0.submit(entries.into_iter().map(change).collect(), |result| callback.io_completed(result))
    }

    /// Waits, because a snapshot that contradicts the dropped entries may be saved next, by another thread.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.0.write(Change::Truncate(last.map_or(0, |id| id.index + 1))).await
    }

    /// Does not wait: the snapshot that covers these entries is durable already.
    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        self.0.write_soon(Change::Purge(codec::write_id(upto)))
    }
}

#[cfg(test)]
mod tests {
    use openraft::{
        StorageError,
        testing::log::{StoreBuilder, Suite},
    };
    use tempfile::TempDir;

    use super::*;
    use crate::{
        raft::{Machine, machine::Applier},
        store::DataDir,
    };

    /// The suite applies no commands.
    struct Stateless;

    impl Machine for Stateless {
        fn apply(&self, _: u64, _: u64, _: &[u8]) -> anyhow::Result<Vec<u8>> {
            Ok(Vec::new())
        }

        fn snapshot(&self) -> Vec<u8> {
            b"state".to_vec()
        }

        fn restore(&self, _: u64, snapshot: &[u8]) -> anyhow::Result<()> {
            anyhow::ensure!(snapshot == b"state");
            Ok(())
        }
    }

    struct Builder;

    impl StoreBuilder<Types, LogStore, Applier, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, LogStore, Applier), StorageError<Types>> {
            let folder = TempDir::new().unwrap();
            let data = DataDir::open(folder.path(), &"edge".parse().unwrap(), &"a".parse().unwrap()).unwrap();
            let log = data.take_raft_data().unwrap().log;
            Ok((folder, LogStore(log), Applier::start(data, Arc::new(Stateless), None).await.unwrap()))
        }
    }

    #[tokio::test]
    async fn passes_openrafts_storage_suite() {
        Suite::test_all(Builder).await.unwrap();
    }
}

//! Appending a member's removal to etcd's write-ahead log, and committing all that comes before it.
//!
//! Of two voters each holds every write that was acknowledged, but a follower learns only later that it was committed.
//! `--force-new-cluster` drops those entries, and so loses writes whenever the leader dies under load.
//!
//! A segment is a row of frames: a length in eight bytes, a protobuf record, and padding to a multiple of eight. Each
//! record has the CRC-32C of all the data so far. A later segment begins with that sum, the member's id and its state.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use prost::{Message, bytes::Bytes};

const METADATA: i64 = 1;
const ENTRY: i64 = 2;
const STATE: i64 = 3;
const CRC: i64 = 4;
const SNAPSHOT: i64 = 5;
const CONF_CHANGE: i32 = 1;
const REMOVE_NODE: i32 = 1;
const SECTOR: usize = 512;

#[derive(Message)]
struct Record {
    #[prost(int64, required, tag = "1")]
    kind: i64,
    #[prost(uint32, required, tag = "2")]
    crc: u32,
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
}

/// The member's id in the metadata, and the index in a snapshot's record.
#[derive(Message)]
struct First {
    #[prost(uint64, tag = "1")]
    number: u64,
}

#[derive(Message)]
struct Entry {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    #[prost(uint64, required, tag = "2")]
    term: u64,
    #[prost(uint64, required, tag = "3")]
    index: u64,
    #[prost(bytes = "bytes", tag = "4")]
    data: Bytes,
}

#[derive(Message)]
struct HardState {
    #[prost(uint64, required, tag = "1")]
    term: u64,
    #[prost(uint64, required, tag = "2")]
    vote: u64,
    #[prost(uint64, required, tag = "3")]
    commit: u64,
}

#[derive(Message)]
struct ConfChange {
    #[prost(uint64, required, tag = "1")]
    id: u64,
    #[prost(int32, required, tag = "2")]
    kind: i32,
    #[prost(uint64, required, tag = "3")]
    member: u64,
}

/// Where the log ends.
#[derive(Debug, Default, PartialEq)]
struct End {
    offset: usize,
    crc: u32,
    member: Option<u64>,
    term: u64,
    index: u64,
    commit: u64,
}

/// Oldest first.
pub fn segments(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
    paths.sort();
    Ok(paths)
}

/// Whose log this is. etcd may be running.
pub fn member_id(folder: &Path) -> Result<Option<u64>> {
    let Some(path) = segments(folder)?.pop() else { return Ok(None) };
    let mut head = Vec::new();
    File::open(path)?.take(SECTOR as u64).read_to_end(&mut head)?;
    Ok(read(head.into(), 0)?.member)
}

/// No etcd may be running. Gives the number of entries that were not known to be committed.
pub fn remove_member(folder: &Path, own: u64, leaver: u64) -> Result<u64> {
    let path = segments(folder)?.pop().with_context(|| format!("{} holds no log", folder.display()))?;
    let first = path.file_stem().and_then(|stem| u64::from_str_radix(stem.to_str()?.split_once('-')?.1, 16).ok());
    let bytes = Bytes::from(fs::read(&path)?);
    let end = read(bytes.clone(), first.context("a segment has a strange name")?);
    let end = end.with_context(|| format!("{} is damaged, and is left as it is", path.display()))?;
    ensure!(end.member == Some(own), "{} is another member's log, and is left as it is", path.display());

    let mut appended = removal(&end, leaver);
    // What a torn write left must not be read as the next frame.
    let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    appended.resize(appended.len().max(used.saturating_sub(end.offset)), 0);
    let file = File::options().write(true).open(&path)?;
    file.write_all_at(&appended, end.offset as u64)
        .and_then(|()| file.sync_all())
        .context("cannot write to the log")?;
    Ok(end.index.saturating_sub(end.commit))
}

/// Any part of these records makes a sound log, so a crash meanwhile does no harm.
fn removal(end: &End, leaver: u64) -> Vec<u8> {
    let (term, index) = (end.term + 1, end.index + 1);
    let data = ConfChange { id: 0, kind: REMOVE_NODE, member: leaver }.encode_to_vec().into();
    let records = [
        (STATE, HardState { term, vote: 0, commit: end.commit }.encode_to_vec()),
        (ENTRY, Entry { kind: CONF_CHANGE, term, index, data }.encode_to_vec()),
        (STATE, HardState { term, vote: 0, commit: index }.encode_to_vec()),
    ];
    frames(end.crc, records)
}

fn frames(mut crc: u32, records: impl IntoIterator<Item = (i64, Vec<u8>)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (kind, data) in records {
        crc = crc32c::crc32c_append(crc, &data);
        let record = Record { kind, crc, data: data.into() }.encode_to_vec();
        let padding = record.len().next_multiple_of(8) - record.len();
        let mark = if padding == 0 { 0 } else { (0x80 | padding as u64) << 56 };
        bytes.extend((record.len() as u64 | mark).to_le_bytes());
        bytes.extend(record);
        bytes.resize(bytes.len() + padding, 0);
    }
    bytes
}

/// Reads a segment, whose name says that its entries begin at `first`.
fn read(bytes: Bytes, first: u64) -> Result<End> {
    let mut end = End { index: first.saturating_sub(1), ..End::default() };
    while let Some(frame) = bytes[end.offset..].first_chunk().map(|frame| u64::from_le_bytes(*frame)) {
        let (start, length) = (end.offset + 8, (frame << 8 >> 8) as usize);
        let next = start + length + if frame >> 63 == 1 { (frame >> 56 & 7) as usize } else { 0 };
        if frame == 0 || next > bytes.len() {
            break;
        }
        let record = Record::decode(bytes.slice(start..start + length)).ok();
        let is_sound =
            |record: &Record| record.kind == CRC || record.crc == crc32c::crc32c_append(end.crc, &record.data);
        let Some(Record { kind, crc, data }) = record.filter(is_sound) else {
            ensure!(is_torn(&bytes, start..next), "the record at byte {} has a wrong checksum", end.offset);
            break;
        };
        match kind {
            METADATA => end.member = Some(First::decode(data)?.number),
            // A later record replaces the entries from its index on.
            ENTRY => end.index = Entry::decode(data)?.index,
            SNAPSHOT => end.index = end.index.max(First::decode(data)?.number),
            STATE => HardState::decode(data).map(|state| (end.term, end.commit) = (state.term, state.commit))?,
            CRC => {}
            _ => bail!("the record at byte {} is of the unknown kind {kind}", end.offset),
        }
        (end.offset, end.crc) = (next, crc);
    }
    Ok(end)
}

/// A write that never finished, and so was never acknowledged, leaves zeros where one of its sectors should be.
fn is_torn(bytes: &[u8], record: std::ops::Range<usize>) -> bool {
    let mut sectors = (record.start / SECTOR..record.end.div_ceil(SECTOR)).map(|sector| sector * SECTOR);
    sectors.any(|at| bytes[at.max(record.start)..(at + SECTOR).min(record.end)].iter().all(|byte| *byte == 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(index: u64, size: usize) -> (i64, Vec<u8>) {
        (ENTRY, Entry { kind: 0, term: 3, index, data: vec![7; size].into() }.encode_to_vec())
    }

    /// The last segment of member 9, from index 40, with room to spare.
    fn segment(records: Vec<(i64, Vec<u8>)>) -> Vec<u8> {
        let state = HardState { term: 3, vote: 9, commit: 38 }.encode_to_vec();
        let head = [(CRC, Vec::new()), (METADATA, First { number: 9 }.encode_to_vec()), (STATE, state)];
        let mut bytes = frames(0x1234, head.into_iter().chain(records));
        bytes.resize(8192, 0);
        bytes
    }

    fn removed_from(bytes: &[u8], own: u64) -> Result<End> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("0000000000000002-0000000000000028.wal");
        fs::write(&path, bytes)?;
        let outcome = remove_member(folder.path(), own, 5);
        let after = fs::read(&path)?;
        assert_eq!(outcome.is_err(), after == bytes);
        let end = outcome.and_then(|_| read(after.clone().into(), 40))?;
        assert!(after[end.offset..].iter().all(|byte| *byte == 0));
        Ok(end)
    }

    #[test]
    fn the_removal_follows_the_last_entry_wherever_that_is() {
        let snapshot = |number| (SNAPSHOT, First { number }.encode_to_vec());
        for (records, last) in [
            (vec![], 39),
            (vec![entry(40, 9), entry(41, 9), snapshot(30)], 41),
            (vec![entry(40, 9), entry(41, 9), entry(40, 3)], 40),
            (vec![entry(40, 9), snapshot(900)], 900),
        ] {
            let end = removed_from(&segment(records), 9).unwrap();
            assert_eq!((end.term, end.index, end.commit), (4, last + 1, last + 1));
        }
    }

    #[test]
    fn a_torn_write_is_dropped_and_damage_is_refused() {
        let whole = segment(vec![entry(40, 9), entry(41, 3000)]);
        let (mut torn, mut flipped) = (whole.clone(), whole.clone());
        torn[1024..1536].fill(0);
        flipped[1024] ^= 1;
        assert_eq!(removed_from(&torn, 9).unwrap().commit, 41);
        assert!(format!("{:#}", removed_from(&flipped, 9).unwrap_err()).contains("wrong checksum"));
        assert!(removed_from(&whole, 8).unwrap_err().to_string().contains("another member's"));
    }
}

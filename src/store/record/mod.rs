//! Writes as they are stored in the log and in a bucket.

pub(super) mod stored;

use stored::StoredWrite;

use super::disk::damaged;
use super::format::Version;
use super::format1;
use super::op::Write;
use crate::domain::Result;

/// Writes that were committed together: a frame of a log file, or an object of a bucket's log.
pub struct Record {
    /// The sequence number before the first write's.
    pub follows: u64,
    pub writes: Vec<Write>,
}

impl Record {
    /// Encodes a record in the current version.
    pub fn encode(follows: u64, writes: &[&Write]) -> Vec<u8> {
        let writes: Vec<_> = writes.iter().map(|&write| StoredWrite::from(write)).collect();
        postcard::to_vec(&(follows, writes)).expect("writes are plain data")
    }

    /// `version` is that of the file or object which holds the record.
    pub fn decode(version: Version, bytes: &[u8]) -> Result<Self> {
        if version == format1::VERSION {
            return format1::record(bytes).map(|(follows, writes)| Self { follows, writes });
        }
        let (follows, writes): (_, Vec<StoredWrite<'_>>) =
            postcard::from_bytes(bytes).map_err(damaged)?;
        let writes = writes.into_iter().map(Write::try_from).collect::<Result<_>>()?;
        Ok(Self { follows, writes })
    }

    pub(super) fn check_follows(&self, sequence: u64) -> Result<()> {
        if self.follows == sequence {
            return Ok(());
        }
        Err(damaged(format!("the writes before it, from number {}, are missing", sequence + 1)))
    }
}

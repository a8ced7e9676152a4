//! An object of the log: the writes that were committed together.

use std::io::Write;

use bytes::Bytes;

use crate::domain::{Error, Result};
use crate::store::{Magic, Record, Version};

/// Drawn at random, so that a writer whose answer was lost can tell its own batch.
pub type BatchId = [u8; 16];

pub struct Batch {
    pub id: BatchId,
    /// An encoded `store::Record`.
    pub payload: Bytes,
    version: Version,
}

impl Batch {
    pub fn encode(id: BatchId, record: &[u8]) -> Bytes {
        let mut bytes = Vec::with_capacity(record.len() + 128);
        let body = |out: &mut dyn Write| out.write_all(&id).and_then(|()| out.write_all(record));
        Magic::BATCH.wrap(&mut bytes, |out| body(out)).expect("memory takes every write");
        bytes.into()
    }

    pub fn decode(object: &Bytes) -> Result<Self> {
        let body = Magic::BATCH.unwrap(object, None)?;
        let (&id, record) =
            body.split_first_chunk().ok_or_else(|| Error::corrupt("it is cut short"))?;
        let version = Magic::BATCH.check_header(object)?;
        Ok(Self { id, payload: object.slice_ref(record), version })
    }

    pub fn record(&self) -> Result<Record> {
        Record::decode(self.version, &self.payload)
    }
}

/// What the log has after a sequence number.
pub enum Next {
    Batch(Batch),
    End,
    /// A store can only go on from a checkpoint.
    Reclaimed,
}

/// A batch as a listing shows it.
pub struct ListedBatch {
    pub follows: u64,
    pub bytes: u64,
}

impl ListedBatch {
    /// A batch's name ends with the sequence number of its first write.
    pub fn parse(name: &str, bytes: u64) -> Option<Self> {
        let first: u64 = name.rsplit('/').next()?.parse().ok()?;
        Some(Self { follows: first.checked_sub(1)?, bytes })
    }
}

//! Everything that is particular to format 1.

use bytes::Bytes;
use serde::Deserialize;

use super::disk::damaged;
use super::format::Version;
use super::record::{self, Record, StoredAttributes, StoredOp};
use crate::domain::{BlobKind, Blobs, Code, Item, Result};

pub(super) const VERSION: Version = Version(1);

/// An item had one blob: a likeness of this many bytes, and then a JPEG file.
const LIKENESS_BYTES: usize = 8 * 8 * 38;

#[derive(Deserialize)]
struct StoredItem<'a> {
    id: &'a str,
    code: &'a [u8],
    attributes: StoredAttributes<'a>,
    thumbnail: &'a [u8],
}

/// A record held bare ops, with no request ids.
pub(super) fn record(bytes: &[u8]) -> Result<Record> {
    let (follows, ops): (_, Vec<StoredOp<'_, StoredItem<'_>>>) =
        postcard::from_bytes(bytes).map_err(damaged)?;
    let read = |item: StoredItem<'_>| {
        Ok(Item {
            id: record::id(item.id)?,
            code: Code::stored(item.code),
            attributes: item.attributes.into(),
            blobs: blobs(item.thumbnail),
        })
    };
    let writes = ops.into_iter().map(|op| op.read(read).map(Into::into)).collect::<Result<_>>()?;
    Ok(Record { follows, writes })
}

pub(super) fn blobs(thumbnail: &[u8]) -> Blobs {
    let (likeness, jpeg) = thumbnail.split_at(thumbnail.len().min(LIKENESS_BYTES));
    let parts = [(BlobKind::LIKENESS, likeness), (BlobKind::THUMBNAIL, jpeg)].into_iter();
    let present = parts.filter(|(_, bytes)| !bytes.is_empty());
    present.map(|(kind, bytes)| (kind, Bytes::copy_from_slice(bytes))).collect()
}

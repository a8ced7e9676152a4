//! Reading the records and the segments of format 1.

use std::ops::Range;

use bytes::Bytes;
use serde::Deserialize;

use crate::domain::{BlobKind, Blobs, Code, Item, Result};
use crate::store::disk::damaged;
use crate::store::format::{HEADER, Magic, Version};
use crate::store::op::Write;
use crate::store::record::stored::{self, StoredAttributes, StoredOp};
use crate::store::segment::{Outline, Section, Segment};

pub(in crate::store) const VERSION: Version = Version(1);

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
pub(in crate::store) fn record(bytes: &[u8]) -> Result<(u64, Vec<Write>)> {
    let (follows, ops): (_, Vec<StoredOp<'_, StoredItem<'_>>>) =
        postcard::from_bytes(bytes).map_err(damaged)?;
    let read = |item: StoredItem<'_>| {
        Ok(Item {
            id: stored::id(item.id)?,
            code: Code::stored(item.code),
            attributes: item.attributes.into(),
            blobs: blobs(item.thumbnail),
        })
    };
    let writes = ops.into_iter().map(|op| op.read(read).map(Into::into)).collect::<Result<_>>()?;
    Ok((follows, writes))
}

/// A segment had these sections in this order, and a footer with the length of each. The two gaps
/// are where each rank's thumbnail ends, and the thumbnails.
const ORDER: [Option<Section>; 17] = [
    Some(Section::Planes),
    Some(Section::IdEntries),
    Some(Section::IdRestarts),
    Some(Section::IdFilter),
    Some(Section::TermEntries),
    Some(Section::TermRestarts),
    Some(Section::ItemStarts),
    Some(Section::ItemTerms),
    Some(Section::TermStarts),
    Some(Section::TermRows),
    None,
    None,
    Some(Section::RankOfRow),
    Some(Section::RowOfRank),
    Some(Section::LeastRankOfTile),
    Some(Section::Cells),
    Some(Section::Centres),
];

/// But for the thumbnails, every section means what it does today.
pub(in crate::store) fn outline(body: &[u8]) -> Result<Outline> {
    split(body).map(|(outline, _)| outline)
}

fn split(body: &[u8]) -> Result<(Outline, Vec<Range<usize>>)> {
    type Footer = [u64; 2 + ORDER.len()];
    let malformed = || damaged("its sections do not add up");
    let footer_at = body.len().checked_sub(size_of::<Footer>()).ok_or_else(malformed)?;
    let [bits, rows, lengths @ ..]: Footer = bytemuck::pod_read_unaligned(&body[footer_at..]);
    let (mut outline, mut thumbnails, mut end) = (Outline::new(bits, rows)?, Vec::new(), HEADER);
    for (section, length) in ORDER.into_iter().zip(lengths) {
        let range = end..end + (length as usize).min(body.len());
        end = range.end.next_multiple_of(64);
        match section {
            Some(section) => outline.sections[section as usize] = range,
            None => thumbnails.push(range),
        }
    }
    if end == HEADER + footer_at { Ok((outline, thumbnails)) } else { Err(malformed()) }
}

/// The thumbnail of each rank, if the segment is of format 1 and has any.
pub(super) fn thumbnails<'a>(segment: &'a Segment) -> Option<impl Fn(u32) -> &'a [u8]> {
    let file = segment.bytes();
    Magic::SEGMENT.check_header(file).ok().filter(|&version| version == VERSION)?;
    let (_, ranges) = split(&file[HEADER..file.len() - 4]).ok()?;
    let ends: &[u64] = bytemuck::cast_slice(&file[ranges[0].clone()]);
    let bytes = &file[ranges[1].clone()];
    let end = move |rank: u32| ends.get(rank as usize).map_or(0, |&end| end as usize);
    (!bytes.is_empty())
        .then_some(move |rank: u32| &bytes[rank.checked_sub(1).map_or(0, end)..end(rank)])
}

pub(super) fn blobs(thumbnail: &[u8]) -> Blobs {
    let (likeness, jpeg) = thumbnail.split_at(thumbnail.len().min(LIKENESS_BYTES));
    let parts = [(BlobKind::LIKENESS, likeness), (BlobKind::THUMBNAIL, jpeg)].into_iter();
    let present = parts.filter(|(_, bytes)| !bytes.is_empty());
    present.map(|(kind, bytes)| (kind, Bytes::copy_from_slice(bytes))).collect()
}

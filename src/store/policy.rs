//! When to seal, and which files to rewrite.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::blobs::{BlobFile, BlobSet};
use super::part::Part;

/// The sizes that trade memory for fewer, larger files.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Writes are sealed into segments once the log holds about this much.
    pub seal_bytes: usize,
    /// No merge makes a larger segment.
    pub segment_bytes: usize,
    /// Smaller segments are not searched for clusters.
    pub group_rows: usize,
    /// The memory in which a merge reorders codes, and the size of a blob file.
    pub window_bytes: usize,
    /// The least that is set aside on the disk for deletions.
    pub reserve_bytes: u64,
    /// Deleted data leaves the files within this time. The rewriting starts after half of it.
    pub erase_within: Duration,
    /// How long a write on a full disk waits for the space that a deletion is giving back.
    pub reclaim_wait: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            seal_bytes: 12 << 20,
            segment_bytes: 1 << 30,
            group_rows: 50_000,
            window_bytes: 16 << 20,
            reserve_bytes: 256 << 10,
            erase_within: Duration::from_secs(24 * 60 * 60),
            reclaim_wait: Duration::from_secs(5),
        }
    }
}

impl Tuning {
    /// Keeps each file a small part of the disk, so that there is room to rewrite it.
    pub(super) fn fitted_to(self, disk_bytes: u64) -> Self {
        let most = usize::try_from(disk_bytes / 32).unwrap_or(usize::MAX);
        let [seal_bytes, segment_bytes, window_bytes] =
            [self.seal_bytes, self.segment_bytes, self.window_bytes].map(|bytes| bytes.min(most));
        Self { seal_bytes, segment_bytes, window_bytes, ..self }
    }

    /// With this much unsealed, writes wait.
    pub(super) fn backlog_limit(&self) -> usize {
        self.seal_bytes * 2
    }

    /// However few and steady the writes, they are sealed once the oldest has waited this long.
    pub(super) fn longest_unsealed(&self) -> Duration {
        (self.erase_within / 8).min(Duration::from_secs(600))
    }

    fn quick_bytes(&self) -> usize {
        self.segment_bytes.min(QUICK_BYTES)
    }
}

/// Writes are also sealed once none has come for this long.
pub(super) const IDLE: Duration = Duration::from_secs(5);

/// A merge up to this size takes under a second. Larger ones wait their turn, and a shutdown ends them.
pub(super) const QUICK_BYTES: usize = 64 << 20;

/// The writer merges only segments so small that no write notices.
const IN_MEMORY_BYTES: usize = 1 << 20;

/// Segments that fit in this are merged at once, so that a small collection is one file.
const TINY_BYTES: usize = 256 << 10;

/// The heap that a merge takes for each row, about two bytes, is bounded by this.
const MOST_ROWS: usize = 1 << 25;

/// The number of files of about one size that are worth merging.
const FAN_IN: usize = 8;

/// About how large a part would be without its dead rows, and grouped.
pub(super) fn size(part: &Part) -> usize {
    part.segment.bytes().len() * part.count() / part.segment.rows() + 9 * part.count()
}

pub(super) fn merge_in_memory(parts: &[Part]) -> Option<Vec<Part>> {
    let size = |part: &Part| part.segment.bytes().len();
    similar(parts.iter(), IN_MEMORY_BYTES, size, |count, _| count >= FAN_IN)
}

/// The unsealed parts that go into the next file.
pub(super) fn seal(parts: &[Part], tuning: &Tuning) -> Vec<Part> {
    let (mut chosen, mut bytes) = (Vec::new(), 0);
    for part in parts.iter().filter(|part| !part.is_sealed()) {
        bytes += size(part);
        if bytes > tuning.quick_bytes() && !chosen.is_empty() {
            break;
        }
        chosen.push(part.clone());
    }
    chosen
}

/// A segment that is a quarter dead, or else several that are small.
pub(super) fn compact(parts: &[Part], tuning: &Tuning) -> Option<Vec<Part>> {
    let sealed = || parts.iter().filter(|part| part.is_sealed());
    if let Some(wasteful) = sealed().find(|part| part.count() * 4 <= part.segment.rows() * 3) {
        return Some(vec![wasteful.clone()]);
    }
    let limit = tuning.quick_bytes();
    let tiny = || sealed().filter(|part| size(part) <= TINY_BYTES.min(limit) / 2).take(2);
    similar(sealed(), limit, size, |count, bytes| count >= FAN_IN || bytes > limit * 3 / 4)
        .or_else(|| (tiny().count() == 2).then(|| tiny().cloned().collect()))
}

/// Segments that make a large one. While writes keep coming, only a full one is worth its cost.
pub(super) fn merge_large(parts: &[Part], tuning: &Tuning, is_idle: bool) -> Option<Vec<Part>> {
    let limit = tuning.segment_bytes;
    let size = |part: &Part| size(part).max(part.count() * (limit / MOST_ROWS + 1));
    let large = parts.iter().filter(|part| part.is_sealed() && size(part) > QUICK_BYTES / 4);
    similar(large, limit, size, |count, bytes| is_idle && count >= FAN_IN || bytes > limit * 3 / 4)
}

/// Whether a segment is due to be searched for clusters.
pub(super) fn should_group(part: &Part, tuning: &Tuning) -> bool {
    part.is_sealed() && !part.examined && part.count() >= tuning.group_rows
}

/// Whether a quarter of the records in a collection's blob files are dead.
pub(super) fn has_dead_blobs(blobs: &BlobSet) -> bool {
    blobs.is_sealed() && !blobs.files.is_empty() && blobs.live * 4 <= blobs.stored() * 3
}

/// Neighbouring blob files that are small, as a trickle of writes leaves them.
pub(super) fn small_blob_files<'a>(
    blobs: &'a BlobSet,
    tuning: &Tuning,
) -> Option<&'a [Arc<BlobFile>]> {
    blobs.files.windows(FAN_IN).find(|run| {
        let sizes = || run.iter().map(|file| file.entry.bytes);
        let keys = run[FAN_IN - 1].entry.key_range().end - run[0].entry.first_key;
        let total: u64 = sizes().sum();
        total + 8 * keys <= tuning.window_bytes as u64 && sizes().all(|bytes| bytes * 2 <= total)
    })
}

/// The first run of parts, by falling size, that fits the limit, is `enough` in count or bytes,
/// and at least doubles its largest, so that no row is rewritten more than a few times.
fn similar<'a>(
    parts: impl Iterator<Item = &'a Part>,
    limit: usize,
    size: impl Fn(&Part) -> usize,
    enough: impl Fn(usize, usize) -> bool,
) -> Option<Vec<Part>> {
    let mut small: Vec<_> = parts.map(|part| (size(part), part)).collect();
    small.retain(|&(size, _)| size <= limit / 2);
    small.sort_by_key(|&(size, _)| Reverse(size));
    (0..small.len()).find_map(|first| {
        let (mut run, mut bytes) = (Vec::new(), 0);
        for &(size, part) in &small[first..] {
            if bytes + size <= limit {
                bytes += size;
                run.push(part);
            }
        }
        let worthwhile = run.len() > 1 && enough(run.len(), bytes) && small[first].0 * 2 <= bytes;
        worthwhile.then(|| run.into_iter().cloned().collect())
    })
}

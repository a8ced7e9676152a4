//! When to seal, and which segments to merge.

use std::time::Duration;

use super::collection::Part;

/// The sizes that trade memory for fewer, larger files.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Writes are sealed into segments once the log holds about this much.
    pub seal_bytes: usize,
    /// No merge makes a larger segment, so this bounds the memory that one takes.
    pub segment_bytes: usize,
    /// Smaller segments are not searched for clusters.
    pub group_rows: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { seal_bytes: 12 << 20, segment_bytes: 48 << 20, group_rows: 50_000 }
    }
}

impl Tuning {
    /// With this much unsealed, writes wait for the keeper.
    pub(super) fn backlog_limit(&self) -> usize {
        self.seal_bytes * 2
    }
}

/// Writes are also sealed once none has come for this long.
pub(super) const IDLE: Duration = Duration::from_secs(5);

/// The writer merges only segments so small that no write notices.
const IN_MEMORY_BYTES: usize = 1 << 20;

/// The number of segments of about one size that are worth merging.
const FAN_IN: usize = 8;

pub(super) fn merge_in_memory(parts: &[Part]) -> Option<Vec<Part>> {
    similar(parts, IN_MEMORY_BYTES, |part| part.segment.bytes().len(), |count, _| count >= FAN_IN)
}

/// A segment that is a quarter dead, or else several that are small.
pub(super) fn compact(parts: &[Part], tuning: &Tuning) -> Option<Vec<Part>> {
    let wasteful = parts.iter().find(|part| part.count() * 4 <= part.segment.rows() * 3);
    let limit = tuning.segment_bytes;
    let enough = |count, bytes| count >= FAN_IN || bytes > limit * 3 / 4;
    wasteful
        .map(|part| vec![part.clone()])
        .or_else(|| similar(parts, limit, Part::live_bytes, enough))
}

/// The first run of parts, by falling size, that fits the limit, is `enough` in count or bytes,
/// and at least doubles its largest, so that no row is rewritten more than a few times.
fn similar(
    parts: &[Part],
    limit: usize,
    size: impl Fn(&Part) -> usize,
    enough: impl Fn(usize, usize) -> bool,
) -> Option<Vec<Part>> {
    let mut small: Vec<_> = parts.iter().filter(|part| size(part) <= limit / 2).collect();
    small.sort_by_key(|part| std::cmp::Reverse(size(part)));
    (0..small.len()).find_map(|first| {
        let (mut run, mut bytes) = (Vec::new(), 0);
        for &part in &small[first..] {
            if bytes + size(part) <= limit {
                bytes += size(part);
                run.push(part);
            }
        }
        let worthwhile = run.len() > 1 && enough(run.len(), bytes) && size(run[0]) * 2 <= bytes;
        worthwhile.then(|| run.into_iter().cloned().collect())
    })
}

//! The request ids of recent writes, so that a write which is sent again takes effect once.
//!
//! They are kept in sorted, immutable runs, which snapshots share and which are written to files once.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

/// At least this many of the latest request ids are remembered.
const REMEMBERED: usize = 1_000_000;

/// Runs are merged up to this length, and forgotten whole.
const LONGEST_RUN: usize = 1 << 16;

const SHORT_RUN: usize = 1024;

/// What tells one write from another, however often it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RequestId(pub(super) [u8; 16]);

impl RequestId {
    /// Hashes a caller's id with a digest of what the request asks. An id that is reused for another
    /// request is thus another id, and that write is not dropped.
    pub fn new(id: &str, request: u64) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128_with_seed(id.as_bytes(), request).to_le_bytes())
    }

    /// The id of one of the several writes that a request takes.
    pub fn part(self, number: usize) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128_with_seed(&self.0, number as u64).to_le_bytes())
    }
}

/// What a write came to. Files hold these as they lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Receipt {
    pub request: RequestId,
    pub sequence: u64,
    pub deleted: u64,
}

/// Receipts in the order of their request ids.
pub(super) type Run = Arc<[Receipt]>;

/// The oldest run is first.
#[derive(Clone, Default)]
pub(super) struct Requests(pub Vec<Run>);

impl Requests {
    pub fn find(&self, request: RequestId) -> Option<Receipt> {
        self.0.iter().rev().find_map(|run| {
            run.binary_search_by_key(&request, |receipt| receipt.request).ok().map(|at| run[at])
        })
    }

    /// The runs as files hold them: the short ones at the end are joined, to keep the files few.
    pub fn files(&self) -> Vec<Run> {
        let short = self.0.iter().rev().take_while(|run| run.len() < SHORT_RUN).count();
        let (long, short) = self.0.split_at(self.0.len() - short);
        let joined = short.iter().map(|run| run.iter().copied());
        let joined: Run = joined.kmerge_by(|a, b| a.request < b.request).collect();
        long.iter().cloned().chain((!joined.is_empty()).then_some(joined)).collect()
    }

    pub fn add(&mut self, mut receipts: Vec<Receipt>) {
        if receipts.is_empty() {
            return;
        }
        receipts.sort_unstable_by_key(|receipt| receipt.request);
        while let Some(last) = self.0.pop_if(|last| {
            last.len() <= 2 * receipts.len() && last.len() + receipts.len() <= LONGEST_RUN
        }) {
            receipts =
                last.iter().copied().merge_by(receipts, |a, b| a.request <= b.request).collect();
        }
        self.0.push(receipts.into());
        while self.0[1..].iter().map(|run| run.len()).sum::<usize>() >= REMEMBERED {
            self.0.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_million_are_remembered_in_few_runs_and_older_ones_go() {
        let id = |number: u64| RequestId::new("id", number);
        let mut requests = Requests::default();
        for numbers in &(0..1_200_000).chunks(700) {
            let receipt = |sequence| Receipt { request: id(sequence), sequence, deleted: 0 };
            requests.add(numbers.map(receipt).collect());
            assert!(requests.0.len() < 48);
        }
        for number in (200_000..1_200_000).step_by(997) {
            assert_eq!(requests.find(id(number)).map(|receipt| receipt.sequence), Some(number));
        }
        assert_eq!(requests.find(id(100_000)), None);
    }
}

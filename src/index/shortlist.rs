//! The k nearest: first for one thread in one segment, then for the whole query.
//!
//! Within a segment, rank order is id order, so (distance, rank) decides everything and no id is
//! read until the end. Between threads and segments only the k-th distance is shared.

use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Match, Query};
use crate::domain::Width;
use crate::hamming::{Collector, Pattern, RowSet};
use crate::store::{Part, Selection};

/// A distance and a rank, packed so that they order as that pair.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key(u64);

impl Key {
    fn new(distance: u32, rank: u32) -> Self {
        Self(u64::from(distance) << 32 | u64::from(rank))
    }

    fn distance(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn rank(self) -> u32 {
        self.0 as u32
    }
}

/// What the threads share about one query.
pub(super) struct Search<'a> {
    pub query: &'a Query,
    pub pattern: Pattern,
    /// At least k matches are this near, or else it is the radius.
    bound: AtomicU32,
    /// Keys with their parts' numbers.
    found: Mutex<Vec<(Key, usize)>>,
}

impl<'a> Search<'a> {
    pub fn new(query: &'a Query, width: Width) -> Self {
        let radius = query.max_distance.unwrap_or(u32::MAX).min(width.bits() as u32);
        let pattern = Pattern::new(&query.code, width);
        Self { query, pattern, bound: AtomicU32::new(radius), found: Mutex::default() }
    }

    pub fn bound(&self) -> u32 {
        self.bound.load(Relaxed)
    }

    pub fn matches(&self, parts: &[Part]) -> Vec<Match> {
        let mut found = self.found.lock();
        // Several threads may each have brought k ties from one part, of which only k can win.
        found.sort_unstable_by_key(|&(key, part)| (part, key));
        let contenders =
            found.chunk_by(|a, b| a.1 == b.1).flat_map(|run| run.iter().take(self.query.k));
        let mut matches: Vec<_> = contenders
            .map(|&(key, part)| {
                let (distance, rank) = (key.distance(), key.rank());
                Match { distance, id: parts[part].segment.id(rank), part, rank }
            })
            .collect();
        matches.sort_unstable();
        matches.truncate(self.query.k);
        matches
    }

    fn add(&self, keys: Vec<Key>, part: usize) {
        let mut found = self.found.lock();
        found.extend(keys.into_iter().map(|key| (key, part)));
        if found.len() >= self.query.k {
            let kth = found.select_nth_unstable(self.query.k - 1).1.0.distance();
            self.bound.fetch_min(kth, Relaxed);
            found.retain(|(key, _)| key.distance() <= kth);
        }
    }
}

/// One query's view of one part.
pub(super) struct Scope<'a> {
    pub search: &'a Search<'a>,
    pub part: &'a Part,
    number: usize,
    selection: Option<Selection<'a>>,
    /// Keys before this were on earlier pages.
    floor: Key,
    /// Tiles that were scanned ahead of the rest, and must not be counted twice.
    pub visited: Range<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(search: &'a Search<'a>, parts: &'a [Part], number: usize) -> Self {
        let (part, query) = (&parts[number], search.query);
        let selection = query.filter.as_ref().map(|filter| Selection::new(&part.segment, filter));
        let floor = query.after.as_ref().map_or(Key::default(), |(distance, id)| {
            Key::new(*distance, part.segment.ranks_up_to(id.as_str()))
        });
        Self { search, part, number, selection, floor, visited: 0..0 }
    }

    /// The rows that pass the filter, if there is one and they have been listed.
    pub fn mask(&self) -> Option<&RowSet> {
        self.selection.as_ref().and_then(Selection::listed)
    }
}

/// The nearest rows that one thread has seen in a scope. Dropping it hands them to the search.
pub(super) struct Shortlist<'a> {
    pub scope: &'a Scope<'a>,
    nearest: BinaryHeap<Key>,
    /// The k-th key, once there are k.
    worst: Key,
}

impl<'a> Shortlist<'a> {
    pub fn new(scope: &'a Scope<'a>) -> Self {
        Self { scope, nearest: BinaryHeap::new(), worst: Key(u64::MAX) }
    }
}

impl Collector for Shortlist<'_> {
    fn bound(&self) -> u32 {
        self.scope.search.bound()
    }

    /// A tie with the k-th can only win with a lower rank, which most tiles do not have.
    fn bound_in(&self, tile: usize) -> Option<u32> {
        if self.scope.visited.contains(&tile) {
            return None;
        }
        let bound = self.bound();
        let best_tie = Key::new(bound, self.scope.part.segment.least_rank_in(tile));
        if best_tie < self.worst { Some(bound) } else { bound.checked_sub(1) }
    }

    fn offer(&mut self, row: u32, distance: u32) {
        let Scope { search, part, selection, floor, .. } = self.scope;
        if distance > search.bound() {
            return;
        }
        let key = Key::new(distance, part.segment.rank_of(row));
        let wanted = (*floor..self.worst).contains(&key)
            && part.is_live(row)
            && selection.as_ref().is_none_or(|selection| selection.contains(row));
        if !wanted {
            return;
        }
        if self.nearest.len() < search.query.k {
            self.nearest.push(key);
        } else if let Some(mut worst) = self.nearest.peek_mut() {
            *worst = key;
        }
        if let Some(&worst) = self.nearest.peek().filter(|_| self.nearest.len() == search.query.k) {
            self.worst = worst;
            if worst.distance() < search.bound() {
                search.bound.fetch_min(worst.distance(), Relaxed);
            }
        }
    }
}

impl Drop for Shortlist<'_> {
    fn drop(&mut self) {
        if !self.nearest.is_empty() {
            self.scope.search.add(std::mem::take(&mut self.nearest).into_vec(), self.scope.number);
        }
    }
}

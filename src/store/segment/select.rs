//! A filter, applied to one segment.
//!
//! A scan asks about few rows when the filter is broad, so testing each against its terms is
//! cheapest; when it is narrow, listing its rows from the index is. Which one a filter is cannot
//! always be told beforehand, so a selection tests until that has cost as much as listing would,
//! and then lists.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicIsize, Ordering};

use super::{Segment, term};
use crate::domain::filter::{Condition, Filter, Test};
use crate::hamming::RowSet;

/// Testing one row costs about as much as listing this many.
const TEST_COST: usize = 64;

/// A filter that keeps at most one row in this many is listed at once.
const NARROW: usize = 32;

pub struct Selection<'a> {
    segment: &'a Segment,
    predicate: Predicate,
    rows: OnceLock<RowSet>,
    /// The tests that may still fail before the rows are listed.
    patience: AtomicIsize,
}

impl<'a> Selection<'a> {
    pub fn new(segment: &'a Segment, filter: &Filter) -> Self {
        let predicate = Predicate::new(segment, filter);
        let patience = AtomicIsize::new((predicate.cost(segment) / TEST_COST) as isize);
        let selection = Self { segment, predicate, rows: OnceLock::new(), patience };
        if selection.predicate.at_most(segment) <= segment.rows / NARROW {
            selection.rows();
        }
        selection
    }

    /// The matching rows, dead ones included.
    pub fn rows(&self) -> &RowSet {
        self.rows.get_or_init(|| self.predicate.list(self.segment))
    }

    /// The same, if they have been listed.
    pub fn listed(&self) -> Option<&RowSet> {
        self.rows.get()
    }

    pub fn contains(&self, row: u32) -> bool {
        if let Some(rows) = self.listed() {
            return rows.contains(row);
        }
        let matches = self.predicate.test(self.segment, row);
        if !matches && self.patience.fetch_sub(1, Ordering::Relaxed) == 0 {
            self.rows();
        }
        matches
    }
}

enum Predicate {
    /// The row has a term in one of these ranges, which are sorted and apart.
    Terms(Vec<Range<u32>>),
    /// Narrowest first.
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    Not(Box<Predicate>),
}

impl Predicate {
    fn new(segment: &Segment, filter: &Filter) -> Self {
        match filter {
            Filter::Field(condition) => Self::terms(ranges(segment, condition)),
            Filter::Not(inner) => Self::Not(Box::new(Self::new(segment, inner))),
            Filter::All(filters) => {
                let mut parts = Self::joined(segment, filters);
                parts.sort_by_cached_key(|part| part.at_most(segment));
                Self::All(parts)
            }
            Filter::Any(filters) => {
                let (mut ranges, mut parts) = (Vec::new(), Vec::new());
                for filter in filters {
                    match Self::new(segment, filter) {
                        Self::Terms(more) => ranges.extend(more),
                        other => parts.push(other),
                    }
                }
                parts.push(Self::terms(ranges));
                Self::Any(parts)
            }
        }
    }

    /// The parts of a conjunction. Conditions on an attribute that has one value an item become
    /// one part, so that `n >= 5 AND n < 6` is a narrow range and not two broad ones.
    fn joined(segment: &Segment, filters: &[Filter]) -> Vec<Self> {
        let (mut parts, mut by_field) = (Vec::new(), BTreeMap::<&str, Vec<Range<u32>>>::new());
        for filter in filters {
            match (filter, Self::new(segment, filter)) {
                (Filter::Field(condition), Self::Terms(ranges))
                    if !has_lists(segment, &condition.field) =>
                {
                    let so_far = by_field.entry(&condition.field).or_insert_with(|| ranges.clone());
                    *so_far = overlaps(so_far, &ranges);
                }
                (_, part) => parts.push(part),
            }
        }
        parts.extend(by_field.into_values().map(Self::Terms));
        parts
    }

    fn terms(mut ranges: Vec<Range<u32>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let joined = later.start <= earlier.end;
            if joined {
                earlier.end = earlier.end.max(later.end);
            }
            joined
        });
        Self::Terms(ranges)
    }

    /// The index entries that listing reads.
    fn cost(&self, segment: &Segment) -> usize {
        match self {
            Self::Terms(ranges) => ranges.iter().map(|r| segment.rows_with(r.clone()).len()).sum(),
            Self::All(parts) | Self::Any(parts) => parts.iter().map(|p| p.cost(segment)).sum(),
            Self::Not(inner) => inner.cost(segment),
        }
    }

    /// No more rows than this match.
    fn at_most(&self, segment: &Segment) -> usize {
        match self {
            Self::Terms(_) => self.cost(segment),
            Self::All(parts) => parts[0].at_most(segment),
            Self::Any(parts) => parts.iter().map(|part| part.at_most(segment)).sum(),
            Self::Not(_) => segment.rows,
        }
    }

    fn test(&self, segment: &Segment, row: u32) -> bool {
        match self {
            Self::Terms(ranges) => segment.terms_of(segment.rank_of(row)).iter().any(|&term| {
                let next = ranges.partition_point(|range| range.end <= term);
                ranges.get(next).is_some_and(|range| range.start <= term)
            }),
            Self::All(parts) => parts.iter().all(|part| part.test(segment, row)),
            Self::Any(parts) => parts.iter().any(|part| part.test(segment, row)),
            Self::Not(inner) => !inner.test(segment, row),
        }
    }

    fn list(&self, segment: &Segment) -> RowSet {
        match self {
            Self::Terms(ranges) => {
                let mut rows = RowSet::empty(segment.rows);
                for range in ranges {
                    rows.extend(segment.rows_with(range.clone()).iter().copied());
                }
                rows
            }
            Self::All(parts) => {
                let mut rows = parts[0].list(segment);
                for part in &parts[1..] {
                    if parts[0].at_most(segment) * TEST_COST < part.cost(segment) {
                        rows.retain(|row| part.test(segment, row));
                    } else {
                        rows.intersect(&part.list(segment));
                    }
                }
                rows
            }
            Self::Any(parts) => {
                let mut rows = parts[0].list(segment);
                parts[1..].iter().for_each(|part| rows.unite(&part.list(segment)));
                rows
            }
            Self::Not(inner) => {
                let mut rows = inner.list(segment);
                rows.invert();
                rows
            }
        }
    }
}

fn has_lists(segment: &Segment, field: &str) -> bool {
    let [start, end] = term::around_elements(field).map(|key| segment.terms().below(&key));
    start < end
}

/// What two sorted lists of ranges have in common.
fn overlaps(ours: &[Range<u32>], theirs: &[Range<u32>]) -> Vec<Range<u32>> {
    let within = |range: &Range<u32>| {
        let (start, end) = (range.start, range.end);
        let later = &theirs[theirs.partition_point(|other| other.end <= start)..];
        later
            .iter()
            .take_while(move |other| other.start < end)
            .map(move |other| other.start.max(start)..other.end.min(end))
    };
    ours.iter().flat_map(within).collect()
}

/// The segment's terms that meet a condition.
fn ranges(segment: &Segment, Condition { field, test, .. }: &Condition) -> Vec<Range<u32>> {
    let terms = segment.terms();
    // A term equal to the limit falls before the cut if `past` is set, and otherwise after it.
    let cuts = |limit, past: bool| {
        term::equal_to(field, limit).into_iter().map(move |key| {
            let [start, end] = term::around_kind(field, &key).map(|key| terms.below(&key));
            (start, if past { terms.up_to(&key) } else { terms.below(&key) }, end)
        })
    };
    match test {
        Test::Present => {
            let [start, end] = term::around_name(field).map(|key| terms.below(&key));
            std::iter::once(start..end).collect()
        }
        Test::OneOf(literals) => {
            let keys = literals.iter().flat_map(|literal| term::equal_to(field, literal));
            keys.filter_map(|key| terms.search(&key).ok()).map(|term| term..term + 1).collect()
        }
        Test::Below { limit, or_equal } => {
            cuts(limit, *or_equal).map(|(start, cut, _)| start..cut).collect()
        }
        Test::Above { limit, or_equal } => {
            cuts(limit, !or_equal).map(|(_, cut, end)| cut..end).collect()
        }
    }
}

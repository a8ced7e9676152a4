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

/// Testing one row against one condition costs about as much as listing this many.
const TEST_COST: usize = 64;

/// A filter that keeps at most one row in this many is listed at once.
const NARROW: usize = 32;

/// A match counts against the patience only if a test has more conditions than this. A scan stops
/// asking once it has its matches, but a listing does not.
const SHORT_TEST: usize = 8;

pub struct Selection<'a> {
    segment: &'a Segment,
    predicate: Predicate,
    rows: OnceLock<RowSet>,
    /// The tests that may still be made before the rows are listed.
    patience: AtomicIsize,
}

impl<'a> Selection<'a> {
    pub fn new(segment: &'a Segment, filter: &Filter) -> Self {
        let predicate = Predicate::new(segment, filter);
        let patience = AtomicIsize::new((predicate.cost / predicate.test_cost()) as isize);
        let selection = Self { segment, predicate, rows: OnceLock::new(), patience };
        if selection.predicate.at_most <= segment.rows / NARROW {
            selection.rows();
        }
        selection
    }

    /// The index entries and words of row sets that listing the rows would read. A selection does
    /// about twice this much at the most, however it is used.
    pub fn cost(segment: &Segment, filter: &Filter) -> usize {
        Predicate::new(segment, filter).cost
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
        let counts = !matches || self.predicate.conditions > SHORT_TEST;
        if counts && self.patience.fetch_sub(1, Ordering::Relaxed) <= 0 {
            self.rows();
        }
        matches
    }
}

struct Predicate {
    node: Node,
    /// The number of [`Node::Terms`] in it.
    conditions: usize,
    /// No more rows than this match.
    at_most: usize,
    /// See [`Selection::cost`].
    cost: usize,
}

enum Node {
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
            Filter::Field(condition) => Self::terms(segment, ranges(segment, condition)),
            Filter::Not(inner) => Self::new(segment, inner).negated(segment),
            Filter::All(filters) => Self::all(segment, filters),
            Filter::Any(filters) => {
                Self::any(segment, filters.iter().map(|filter| Self::new(segment, filter)))
            }
        }
    }

    fn terms(segment: &Segment, mut ranges: Vec<Range<u32>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let joined = later.start <= earlier.end;
            if joined {
                earlier.end = earlier.end.max(later.end);
            }
            joined
        });
        let cost = ranges.iter().map(|range| segment.rows_with(range.clone()).len()).sum();
        Self { node: Node::Terms(ranges), conditions: 1, at_most: segment.rows.min(cost), cost }
    }

    fn negated(self, segment: &Segment) -> Self {
        if let Node::Not(inner) = self.node {
            return *inner;
        }
        let (conditions, cost) = (self.conditions, self.cost + set_cost(segment));
        Self { node: Node::Not(Box::new(self)), conditions, at_most: segment.rows, cost }
    }

    /// All the ranges of terms become one part, and a part that matches nothing is left out.
    fn any(segment: &Segment, alternatives: impl IntoIterator<Item = Self>) -> Self {
        let (mut ranges, mut parts) = (Vec::new(), Vec::new());
        for alternative in alternatives.into_iter().filter(|part| part.at_most > 0) {
            match alternative.node {
                Node::Terms(more) => ranges.extend(more),
                _ => parts.push(alternative),
            }
        }
        if !ranges.is_empty() || parts.is_empty() {
            parts.push(Self::terms(segment, ranges));
        }
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let sum = |of: fn(&Self) -> usize| parts.iter().map(of).sum::<usize>();
        Self {
            conditions: sum(|part| part.conditions),
            at_most: sum(|part| part.at_most).min(segment.rows),
            cost: sum(|part| part.cost),
            node: Node::Any(parts),
        }
    }

    /// Conditions on an attribute that has one value an item become one part, so that
    /// `n >= 5 AND n < 6` is a narrow range and not two broad ones. So do all the negations, since
    /// `a != 1 AND a != 2` is `NOT (a = 1 OR a = 2)`.
    fn all(segment: &Segment, filters: &[Filter]) -> Self {
        let (mut parts, mut excluded) = (Vec::new(), Vec::new());
        let mut by_field = BTreeMap::<&str, Vec<Range<u32>>>::new();
        for filter in filters {
            let part = Self::new(segment, filter);
            match (filter, part.node) {
                (Filter::Field(condition), Node::Terms(ranges))
                    if !has_lists(segment, &condition.field) =>
                {
                    let so_far = by_field.entry(&condition.field).or_insert_with(|| ranges.clone());
                    *so_far = overlaps(so_far, &ranges);
                }
                (_, Node::Not(inner)) => excluded.push(*inner),
                (_, node) => parts.push(Self { node, ..part }),
            }
        }
        parts.extend(by_field.into_values().map(|ranges| Self::terms(segment, ranges)));
        if !excluded.is_empty() {
            parts.push(Self::any(segment, excluded).negated(segment));
        }
        parts.sort_by_key(|part| part.at_most);
        let at_most = parts[0].at_most;
        if parts.len() == 1 || at_most == 0 {
            return parts.swap_remove(0);
        }
        let cost = Self::walk_cost(segment, &parts);
        let cost = cost.unwrap_or_else(|| Self::intersection_cost(segment, &parts));
        let conditions = parts.iter().map(|part| part.conditions).sum();
        Self { conditions, at_most, cost, node: Node::All(parts) }
    }

    fn test_cost(&self) -> usize {
        TEST_COST * self.conditions
    }

    /// The cost of testing each row of this against another part.
    fn sifting_cost(&self, other: &Self) -> usize {
        self.at_most * other.test_cost()
    }

    fn test(&self, segment: &Segment, row: u32) -> bool {
        match &self.node {
            Node::Terms(ranges) => segment.terms_of(segment.rank_of(row)).iter().any(|&term| {
                let next = ranges.partition_point(|range| range.end <= term);
                ranges.get(next).is_some_and(|range| range.start <= term)
            }),
            Node::All(parts) => parts.iter().all(|part| part.test(segment, row)),
            Node::Any(parts) => parts.iter().any(|part| part.test(segment, row)),
            Node::Not(inner) => !inner.test(segment, row),
        }
    }

    fn list(&self, segment: &Segment) -> RowSet {
        match &self.node {
            Node::Not(inner) => {
                let mut rows = inner.list(segment);
                rows.invert();
                rows
            }
            Node::All(parts) if Self::walk_cost(segment, parts).is_none() => {
                let mut rows = parts[0].list(segment);
                for part in &parts[1..] {
                    if parts[0].sifting_cost(part) < part.cost {
                        rows.retain(|row| part.test(segment, row));
                    } else {
                        rows.intersect(&part.list(segment));
                    }
                }
                rows
            }
            _ => {
                let mut rows = RowSet::empty(segment.rows);
                self.add_to(segment, &mut rows);
                rows
            }
        }
    }

    fn add_to(&self, segment: &Segment, rows: &mut RowSet) {
        match &self.node {
            Node::Terms(ranges) => {
                for range in ranges {
                    rows.extend(segment.rows_with(range.clone()).iter().copied());
                }
            }
            Node::Any(parts) => parts.iter().for_each(|part| part.add_to(segment, rows)),
            Node::All(parts)
                if let Node::Terms(ranges) = &parts[0].node
                    && Self::walk_cost(segment, parts).is_some() =>
            {
                let passes = |&row: &u32| parts[1..].iter().all(|part| part.test(segment, row));
                let listed = ranges.iter().flat_map(|range| segment.rows_with(range.clone()));
                rows.extend(listed.copied().filter(passes));
            }
            Node::All(_) | Node::Not(_) => rows.unite(&self.list(segment)),
        }
    }

    /// The cost of a conjunction that is listed by intersecting sets of rows.
    fn intersection_cost(segment: &Segment, parts: &[Self]) -> usize {
        let of_part = |part: &Self| parts[0].sifting_cost(part).min(part.cost);
        let rest: usize = parts[1..].iter().map(of_part).sum();
        parts[0].cost + rest + parts.len() * set_cost(segment)
    }

    /// The cost of testing the first part's rows straight from the index, if that is the cheaper way.
    fn walk_cost(segment: &Segment, parts: &[Self]) -> Option<usize> {
        let tests: usize = parts[1..].iter().map(Self::test_cost).sum();
        let cost = parts[0].cost.saturating_mul(1 + tests);
        let is_cheaper = cost < Self::intersection_cost(segment, parts);
        (matches!(parts[0].node, Node::Terms(_)) && is_cheaper).then_some(cost)
    }
}

/// The cost of making a set of the segment's rows, and of combining it with another.
fn set_cost(segment: &Segment) -> usize {
    segment.rows / 64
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

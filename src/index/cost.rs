//! What a query will cost, known before it runs. A step takes about a nanosecond.

use super::Query;
use crate::domain::{Error, Filter, Result};
use crate::store::{Collection, Selection};

/// A filter may take this many steps for each row, and [`FILTER_STEPS`] more.
const FILTER_STEPS_A_ROW: usize = 128;
const FILTER_STEPS: usize = 1 << 28;

/// A condition reads each of its attribute's values at most once, so this many are always allowed.
const FEW_CONDITIONS: usize = 16;

/// Looking a value up in a segment.
const LOOKUP_STEPS: usize = 1000;

/// Keeping a match, and reading its id.
const MATCH_STEPS: usize = 1000;

pub fn may_be_costly(filter: &Filter) -> bool {
    filter.size().0 > FEW_CONDITIONS
}

/// Refuses a filter of so many broad conditions that it would keep the threads from other work.
pub fn check_cost(collection: &Collection, filter: &Filter) -> Result<()> {
    if !may_be_costly(filter) {
        return Ok(());
    }
    let segments = collection.parts.iter().map(|part| &*part.segment);
    let steps: usize = segments.map(|segment| Selection::cost(segment, filter)).sum();
    let limit = FILTER_STEPS + FILTER_STEPS_A_ROW * rows(collection);
    if steps <= limit {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the filter would read {steps} index entries, and the limit for this collection is \
         {limit}; use fewer conditions that each match many items"
    )))
}

/// An estimate that reads no index, and so is high for a narrow filter.
pub(super) struct Estimate {
    /// Comparing the codes, which is cheaper for each query that shares the scan.
    pub scan: usize,
    /// The filter and the matches, which no other query shares.
    pub own: usize,
    /// The memory for the filter's rows and terms.
    pub bytes: usize,
}

impl Estimate {
    pub fn new(query: &Query, collection: &Collection) -> Self {
        let (rows, parts) = (rows(collection), collection.parts.len());
        let (conditions, values) = query.filter.as_ref().map_or((0, 0), |filter| filter.size());
        // A few conditions are tested only on the rows that the scan offers, or list few rows.
        let share = if conditions <= FEW_CONDITIONS { 8 } else { 1 };
        let filter = conditions * rows / share + values * parts * LOOKUP_STEPS;
        Self {
            scan: rows * collection.width.bits() / 1024,
            own: filter + query.k.min(rows) * MATCH_STEPS,
            bytes: conditions.min(1) * rows / 8 + values * parts * 64,
        }
    }
}

fn rows(collection: &Collection) -> usize {
    collection.parts.iter().map(|part| part.segment.rows()).sum()
}

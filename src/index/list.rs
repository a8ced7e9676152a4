//! A collection's items in id order.

use itertools::Itertools;

use crate::domain::{Filter, Id};
use crate::store::{Collection, Part, Segment, Selection};

/// Where the items are whose ids start with `prefix` and come after `after`: a segment and a rank.
pub fn list<'a>(
    collection: &'a Collection,
    filter: Option<&'a Filter>,
    prefix: &'a str,
    after: Option<&'a Id>,
) -> impl Iterator<Item = (&'a Segment, u32)> + 'a {
    let of_part = |(number, part): (usize, &'a Part)| {
        let segment = &*part.segment;
        let first =
            segment.ranks_below(prefix).max(after.map_or(0, |id| segment.ranks_up_to(id.as_str())));
        let ids = ranks(part, filter, first).map(move |rank| (segment.id(rank), number, rank));
        ids.take_while(move |(id, ..)| id.as_str().starts_with(prefix))
    };
    let merged = collection.parts.iter().enumerate().map(of_part).kmerge();
    merged.map(|(_, part, rank)| (&*collection.parts[part].segment, rank))
}

/// The live, matching ranks from `first` on, in order.
fn ranks<'a>(
    part: &'a Part,
    filter: Option<&Filter>,
    first: u32,
) -> impl Iterator<Item = u32> + use<'a> {
    let segment = &*part.segment;
    let selection = filter.map(|filter| Selection::new(segment, filter));
    let candidates = match selection.as_ref().and_then(Selection::listed) {
        Some(rows) => {
            let ranks = rows.iter().map(|row| segment.rank_of(row)).filter(|&rank| rank >= first);
            itertools::Either::Left(ranks.sorted_unstable())
        }
        None => itertools::Either::Right(first..segment.rows() as u32),
    };
    candidates.filter(move |&rank| {
        let row = segment.row_of(rank);
        part.is_live(row) && selection.as_ref().is_none_or(|selection| selection.contains(row))
    })
}

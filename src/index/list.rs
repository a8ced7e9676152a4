//! A collection's items in id order.

use itertools::Itertools;

use crate::domain::{Filter, Id, Item};
use crate::store::{Collection, Part, Selection};

/// The items whose ids start with `prefix` and come after `after`, read as they are taken.
pub fn list<'a>(
    collection: &'a Collection,
    filter: Option<&'a Filter>,
    prefix: &'a str,
    after: Option<&'a Id>,
) -> impl Iterator<Item = Item> + 'a {
    let of_part = |(number, part): (usize, &'a Part)| {
        let segment = &*part.segment;
        let first =
            segment.ranks_below(prefix).max(after.map_or(0, |id| segment.ranks_up_to(id.as_str())));
        let ids = ranks(part, filter, first).map(move |rank| (segment.id(rank), number, rank));
        ids.take_while(move |(id, ..)| id.as_str().starts_with(prefix))
    };
    collection.parts.iter().enumerate().map(of_part).kmerge().map(|(id, part, rank)| {
        let segment = &collection.parts[part].segment;
        Item {
            id,
            code: segment.planes().code(segment.row_of(rank)),
            attributes: segment.attributes(rank),
        }
    })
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

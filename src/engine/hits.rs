//! Dealing the searches' candidates into one reply, as far as it has room.

use std::collections::VecDeque;

use super::token::Pager;
use crate::domain::{Attributes, Error, Id, Result};
use crate::router::{Candidate, Quota};

#[derive(Debug)]
pub struct Hit {
    pub id: Id,
    pub distance: u32,
    pub attributes: Attributes,
    pub score: Option<f32>,
}

#[derive(Debug, Default)]
pub struct Hits {
    pub hits: Vec<Hit>,
    pub next_page_token: String,
    /// Whether the query picture is of one colour.
    pub flat: bool,
    pub missing_shards: Vec<u32>,
}

/// One search's candidates in their final order.
pub(super) struct Ranking {
    /// At most one more than `k`, which tells that there is another page.
    pub candidates: VecDeque<Candidate>,
    pub k: usize,
    /// `None` for a reranked search, which has one page.
    pub pager: Option<Pager>,
    /// Where this page starts.
    pub after: Option<(u32, Id)>,
    /// The answer so far.
    pub answer: Hits,
}

impl Ranking {
    /// Where the next page starts.
    fn place(&self) -> Option<(u32, &str)> {
        let last = self.answer.hits.last().map(|hit| (hit.distance, hit.id.as_str()));
        last.or(self.after.as_ref().map(|(distance, id)| (*distance, id.as_str())))
    }

    fn token_size(&self) -> usize {
        Pager::size(self.place().map_or("", |(_, id)| id))
    }

    /// Adds the next hit, if one is wanted and fits, and says whether it did.
    fn grow(&mut self, room: &mut Quota) -> bool {
        // The new hit's token takes the place of the last one's.
        let mut left = Quota { bytes: room.bytes + self.token_size(), ..*room };
        let is_wanted = self.answer.hits.len() < self.k;
        let next = self.candidates.pop_front_if(|next| {
            is_wanted
                && next.attributes.is_some()
                && left.take(next.size() + Pager::size(next.id.as_str()))
        });
        let Some(Candidate { id, distance, score, attributes }) = next else { return false };
        *room = left;
        let attributes = attributes.unwrap_or_default();
        self.answer.hits.push(Hit { id, distance, attributes, score });
        true
    }

    fn finish(self) -> Result<Hits> {
        let next_page_token = match self.pager {
            _ if self.candidates.is_empty() => String::new(),
            Some(pager) => pager.token(self.place()),
            None => {
                return Err(Error::invalid(format!(
                    "only {} of these hits fit in a reply, and a reranked search has one page; \
                     lower k",
                    self.answer.hits.len()
                )));
            }
        };
        Ok(Hits { next_page_token, ..self.answer })
    }
}

/// Deals hits to the searches in turn, so that if the reply fills up they all end early together.
pub(super) fn deal(mut rankings: Vec<Result<Ranking>>, mut room: Quota) -> Vec<Result<Hits>> {
    for ranking in &rankings {
        room.set_aside(match ranking {
            // Its own fields, or else the error that `finish` gives.
            Ok(ranking) => {
                8 * room.per_entry + ranking.token_size() + 2 * ranking.answer.missing_shards.len()
            }
            Err(error) => room.per_entry + error.message().len(),
        });
    }
    let mut growing: Vec<_> = rankings.iter_mut().flatten().collect();
    while !growing.is_empty() {
        growing.retain_mut(|ranking| ranking.grow(&mut room));
    }
    rankings.into_iter().map(|ranking| ranking?.finish()).collect()
}

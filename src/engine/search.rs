//! The search pipeline: check, encode, scan, and read attributes for as many hits as a reply holds.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::limits::{ENTRY_BYTES, MAX_BATCH, MAX_K, REPLY_BYTES, check_count};
use super::token::Pager;
use super::{Engine, check_fingerprint, offload, parse_filter};
use crate::domain::{Attributes, Code, Error, Id, Result, excerpt};
use crate::encoder::{Encoded, Lane};
use crate::index::{Match, Query};
use crate::store::Collection;

const DEFAULT_K: usize = 10;

/// The pictures of one batch that are encoded at a time.
const ENCODING: usize = 64;

/// What a search looks for.
pub enum Subject {
    Image(Bytes),
    Code(Bytes),
    Id(String),
}

#[derive(Default)]
pub struct SearchRequest {
    pub collection: String,
    pub subject: Option<Subject>,
    /// Zero means the default, here and in `rerank_candidates`.
    pub k: usize,
    pub max_distance: Option<u32>,
    pub filter: String,
    pub rerank: bool,
    pub rerank_candidates: usize,
    pub page_token: String,
    pub min_sequence: u64,
    pub fingerprint: String,
}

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
}

/// A checked request, and then what its scan found.
struct Pending {
    collection: Arc<Collection>,
    sequence: u64,
    query: Query,
    k: usize,
    /// The item that a search by id started from.
    own_id: Option<Id>,
    /// The network's outputs, if the matches are to be reranked by them.
    outputs: Option<Vec<f32>>,
    flat: bool,
    pager: Pager,
    matches: Vec<Match>,
}

impl Engine {
    pub async fn search(&self, request: SearchRequest) -> Result<Hits> {
        self.batch_search(vec![request]).await?.remove(0)
    }

    pub async fn batch_search(&self, requests: Vec<SearchRequest>) -> Result<Vec<Result<Hits>>> {
        check_count(requests.len(), MAX_BATCH, "queries")?;
        let has_picture =
            requests.iter().any(|request| matches!(request.subject, Some(Subject::Image(_))));
        let _turn = has_picture.then(|| self.picture_turn()).transpose()?;
        let checked = stream::iter(requests).map(|request| self.check(request));
        let mut batch: Vec<_> = checked.buffered(ENCODING).collect().await;

        // No reply holds more hits than this, so no scan need find more.
        let most = REPLY_BYTES / ENTRY_BYTES;
        if batch.iter().flatten().map(|pending| pending.k).sum::<usize>() > most {
            let share = most / batch.len();
            batch.iter_mut().flatten().for_each(|pending| pending.shorten(share));
        }

        let by_collection = batch.iter_mut().flatten().into_group_map_by(|p| p.collection.id);
        for mut group in by_collection.into_values() {
            let queries = group.iter().map(|pending| pending.query.clone()).collect();
            let newest =
                group.iter().max_by_key(|pending| pending.sequence).expect("no group is empty");
            let found = self.pool.search(&newest.collection, newest.sequence, queries).await?;
            for (pending, (collection, matches)) in group.iter_mut().zip(found) {
                (pending.collection, pending.matches) = (collection, matches);
            }
        }

        let reads = batch.iter().flatten().map(Pending::reads).sum();
        offload(reads, move || reply(batch)).await
    }

    async fn check(&self, request: SearchRequest) -> Result<Pending> {
        let (collection, sequence) = self.resolve(&request.collection, request.min_sequence)?;
        check_fingerprint(&collection, &request.fingerprint)?;
        let (k, wanted) = sizes(&request)?;
        let filter = parse_filter(&collection, &request.filter)?;

        let (mut own_id, mut outputs, mut flat) = (None, None, false);
        let code = match request.subject {
            None => return Err(Error::invalid("give an image, a code or an id to search for")),
            Some(Subject::Code(packed)) => Code::new(packed, collection.width)?,
            Some(Subject::Id(id)) => {
                let id = own_id.insert(Id::new(id)?).as_str();
                let missing =
                    || format!("the collection {} has no item {}", collection.name, excerpt(id));
                let (segment, rank) =
                    collection.find(id).ok_or_else(|| Error::not_found(missing()))?;
                segment.code(rank)
            }
            Some(Subject::Image(image)) => {
                let encoder = self.models.of(&collection, &self.store)?;
                let Encoded { code, outputs: real, flat: is_flat, .. } =
                    encoder.encode(image, Lane::Query).await?;
                (outputs, flat) = (request.rerank.then_some(real), is_flat);
                code
            }
        };

        let pager =
            Pager::new(&(collection.id, &code, &own_id, &request.filter, request.max_distance));
        let after = pager.place(&request.page_token)?;
        let query = Query { code, k: wanted, max_distance: request.max_distance, filter, after };
        Ok(Pending {
            collection,
            sequence,
            query,
            k,
            own_id,
            outputs,
            flat,
            pager,
            matches: Vec::new(),
        })
    }
}

/// The hits to return, and the matches to scan for.
fn sizes(request: &SearchRequest) -> Result<(usize, usize)> {
    let k = if request.k == 0 { DEFAULT_K } else { request.k };
    if k > MAX_K {
        return Err(Error::invalid(format!(
            "k is {k}, and the limit is {MAX_K}; follow next_page_token for more hits"
        )));
    }
    if !request.rerank {
        // One more tells whether there is another page, and one more again may be the query itself.
        return Ok((k, k + 1 + usize::from(matches!(request.subject, Some(Subject::Id(_))))));
    }
    if !matches!(request.subject, Some(Subject::Image(_))) {
        return Err(Error::invalid(
            "rerank needs a query by image, since it uses the network's outputs",
        ));
    }
    if !request.page_token.is_empty() {
        return Err(Error::invalid("a reranked search has only one page; raise k instead"));
    }
    match request.rerank_candidates {
        0 => Ok((k, (10 * k).clamp(100, MAX_K))),
        wanted if (k..=MAX_K).contains(&wanted) => Ok((k, wanted)),
        wanted => Err(Error::invalid(format!(
            "rerank_candidates is {wanted}, and must be from k to {MAX_K}"
        ))),
    }
}

impl Pending {
    fn shorten(&mut self, k: usize) {
        if self.k > k && self.outputs.is_none() {
            self.query.k -= self.k - k;
            self.k = k;
        }
    }

    /// The items that finishing this search reads from the segments.
    fn reads(&self) -> usize {
        let plain = self.outputs.is_none() && self.collection.fields.names().next().is_none();
        self.matches.len() / if plain { 32 } else { 1 }
    }

    /// The matches in their final order, with their scores. Their attributes are not yet read.
    fn ranked(&mut self) -> Vec<(Match, Option<f32>)> {
        let score = |found: &Match| {
            let segment = &self.collection.parts[found.part].segment;
            self.outputs.as_ref().map(|real| segment.code(found.rank).agreement(real))
        };
        let others = self.matches.drain(..).filter(|found| Some(&found.id) != self.own_id.as_ref());
        let mut ranked: Vec<_> =
            others.map(|found| (score(&found), found)).map(|(s, found)| (found, s)).collect();
        if self.outputs.is_some() {
            ranked.sort_by(|a, b| b.1.unwrap_or(0.0).total_cmp(&a.1.unwrap_or(0.0)));
            ranked.truncate(self.k);
        }
        ranked
    }
}

/// One search's page while the reply is filled.
struct Filling {
    pending: Pending,
    rest: std::iter::Peekable<std::vec::IntoIter<(Match, Option<f32>)>>,
    hits: Vec<Hit>,
}

impl Filling {
    /// Where the next page starts.
    fn place(&self) -> Option<(u32, &str)> {
        let last = self.hits.last().map(|hit| (hit.distance, hit.id.as_str()));
        last.or(self.pending.query.after.as_ref().map(|(distance, id)| (*distance, id.as_str())))
    }

    fn token_size(&self) -> usize {
        Pager::size(self.place().map_or("", |(_, id)| id))
    }

    /// Adds the next hit, if one is wanted and fits, and says whether it did.
    fn grow(&mut self, room: &mut usize) -> bool {
        let token = self.token_size();
        let Some((found, _)) = self.rest.peek().filter(|_| self.hits.len() < self.pending.k) else {
            return false;
        };
        let attributes = self.pending.collection.parts[found.part].segment.attributes(found.rank);
        let id = found.id.as_str();
        let size = ENTRY_BYTES + id.len() + attributes.size() + Pager::size(id);
        let Some(left) = (*room + token).checked_sub(size) else { return false };
        *room = left;
        let hit = |(Match { id, distance, .. }, score)| Hit { id, distance, attributes, score };
        self.hits.extend(self.rest.next().map(hit));
        true
    }

    fn finish(mut self) -> Result<Hits> {
        let next_page_token = match (self.rest.peek().is_some(), &self.pending.outputs) {
            (false, _) => String::new(),
            (true, None) => self.pending.pager.token(self.place()),
            (true, Some(_)) => {
                return Err(Error::invalid(format!(
                    "only {} of these hits fit in a reply of 4 MiB, and a reranked search has one \
                     page; lower k",
                    self.hits.len()
                )));
            }
        };
        Ok(Hits { hits: self.hits, next_page_token, flat: self.pending.flat })
    }
}

/// Deals hits to the searches in turn, so that if the reply fills up they all end early together.
fn reply(batch: Vec<Result<Pending>>) -> Vec<Result<Hits>> {
    let start = |mut pending: Pending| Filling {
        rest: pending.ranked().into_iter().peekable(),
        pending,
        hits: Vec::new(),
    };
    let mut pages: Vec<_> = batch.into_iter().map(|pending| pending.map(start)).collect();
    let fixed = pages.iter().map(|page| match page {
        Ok(page) => 8 * ENTRY_BYTES + page.token_size(),
        Err(error) => ENTRY_BYTES + error.message().len(),
    });
    let mut room = REPLY_BYTES.saturating_sub(fixed.sum());
    let mut growing: Vec<_> = pages.iter_mut().flatten().collect();
    while !growing.is_empty() {
        growing.retain_mut(|page| page.grow(&mut room));
    }
    pages.into_iter().map(|page| page?.finish()).collect()
}

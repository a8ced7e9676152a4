//! The search pipeline: check, encode, find the nearest, and give as many hits as a reply holds.

use bytes::Bytes;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::limits::{ENTRY_BYTES, MAX_BATCH, MAX_K, REPLY_BYTES, check_count};
use super::nearest::{Candidate, Judge, Nearest, Probe};
use super::reading::{Detail, Fetch};
use super::token::Pager;
use super::{Engine, check_fingerprint, offload, parse_filter};
use crate::domain::{Attributes, Code, Error, Id, Result, excerpt};
use crate::encoder::Lane;
use crate::store::CollectionId;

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
    pub allow_partial: bool,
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
    pub missing_shards: Vec<u32>,
}

/// A checked request, and then what its scan found.
struct Pending {
    collection: CollectionId,
    min_sequence: u64,
    allow_partial: bool,
    probe: Probe,
    k: usize,
    /// The item that a search by id started from.
    own_id: Option<Id>,
    flat: bool,
    pager: Pager,
    candidates: Vec<Candidate>,
    missing: Vec<(u32, Error)>,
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

        let by_collection = batch.iter_mut().flatten().into_group_map_by(|p| p.collection);
        for (collection, group) in by_collection {
            let probes = group.iter().map(|pending| pending.probe.clone()).collect();
            let min_sequence = group.iter().map(|pending| pending.min_sequence).fold(0, u64::max);
            let Nearest { lists, missing } = self.nearest(collection, min_sequence, probes).await?;
            for (pending, candidates) in group.into_iter().zip(lists) {
                (pending.candidates, pending.missing) = (candidates, missing.clone());
            }
        }

        let candidates: usize =
            batch.iter().flatten().map(|pending| pending.candidates.len()).sum();
        offload(candidates / 64, move || reply(batch)).await
    }

    async fn check(&self, request: SearchRequest) -> Result<Pending> {
        let collection = self.resolve(&request.collection, request.min_sequence).await?;
        check_fingerprint(&collection, &request.fingerprint)?;
        let (k, wanted) = sizes(&request)?;
        parse_filter(&collection, &request.filter)?;
        let SearchRequest { max_distance, filter, min_sequence, allow_partial, .. } = request;

        let (mut own_id, mut judge, mut flat) = (None, Judge::Nothing, false);
        let code = match request.subject {
            None => return Err(Error::invalid("give an image, a code or an id to search for")),
            Some(Subject::Code(packed)) => Code::new(packed, collection.width)?,
            Some(Subject::Id(id)) => {
                let id = own_id.insert(Id::new(id)?);
                let fetch =
                    Fetch { collection: collection.id, ids: vec![id.clone()], detail: Detail::Id };
                let missing = || {
                    format!(
                        "the collection {} has no item {}",
                        collection.name,
                        excerpt(id.as_str())
                    )
                };
                self.fetch(fetch, min_sequence)
                    .await?
                    .remove(0)
                    .ok_or_else(|| Error::not_found(missing()))?
                    .code
            }
            Some(Subject::Image(image)) => {
                let encoded = self.coder(&collection)?.encode(image, Lane::Query, false).await?;
                if request.rerank {
                    judge = Judge::Outputs(encoded.outputs);
                }
                flat = encoded.flat;
                encoded.code
            }
        };

        let pager = Pager::new(&(collection.id, &code, &own_id, &filter, max_distance));
        let after = pager.place(&request.page_token)?;
        Ok(Pending {
            collection: collection.id,
            min_sequence,
            allow_partial,
            probe: Probe { code, k: wanted, max_distance, filter, after, judge },
            k,
            own_id,
            flat,
            pager,
            candidates: Vec::new(),
            missing: Vec::new(),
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
    fn is_reranked(&self) -> bool {
        self.probe.judge != Judge::Nothing
    }

    fn shorten(&mut self, k: usize) {
        if self.k > k && !self.is_reranked() {
            self.probe.k -= self.k - k;
            self.k = k;
        }
    }

    /// Puts the candidates in their final order.
    fn into_page(mut self) -> Result<Filling> {
        if let Some((_, error)) = self.missing.first().filter(|_| !self.allow_partial) {
            return Err(error.clone());
        }
        let mut ranked = std::mem::take(&mut self.candidates);
        ranked.retain(|found| Some(&found.id) != self.own_id.as_ref());
        if self.is_reranked() {
            ranked.sort_by(Candidate::by_score);
            ranked.truncate(self.k);
        }
        Ok(Filling { pending: self, rest: ranked.into_iter().peekable(), hits: Vec::new() })
    }
}

/// One search's page while the reply is filled.
struct Filling {
    pending: Pending,
    rest: std::iter::Peekable<std::vec::IntoIter<Candidate>>,
    hits: Vec<Hit>,
}

impl Filling {
    /// Where the next page starts.
    fn place(&self) -> Option<(u32, &str)> {
        let last = self.hits.last().map(|hit| (hit.distance, hit.id.as_str()));
        last.or(self.pending.probe.after.as_ref().map(|(distance, id)| (*distance, id.as_str())))
    }

    fn token_size(&self) -> usize {
        Pager::size(self.place().map_or("", |(_, id)| id))
    }

    /// Adds the next hit, if one is wanted and fits, and says whether it did.
    fn grow(&mut self, room: &mut usize) -> bool {
        let token = self.token_size();
        let next = self.rest.peek().filter(|_| self.hits.len() < self.pending.k);
        let Some(Candidate { id, attributes: Some(attributes), .. }) = next else { return false };
        let size = ENTRY_BYTES + id.as_str().len() + attributes.size() + Pager::size(id.as_str());
        let Some(left) = (*room + token).checked_sub(size) else { return false };
        *room = left;
        let hit = |Candidate { id, distance, score, attributes }| {
            Some(Hit { id, distance, attributes: attributes?, score })
        };
        self.hits.extend(self.rest.next().and_then(hit));
        true
    }

    fn finish(mut self) -> Result<Hits> {
        let next_page_token = match (self.rest.peek().is_some(), self.pending.is_reranked()) {
            (false, _) => String::new(),
            (true, false) => self.pending.pager.token(self.place()),
            (true, true) => {
                return Err(Error::invalid(format!(
                    "only {} of these hits fit in a reply of 4 MiB, and a reranked search has one \
                     page; lower k",
                    self.hits.len()
                )));
            }
        };
        let missing_shards = self.pending.missing.iter().map(|&(shard, _)| shard).collect();
        Ok(Hits { hits: self.hits, next_page_token, flat: self.pending.flat, missing_shards })
    }
}

/// Deals hits to the searches in turn, so that if the reply fills up they all end early together.
fn reply(batch: Vec<Result<Pending>>) -> Vec<Result<Hits>> {
    let mut pages: Vec<_> = batch.into_iter().map(|pending| pending?.into_page()).collect();
    let fixed = pages.iter().map(|page| match page {
        Ok(page) => 8 * ENTRY_BYTES + page.token_size() + 2 * page.pending.missing.len(),
        Err(error) => ENTRY_BYTES + error.message().len(),
    });
    let mut room = REPLY_BYTES.saturating_sub(fixed.sum());
    let mut growing: Vec<_> = pages.iter_mut().flatten().collect();
    while !growing.is_empty() {
        growing.retain_mut(|page| page.grow(&mut room));
    }
    pages.into_iter().map(|page| page?.finish()).collect()
}

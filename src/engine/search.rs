//! The search pipeline: check, encode, find the nearest, and give as many hits as a reply holds.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bytes::Bytes;
use futures::{StreamExt, stream};
use itertools::Itertools;
use tokio::sync::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::hits::{Hits, Ranking, deal};
use super::limits::{MAX_BATCH, MAX_K, check_count};
use super::token::Pager;
use super::{Engine, check_fields, check_fingerprint, parse_filter};
use crate::blocking;
use crate::domain::{Code, Error, Id, Result, SharedFilter, excerpt};
use crate::duplicates::Keep;
use crate::encoder::Lane;
use crate::index::Query;
use crate::router::{Candidate, Detail, Fetch, Nearest, Quota, Scorer, ShardQuery};
use crate::store::{Collection, CollectionId};

const DEFAULT_K: usize = 10;

/// The queries of one batch that wait for an encoder, or for another node, at a time.
const CONCURRENT_CHECKS: usize = 64;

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

/// A checked request, and then what its scan found.
struct Pending {
    collection: CollectionId,
    min_sequence: u64,
    allow_partial: bool,
    scan: ShardQuery,
    k: usize,
    /// The item that a search by id started from.
    own_id: Option<Id>,
    flat: bool,
    pager: Pager,
    candidates: Vec<Candidate>,
    missing_shards: Vec<u32>,
    /// Why the scan gave no answer.
    failure: Option<Error>,
}

/// The filters of a batch by the hash of their text, since its queries often share one.
#[derive(Default)]
struct Filters {
    parsed: HashMap<u128, Option<SharedFilter>>,
    checked: HashMap<(u128, CollectionId), Result<()>>,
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
        let filters = (requests.len() > 1).then(Mutex::default);
        let checked = stream::iter(requests).map(|request| self.check(request, filters.as_ref()));
        let window =
            if has_picture || self.router.node().is_some() { CONCURRENT_CHECKS } else { 1 };
        let mut batch: Vec<_> = checked.buffered(window).collect().await;

        // No reply holds more hits than this, so no scan need find more.
        let reply = self.router.reply();
        if batch.iter().flatten().map(|pending| pending.k).sum::<usize>() > reply.most_entries() {
            let share = reply.most_entries() / batch.len();
            batch.iter_mut().flatten().for_each(|pending| pending.shorten(share));
        }

        // Twice a reply leaves the hits enough to choose from, and bounds what the rounds keep.
        let mut kept = Quota { bytes: 2 * reply.bytes, ..reply };
        let by_collection = batch.iter_mut().flatten().into_group_map_by(|p| p.collection);
        for (collection, mut group) in by_collection {
            let min_sequence = group.iter().map(|pending| pending.min_sequence).fold(0, u64::max);
            while !group.is_empty() {
                let count = self.router.round(group.iter().map(|pending| &pending.scan));
                let round: Vec<_> = group.drain(..count).collect();
                let queries = round.iter().map(|pending| pending.scan.clone()).collect();
                let Nearest { lists, missing } =
                    self.router.nearest(collection, min_sequence, queries, kept.bytes).await?;
                for (pending, candidates) in round.into_iter().zip(lists) {
                    pending.keep(candidates, &missing, &mut kept);
                }
            }
        }

        let candidates: usize =
            batch.iter().flatten().map(|pending| pending.candidates.len()).sum();
        let rankings = batch.into_iter().map(|pending| pending?.into_ranking()).collect();
        blocking::run_if_many(candidates / 64, move || Ok(deal(rankings, reply))).await
    }

    /// Also checks the filter's cost, which the scan would refuse for the whole batch.
    async fn batch_filter(
        &self,
        filters: &Mutex<Filters>,
        collection: &Collection,
        text: &str,
    ) -> Result<Option<SharedFilter>> {
        let (key, mut filters) = (xxh3_128(text.as_bytes()), filters.lock().await);
        let Filters { parsed, checked } = &mut *filters;
        let filter = match parsed.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(SharedFilter::parse(text)?),
        };
        let Some(filter) = filter else { return Ok(None) };
        if let Entry::Vacant(new) = checked.entry((key, collection.id)) {
            new.insert(match check_fields(collection, filter) {
                Ok(()) => self.router.check_cost(collection.id, filter).await,
                refused => refused,
            });
            // A batch may have a thousand long filters.
            tokio::task::yield_now().await;
        }
        checked[&(key, collection.id)].clone().map(|()| Some(filter.clone()))
    }

    async fn check(
        &self,
        request: SearchRequest,
        filters: Option<&Mutex<Filters>>,
    ) -> Result<Pending> {
        let collection = self.resolve(&request.collection, request.min_sequence).await?;
        check_fingerprint(&collection, &request.fingerprint)?;
        let (k, wanted) = sizes(&request)?;
        let filter = match filters.filter(|_| !request.filter.is_empty()) {
            Some(filters) => self.batch_filter(filters, &collection, &request.filter).await?,
            None => parse_filter(&collection, &request.filter)?,
        };
        let SearchRequest { max_distance, min_sequence, allow_partial, .. } = request;

        let (mut own_id, mut scorer, mut flat) = (None, Scorer::None, false);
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
                self.router
                    .fetch(fetch, min_sequence)
                    .await?
                    .remove(0)
                    .ok_or_else(|| Error::not_found(missing()))?
                    .code
            }
            Some(Subject::Image(image)) => {
                // A batch's pictures must not be queued ahead of other callers' lone searches.
                let lane = if filters.is_some() { Lane::Bulk } else { Lane::Query };
                let encoded = self.encoder(&collection)?.encode(image, lane, Keep::Nothing).await?;
                if request.rerank {
                    scorer = Scorer::Outputs(encoded.outputs);
                }
                flat = encoded.flat;
                encoded.code
            }
        };

        let pager = Pager::new(&(collection.id, &code, &own_id, &request.filter, max_distance));
        let after = pager.place(&request.page_token)?;
        Ok(Pending {
            collection: collection.id,
            min_sequence,
            allow_partial,
            scan: ShardQuery {
                query: Query { code, k: wanted, max_distance, filter, after },
                scorer,
            },
            k,
            own_id,
            flat,
            pager,
            candidates: Vec::new(),
            missing_shards: Vec::new(),
            failure: None,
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
        self.scan.scorer != Scorer::None
    }

    fn shorten(&mut self, k: usize) {
        if self.k > k && !self.is_reranked() {
            self.scan.query.k -= self.k - k;
            self.k = k;
        }
    }

    /// Puts the candidates in their final order, and keeps those that may reach the reply.
    fn keep(&mut self, mut found: Vec<Candidate>, missing: &[(u32, Error)], kept: &mut Quota) {
        if let Some((_, error)) = missing.first().filter(|_| !self.allow_partial) {
            self.failure = Some(error.clone());
            return;
        }
        found.retain(|found| Some(&found.id) != self.own_id.as_ref());
        if self.is_reranked() {
            found.sort_by(Candidate::by_score);
            found.truncate(self.k);
        }
        // The first that cannot be a hit stays, to tell that there are more.
        let hits = found.iter().take(self.k).take_while(|found| found.attributes.is_some()).count();
        found.truncate(hits + 1);
        found.iter_mut().skip(hits).for_each(|more| more.attributes = None);
        found.shrink_to_fit();
        kept.set_aside(found[..hits].iter().map(|hit| kept.per_entry + hit.size()).sum());
        self.candidates = found;
        self.missing_shards = missing.iter().map(|&(shard, _)| shard).collect();
    }

    fn into_ranking(self) -> Result<Ranking> {
        let pager = (!self.is_reranked()).then_some(self.pager);
        let Self { candidates, k, flat, missing_shards, failure, scan, .. } = self;
        let answer = Hits { flat, missing_shards, ..Hits::default() };
        let ranking =
            Ranking { candidates: candidates.into(), k, pager, after: scan.query.after, answer };
        failure.map_or(Ok(ranking), Err)
    }
}

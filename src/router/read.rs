//! Reads of a whole collection, put together from its shards.

use futures::future::try_join_all;
use itertools::Itertools;

use super::Router;
use super::protocol::MAX_FILTER_BYTES;
use super::requests::{Candidate, Count, Detail, Fetch, Listing, Scan, ShardQuery};
use super::shard::SCAN_CANDIDATES;
use crate::cluster::is_the_nodes_own;
use crate::domain::{Error, Id, Item, Result, Shard};
use crate::store::CollectionId;

pub struct Nearest {
    /// For each query, by distance and then by id.
    pub lists: Vec<Vec<Candidate>>,
    /// The shards that the lists leave out, and why.
    pub missing: Vec<(u32, Error)>,
}

impl Router {
    /// How many of these queries, from the first, may go in one call of [`Router::nearest`]. The
    /// limit bounds the memory that all the shards' answers take together.
    pub fn round<'a>(&self, queries: impl Iterator<Item = &'a ShardQuery>) -> usize {
        let most = SCAN_CANDIDATES / self.backend().shards().len();
        let (mut candidates, mut filter_bytes) = (0, 0);
        let fits = |ShardQuery { query, .. }: &&ShardQuery| {
            candidates += query.k;
            filter_bytes += query.filter.as_ref().map_or(0, |filter| filter.text().len());
            candidates <= most && filter_bytes <= MAX_FILTER_BYTES
        };
        queries.take_while(fits).count().max(1)
    }

    /// Each shard gives its best candidates their attributes, as far as `room` bytes go.
    pub async fn nearest(
        &self,
        collection: CollectionId,
        min_sequence: u64,
        queries: Vec<ShardQuery>,
        room: usize,
    ) -> Result<Nearest> {
        let scan = Scan { collection, queries, room };
        let (mut shards, mut missing) = (Vec::new(), Vec::new());
        for (shard, answer) in (0..).zip(self.ask_all(min_sequence.max(collection), &scan).await) {
            match answer {
                Ok(lists) => shards.push(lists.into_iter()),
                Err(error) if self.node().is_some() && is_the_nodes_own(&error) => {
                    missing.push((shard, error))
                }
                Err(error) => return Err(error),
            }
        }
        let merge = |ShardQuery { query, .. }: &ShardQuery| match &mut shards[..] {
            [only] => only.next().unwrap_or_default(),
            several => {
                let lists = several.iter_mut().filter_map(Iterator::next);
                lists
                    .kmerge_by(|a, b| (a.distance, &a.id) < (b.distance, &b.id))
                    .take(query.k)
                    .collect()
            }
        };
        Ok(Nearest { lists: scan.queries.iter().map(merge).collect(), missing })
    }

    /// The lists of any number of queries, without attributes. Every shard must answer.
    pub async fn nearest_of_all(
        &self,
        collection: CollectionId,
        min_sequence: u64,
        mut queries: Vec<ShardQuery>,
    ) -> Result<Vec<Vec<Candidate>>> {
        let mut all = Vec::new();
        while !queries.is_empty() {
            let round = queries.drain(..self.round(queries.iter())).collect();
            let Nearest { lists, mut missing } =
                self.nearest(collection, min_sequence, round, 0).await?;
            missing.pop().map_or(Ok(()), |(_, error)| Err(error))?;
            all.extend(lists);
        }
        Ok(all)
    }

    /// Each id's item, if it has one. Past what a reply holds, items may be left out.
    pub async fn fetch(&self, fetch: Fetch, min_sequence: u64) -> Result<Vec<Option<Item>>> {
        Ok(self.fetch_some(fetch, min_sequence).await?.into_iter().map(Option::flatten).collect())
    }

    /// Each id's item with all its blobs, however large. The caller bounds the number.
    pub async fn fetch_whole(
        &self,
        collection: CollectionId,
        ids: &[Id],
        min_sequence: u64,
    ) -> Result<Vec<Option<Item>>> {
        let mut items = Vec::with_capacity(ids.len());
        while items.len() < ids.len() {
            let fetch =
                Fetch { collection, ids: ids[items.len()..].to_vec(), detail: Detail::Whole };
            // A shard always answers for its first id.
            items.extend(
                self.fetch_some(fetch, min_sequence).await?.into_iter().map_while(|item| item),
            );
        }
        Ok(items)
    }

    /// `None` for each id that its shard had no room to answer for.
    async fn fetch_some(
        &self,
        fetch: Fetch,
        min_sequence: u64,
    ) -> Result<Vec<Option<Option<Item>>>> {
        let (Fetch { collection, ids, detail }, count) = (fetch, self.backend().shards().end);
        let shards: Vec<_> = ids.iter().map(|id| Shard::of(id.as_str(), count)).collect();
        let mut shares: Vec<_> =
            (0..count).map(|_| Fetch { collection, ids: Vec::new(), detail }).collect();
        ids.into_iter().zip(&shards).for_each(|(id, &shard)| shares[shard as usize].ids.push(id));
        let ask = async |(shard, share): (u32, Fetch)| match share.ids.is_empty() {
            true => Ok(Vec::new()),
            false => self.ask(shard, min_sequence.max(collection), &share).await,
        };
        let answers = try_join_all((0..).zip(shares).map(ask)).await?;
        let mut answers: Vec<_> = answers.into_iter().map(Vec::into_iter).collect();
        Ok(shards.into_iter().map(|shard| answers[shard as usize].next()).collect())
    }

    /// A page, and whether it is the last.
    pub async fn page(&self, listing: &Listing, min_sequence: u64) -> Result<(Vec<Item>, bool)> {
        let shards = self.ask_all(min_sequence.max(listing.collection), listing).await;
        let (shards, mut room) = (shards.into_iter().collect::<Result<Vec<_>>>()?, self.reply());
        let mut merged = shards.into_iter().kmerge_by(|a, b| a.id < b.id).peekable();
        let fitting = merged.peeking_take_while(|item| room.take_item(item));
        let page = fitting.take(listing.page_size).collect();
        Ok((page, merged.peek().is_none()))
    }

    /// The items in each of some collections.
    pub async fn counts(&self, collections: Vec<CollectionId>) -> Result<Vec<u64>> {
        let (counts, missing) = self.partial_counts(collections).await;
        missing.into_iter().next().map_or(Ok(counts), |(_, error)| Err(error))
    }

    /// The same, less the shards that do not answer, which are listed.
    pub async fn partial_counts(
        &self,
        collections: Vec<CollectionId>,
    ) -> (Vec<u64>, Vec<(u32, Error)>) {
        let (mut totals, mut missing) = (vec![0; collections.len()], Vec::new());
        let newest = collections.iter().copied().fold(0, u64::max);
        for (shard, counts) in (0..).zip(self.ask_all(newest, &Count(collections)).await) {
            match counts {
                Ok(counts) => totals.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count),
                Err(error) => missing.push((shard, error)),
            }
        }
        (totals, missing)
    }
}

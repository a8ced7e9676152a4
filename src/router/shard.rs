//! Answers from the items that this node holds.
//!
//! A shard stops once it has read more than a reply holds. Whatever comes after that in the merged
//! order would not have fitted either.

use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::backend::Backend;
use super::protocol::Message;
use super::quota::Quota;
use super::requests::{Candidate, Count, Detail, Effect, Fetch, Listing, Scan, Scorer};
use crate::blocking;
use crate::cluster::messages::Topic;
use crate::domain::{BlobKind, Blobs, Code, Error, Id, Item, Result};
use crate::duplicates::{Evidence, are_copies};
use crate::index::{self, Match, Pool};
use crate::store::{Collection, CollectionId, Outcome, Segment};

/// The candidates that one scan may ask for.
pub(super) const SCAN_CANDIDATES: usize = 1 << 16;

/// The memory for the candidates of all scans, each counted as if it had the longest id.
const CANDIDATES_MEMORY: usize = 256 << 20;
const CANDIDATE_BYTES: usize = Id::MAX_BYTES + 256;

/// A scan for no more candidates than this never waits for memory: the limit on calls bounds those.
const FEW_CANDIDATES: usize = 128;

pub(super) struct LocalShard {
    pub backend: Backend,
    pub pool: Pool,
    pub reply: Quota,
    candidates: Semaphore,
}

pub(super) trait ShardRequest: Message + Sync {
    const TOPIC: Topic;
    type Answer: Message + Send + 'static;

    fn answer(&self, shard: &LocalShard) -> impl Future<Output = Result<Self::Answer>> + Send;
}

impl LocalShard {
    pub fn new(backend: Backend, pool: Pool, reply: Quota) -> Self {
        let candidates = Semaphore::new(CANDIDATES_MEMORY / CANDIDATE_BYTES);
        Self { backend, pool, reply, candidates }
    }

    /// This node's share of a collection, and the sequence number that it has reached.
    fn collection(&self, id: CollectionId) -> Result<(Arc<Collection>, u64)> {
        let snapshot = self.backend.store().snapshot();
        let collection = snapshot.collection_by_id(id)?;
        collection.intact()?;
        Ok((collection.clone(), snapshot.sequence))
    }

    async fn reserve(&self, candidates: usize) -> Result<Option<SemaphorePermit<'_>>> {
        match candidates {
            _ if candidates <= FEW_CANDIDATES => Ok(None),
            ..=SCAN_CANDIDATES => Ok(self.candidates.acquire_many(candidates as u32).await.ok()),
            _ => Err(Error::invalid(format!("a scan finds at most {SCAN_CANDIDATES} candidates"))),
        }
    }
}

impl ShardRequest for Scan {
    const TOPIC: Topic = Topic::Scan;
    type Answer = Vec<Vec<Candidate>>;

    async fn answer(&self, shard: &LocalShard) -> Result<Self::Answer> {
        let wanted = self.queries.iter().map(|each| each.query.k).fold(0, usize::saturating_add);
        let _memory = shard.reserve(wanted).await?;
        let (collection, sequence) = shard.collection(self.collection)?;
        let (queries, scorers): (Vec<_>, Vec<_>) =
            self.queries.iter().map(|each| (each.query.clone(), each.scorer.clone())).unzip();
        for query in &queries {
            // A peer's codes have not been checked against this collection.
            Code::new(query.code.clone().into_bytes(), collection.width)?;
        }
        let found = shard.pool.search(&collection, sequence, queries).await?;

        let room = Quota { bytes: self.room.min(2 * shard.reply.bytes), ..shard.reply };
        let matches: usize = found.iter().map(|(_, matches)| matches.len()).sum();
        let reads = if scorers.iter().any(|scorer| matches!(scorer, Scorer::Pixels(_))) {
            usize::MAX
        } else if collection.fields.names().next().is_none()
            && scorers.iter().all(|scorer| *scorer == Scorer::None)
        {
            matches / 32
        } else {
            matches
        };
        blocking::run_if_many(reads, move || Ok(describe(found, &scorers, room))).await
    }
}

/// Scores the matches, and reads attributes for each query in turn, best first, while there is room.
fn describe(
    found: Vec<(Arc<Collection>, Vec<Match>)>,
    scorers: &[Scorer],
    mut room: Quota,
) -> Vec<Vec<Candidate>> {
    let (mut lists, mut unread) = (Vec::new(), Vec::new());
    for ((collection, matches), scorer) in found.into_iter().zip(scorers) {
        let mut places: Vec<_> = matches
            .iter()
            .enumerate()
            .map(|(place, found)| (place, found.part, found.rank))
            .collect();
        let ours =
            if let Scorer::Pixels(blobs) = scorer { Evidence::new(blobs.clone()) } else { None };
        let candidate = |Match { distance, id, part, rank }| {
            let segment = &collection.parts[part].segment;
            let score = match scorer {
                Scorer::None => None,
                Scorer::Outputs(outputs) => Some(segment.code(rank).agreement(outputs)),
                Scorer::Pixels(_) => ours.as_ref().and_then(|ours| {
                    are_copies(ours, &Evidence::new(collection.blobs(segment, rank))?)
                        .then_some(1.0)
                }),
            };
            Candidate { distance, id, score, attributes: None }
        };
        let list: Vec<_> = matches.into_iter().map(candidate).collect();
        match scorer {
            Scorer::None => {}
            Scorer::Outputs(_) => places.sort_by(|a, b| list[a.0].by_score(&list[b.0])),
            Scorer::Pixels(_) => places.clear(),
        }
        unread.push((lists.len(), collection, places.into_iter()));
        lists.push(list);
    }

    while !unread.is_empty() {
        unread.retain_mut(|(list, collection, places)| {
            let Some((place, part, rank)) = places.next() else { return false };
            let candidate = &mut lists[*list][place];
            let attributes = collection.parts[part].segment.attributes(rank);
            let fits = room.take(candidate.size() + attributes.size());
            candidate.attributes = fits.then_some(attributes);
            fits
        });
    }
    lists
}

impl ShardRequest for Fetch {
    const TOPIC: Topic = Topic::Fetch;
    type Answer = Vec<Option<Item>>;

    async fn answer(&self, shard: &LocalShard) -> Result<Self::Answer> {
        let ((collection, _), mut room) = (shard.collection(self.collection)?, shard.reply);
        let Self { ids, detail, .. } = self.clone();
        // Blobs are read from files.
        let reads =
            if matches!(detail, Detail::Id | Detail::Plain) { ids.len() } else { usize::MAX };
        blocking::run_if_many(reads, move || {
            let items = ids.iter().map(|id| {
                collection.find(id.as_str()).map(|place| read(&collection, place, detail))
            });
            let fits = |item: &Option<Item>| item.as_ref().is_none_or(|item| room.take_item(item));
            Ok(items.take_while_inclusive(fits).collect())
        })
        .await
    }
}

impl ShardRequest for Listing {
    const TOPIC: Topic = Topic::List;
    type Answer = Vec<Item>;

    async fn answer(&self, shard: &LocalShard) -> Result<Vec<Item>> {
        let ((collection, _), mut room) = (shard.collection(self.collection)?, shard.reply);
        let Self { filter, id_prefix, after, page_size, detail, .. } = self.clone();
        blocking::run(move || {
            filter.iter().try_for_each(|filter| index::check_cost(&collection, filter))?;
            if page_size == 0 {
                return Ok(Vec::new());
            }
            let places = index::list(&collection, filter.as_deref(), &id_prefix, after.as_ref());
            Ok(places
                .take(page_size.saturating_add(1))
                .map(|place| read(&collection, place, detail))
                .take_while_inclusive(|item| room.take_item(item))
                .collect())
        })
        .await
    }
}

fn read(collection: &Collection, (segment, rank): (&Segment, u32), detail: Detail) -> Item {
    let attributes =
        if detail == Detail::Id { Default::default() } else { segment.attributes(rank) };
    let only =
        |kinds: &[BlobKind]| collection.blobs(segment, rank).only(|kind| kinds.contains(&kind));
    let blobs = match detail {
        Detail::Id | Detail::Plain => Blobs::default(),
        Detail::Source => only(&[BlobKind::SOURCE]),
        Detail::Thumbnail => only(&[BlobKind::SOURCE, BlobKind::THUMBNAIL]),
        Detail::Whole => collection.blobs(segment, rank),
    };
    Item { id: segment.id(rank), code: segment.code(rank), attributes, blobs }
}

impl ShardRequest for Count {
    const TOPIC: Topic = Topic::Count;
    type Answer = Vec<u64>;

    async fn answer(&self, shard: &LocalShard) -> Result<Vec<u64>> {
        let snapshot = shard.backend.store().snapshot();
        let count = |&id| snapshot.collection_by_id(id).map_or(0, |share| share.count());
        Ok(self.0.iter().map(count).collect())
    }
}

impl ShardRequest for Effect {
    const TOPIC: Topic = Topic::Effect;
    type Answer = Outcome;

    async fn answer(&self, shard: &LocalShard) -> Result<Outcome> {
        shard.backend.cluster()?.effect(self.0)
    }
}

//! The nearest items of a whole collection: each shard scans its own, and the lists are merged.

use std::sync::Arc;

use futures::future::join_all;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::limits::REPLY_BYTES;
use super::questions::Question;
use super::{Engine, offload};
use crate::cluster::is_the_nodes_own;
use crate::cluster::messages::Topic;
use crate::domain::{Attributes, Blobs, Code, Error, Filter, Id, Result};
use crate::index::{Match, Query};
use crate::picture::Thumbnail;
use crate::store::{Collection, CollectionId};

/// A [`Query`] as it travels.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Probe {
    pub code: Code,
    pub k: usize,
    pub max_distance: Option<u32>,
    pub filter: String,
    pub after: Option<(u32, Id)>,
    pub judge: Judge,
}

/// What gives the candidates their scores.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Judge {
    Nothing,
    /// A network's real outputs.
    Outputs(Vec<f32>),
    /// A thumbnail. Only its copies have a score.
    Pixels(Blobs),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Candidate {
    pub distance: u32,
    pub id: Id,
    pub score: Option<f32>,
    /// `None` where better candidates have already filled a reply twice over.
    pub attributes: Option<Attributes>,
}

pub(super) struct Nearest {
    /// For each probe, by distance and then by id.
    pub lists: Vec<Vec<Candidate>>,
    /// The shards that the lists leave out, and why.
    pub missing: Vec<(u32, Error)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Scan {
    collection: CollectionId,
    probes: Vec<Probe>,
}

impl Engine {
    pub(super) async fn nearest(
        &self,
        collection: CollectionId,
        min_sequence: u64,
        probes: Vec<Probe>,
    ) -> Result<Nearest> {
        let scan = Scan { collection, probes };
        let answers = join_all(
            self.backing.shards().map(|shard| self.ask(shard, min_sequence.max(collection), &scan)),
        )
        .await;
        let (mut shards, mut missing) = (Vec::new(), Vec::new());
        for (shard, answer) in (0..).zip(answers) {
            match answer {
                Ok(lists) => shards.push(lists.into_iter()),
                Err(error) if self.backing.node().is_some() && is_the_nodes_own(&error) => {
                    missing.push((shard, error))
                }
                Err(error) => return Err(error),
            }
        }
        let merge = |probe: &Probe| match &mut shards[..] {
            [only] => only.next().unwrap_or_default(),
            several => {
                let lists = several.iter_mut().filter_map(Iterator::next);
                lists
                    .kmerge_by(|a, b| (a.distance, &a.id) < (b.distance, &b.id))
                    .take(probe.k)
                    .collect()
            }
        };
        Ok(Nearest { lists: scan.probes.iter().map(merge).collect(), missing })
    }
}

impl Question for Scan {
    const TOPIC: Topic = Topic::Scan;
    type Answer = Vec<Vec<Candidate>>;

    async fn answer(&self, engine: &Engine) -> Result<Self::Answer> {
        let (collection, sequence) = engine.share(self.collection)?;
        let query = |probe: &Probe| {
            Ok(Query {
                code: Code::new(probe.code.clone().into_bytes(), collection.width)?,
                k: probe.k,
                max_distance: probe.max_distance,
                filter: Filter::parse(&probe.filter)?,
                after: probe.after.clone(),
            })
        };
        let queries = self.probes.iter().map(query).collect::<Result<_>>()?;
        let found = engine.pool.search(&collection, sequence, queries).await?;

        let judges: Vec<_> = self.probes.iter().map(|probe| probe.judge.clone()).collect();
        let is_plain = collection.fields.names().next().is_none()
            && judges.iter().all(|judge| *judge == Judge::Nothing);
        let matches: usize = found.iter().map(|(_, matches)| matches.len()).sum();
        offload(matches / if is_plain { 32 } else { 1 }, move || describe(found, &judges)).await
    }
}

/// Scores the matches, and reads attributes for each probe in turn, best first, while there is room.
fn describe(found: Vec<(Arc<Collection>, Vec<Match>)>, judges: &[Judge]) -> Vec<Vec<Candidate>> {
    let (mut lists, mut unread) = (Vec::new(), Vec::new());
    for ((collection, matches), judge) in found.into_iter().zip(judges) {
        let mut places: Vec<_> = matches
            .iter()
            .enumerate()
            .map(|(place, found)| (place, found.part, found.rank))
            .collect();
        let candidate = |Match { distance, id, part, rank }| {
            let segment = &collection.parts[part].segment;
            let score = match judge {
                Judge::Nothing => None,
                Judge::Outputs(outputs) => Some(segment.code(rank).agreement(outputs)),
                Judge::Pixels(ours) => {
                    Thumbnail::are_copies(ours, &collection.blobs(segment, rank)).then_some(1.0)
                }
            };
            Candidate { distance, id, score, attributes: None }
        };
        let list: Vec<_> = matches.into_iter().map(candidate).collect();
        match judge {
            Judge::Nothing => {}
            Judge::Outputs(_) => places.sort_by(|a, b| list[a.0].by_score(&list[b.0])),
            Judge::Pixels(_) => places.clear(),
        }
        unread.push((lists.len(), collection, places.into_iter()));
        lists.push(list);
    }

    let mut room = 2 * REPLY_BYTES;
    while !unread.is_empty() {
        unread.retain_mut(|(list, collection, places)| {
            let Some((place, part, rank)) = places.next() else { return false };
            let attributes = collection.parts[part].segment.attributes(rank);
            let Some(left) = room.checked_sub(attributes.size()) else { return false };
            (room, lists[*list][place].attributes) = (left, Some(attributes));
            true
        });
    }
    lists
}

impl Candidate {
    /// Highest first.
    pub fn by_score(&self, other: &Self) -> std::cmp::Ordering {
        other.score.unwrap_or(0.0).total_cmp(&self.score.unwrap_or(0.0))
    }
}

//! Committing a write, and learning what it did on each shard.

use futures::future::join_all;
use itertools::Itertools;

use super::Router;
use super::requests::{Detail, Effect, Listing};
use crate::domain::{ErrorKind, Id, Result, Shard, SharedFilter};
use crate::index;
use crate::store::{CollectionId, Op, Outcome, Write};

/// A write that is stored.
pub struct Written {
    pub outcome: Outcome,
    /// The shards whose part of the outcome is not known.
    pub missing_shards: Vec<u32>,
}

impl Router {
    /// Once the write is stored this cannot fail, since a failure would invite a retry.
    pub async fn commit(&self, write: Write) -> Result<Written> {
        let shards = if self.node().is_some() { self.affected(&write.op) } else { Vec::new() };
        let mut outcome = self.backend().submit(write).await.await?;
        let (effect, mut missing_shards) = (Effect(outcome.sequence), Vec::new());
        let effects = join_all(shards.iter().map(|&shard| self.ask(shard, effect.0, &effect)));
        for (&shard, effect) in shards.iter().zip(effects.await) {
            match effect {
                Ok(effect) => {
                    outcome.deleted += effect.deleted;
                    outcome.unknown.extend(effect.unknown);
                }
                Err(error) => {
                    tracing::debug!(%error, shard, "a write's effect is not known");
                    missing_shards.push(shard);
                }
            }
        }
        Ok(Written { outcome, missing_shards })
    }

    /// Refuses a filter that would take some shard too long. A deletion needs this beforehand: once
    /// it is in the log every replica must apply it, and other writes wait meanwhile.
    pub async fn check_cost(&self, collection: CollectionId, filter: &SharedFilter) -> Result<()> {
        if !index::may_be_costly(filter) {
            return Ok(());
        }
        let listing = Listing {
            collection,
            filter: Some(filter.clone()),
            id_prefix: String::new(),
            after: None,
            page_size: 0,
            detail: Detail::Id,
        };
        let mut errors =
            self.ask_all(collection, &listing).await.into_iter().filter_map(Result::err);
        errors.find(|error| error.kind() == ErrorKind::Invalid).map_or(Ok(()), Err)
    }

    /// The shards that have something to report of an op.
    fn affected(&self, op: &Op) -> Vec<u32> {
        let all = self.backend().shards();
        let holding = |ids: &mut dyn Iterator<Item = &Id>| {
            ids.map(|id| Shard::of(id.as_str(), all.end))
                .unique()
                .take(all.len())
                .sorted()
                .collect()
        };
        match op {
            Op::SetAttributes { updates, .. } => holding(&mut updates.iter().map(|(id, _)| id)),
            Op::Delete { ids, .. } => holding(&mut ids.iter()),
            Op::DeleteWhere { .. } => all.collect(),
            _ => Vec::new(),
        }
    }
}

//! Giving items new ids. Old and new may lie in different shards, so each item is written under its
//! new id and only then deleted under its old one. A failure in between leaves both.

use std::collections::HashSet;

use itertools::Itertools;

use super::limits::{MAX_BATCH, check_count};
use super::{Engine, Failure};
use crate::domain::{Context, Error, Id, Item, Result, excerpt};
use crate::router::{Detail, Fetch};
use crate::store::{Op, RequestId, Write};

/// The items whose blobs are in memory at a time.
const AT_ONCE: usize = 64;

pub struct Renamed {
    pub renamed: usize,
    pub errors: Vec<Failure>,
    pub sequence: u64,
}

impl Engine {
    /// Each pair is an id and its new id.
    pub async fn rename(
        &self,
        collection: &str,
        pairs: Vec<(String, String)>,
        request: Option<RequestId>,
    ) -> Result<Renamed> {
        check_count(pairs.len(), MAX_BATCH, "items")?;
        let (count, mut errors, mut moves) = (pairs.len(), Vec::new(), Vec::new());
        for (index, (id, new_id)) in pairs.into_iter().enumerate() {
            match Id::new(&id).and_then(|id| Ok((id, Id::new(new_id).context(|| "new_id")?))) {
                Ok((from, to)) => moves.push((index, from, to)),
                Err(error) => errors.push(Failure::new(index, &id, error)),
            }
        }
        if let Some(id) = moves.iter().flat_map(|(_, from, to)| [from, to]).duplicates().next() {
            return Err(Error::invalid(format!(
                "the id {} appears twice; rename in several requests",
                excerpt(id.as_str())
            )));
        }
        let collection = self.resolve_to_write(collection).await?.id;

        // The request's id goes with the last write, so it is known only if all were done.
        let (arrived, sequence): (HashSet<_>, _) = match self.repeat(request).await? {
            Some(first) => {
                let ids = moves.iter().map(|(.., to)| to.clone()).collect();
                let fetch = Fetch { collection, ids, detail: Detail::Id };
                let items = self.router.fetch(fetch, first.outcome.sequence).await?;
                (items.into_iter().flatten().map(|item| item.id).collect(), first.outcome.sequence)
            }
            None => {
                if let Some(node) = self.router.node() {
                    node.reach_end().await.context(|| "the write was not stored")?;
                }
                let (latest, mut arrived) = (self.snapshot().sequence, HashSet::new());
                for some in moves.chunks(AT_ONCE) {
                    let ids = some.iter().map(|(_, from, _)| from.clone()).collect_vec();
                    let items = self.router.fetch_whole(collection, &ids, latest).await?;
                    let renamed = items.into_iter().zip(some);
                    let items = renamed
                        .filter_map(|(item, (.., to))| Some(Item { id: to.clone(), ..item? }))
                        .collect_vec();
                    arrived.extend(items.iter().map(|item| item.id.clone()));
                    if !items.is_empty() {
                        self.router.commit(Op::Put { collection, items }.into()).await?;
                    }
                }
                let left = moves.iter().filter(|(.., to)| arrived.contains(to));
                let op =
                    Op::Delete { collection, ids: left.map(|(_, from, _)| from.clone()).collect() };
                (arrived, self.router.commit(Write { op, request }).await?.outcome.sequence)
            }
        };
        let unknown = moves.iter().filter(|(.., to)| !arrived.contains(to));
        errors.extend(unknown.map(|(index, id, _)| {
            Failure::new(*index, id.as_str(), Error::not_found("there is no item with this id"))
        }));
        errors.sort_by_key(|failure| failure.index);
        Ok(Renamed { renamed: count - errors.len(), errors, sequence })
    }
}

//! Giving items new ids. Old and new may lie in different shards, so each item is written under its
//! new id and only then deleted under its old one. A failure in between leaves both, and so does
//! another write to the old id.

use std::collections::HashSet;

use itertools::Itertools;

use super::limits::{MAX_BATCH, check_count};
use super::{Engine, Failure};
use crate::domain::{Blobs, Context, Error, Id, Item, Result, excerpt};
use crate::store::{CollectionId, Op, RequestId, Write};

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

        if let Some(node) = self.router.node() {
            node.reach_end().await.context(|| "the write was not stored")?;
        }
        let (mut arrived, mut sequence) = (HashSet::new(), self.snapshot().sequence);
        for (number, some) in moves.chunks(AT_ONCE).enumerate() {
            let (from, to): (Vec<_>, Vec<_>) =
                some.iter().map(|(_, from, to)| (from.clone(), to.clone())).unzip();
            let [copying, deleting] =
                [0, 1].map(|step| request.map(|id| id.part(2 * number + step)));
            let copied = self.copy_items(collection, &from, to, copying).await?;
            let old =
                copied.into_iter().zip(from).filter_map(|(item, id)| Some(Item { id, ..item? }));
            let items = old.collect_vec();
            arrived.extend(items.iter().map(|item| item.id.clone()));
            let write = Write::new(Op::DeleteUnchanged { collection, items }, deleting);
            sequence = self.router.commit(write).await?.outcome.sequence;
        }
        let unknown = moves.iter().filter(|(_, from, _)| !arrived.contains(from));
        errors.extend(unknown.map(|(index, id, _)| {
            Failure::new(*index, id.as_str(), Error::not_found("there is no item with this id"))
        }));
        errors.sort_by_key(|failure| failure.index);
        Ok(Renamed { renamed: count - errors.len(), errors, sequence })
    }

    /// Returns what each new id was given, without its blobs.
    async fn copy_items(
        &self,
        collection: CollectionId,
        from: &[Id],
        to: Vec<Id>,
        request: Option<RequestId>,
    ) -> Result<Vec<Option<Item>>> {
        let found = self.router.fetch_whole(collection, from, self.snapshot().sequence).await?;
        let renamed = found
            .iter()
            .zip(&to)
            .filter_map(|(item, to)| Some(Item { id: to.clone(), ..item.clone()? }));
        let put = Write::new(Op::Put { collection, items: renamed.collect() }, request);
        let outcome = self.router.commit(put).await?.outcome;
        // What the first attempt wrote may not be what has just been read.
        let copied = match outcome.repeated {
            true => self.router.fetch_whole(collection, &to, outcome.sequence).await?,
            false => found,
        };
        let bare = |item: Option<Item>| Some(Item { blobs: Blobs::default(), ..item? });
        Ok(copied.into_iter().map(bare).collect())
    }
}

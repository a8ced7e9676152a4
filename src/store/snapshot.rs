//! The whole store at one sequence number, and how an [`Op`] changes it.
//!
//! A snapshot is cheap to clone, and the writer changes only its own clone, so readers never wait.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use super::collection::Collection;
use super::op::{CollectionId, Op, Outcome, Write};
use super::requests::{Receipt, Requests};
use crate::domain::{Error, ErrorKind, Filter, Name, Result, Shard};

#[derive(Clone, Default)]
pub struct Snapshot {
    pub sequence: u64,
    /// The items that it keeps. All else is the same on every shard, the sequence numbers included.
    pub shard: Shard,
    pub(super) collections: BTreeMap<CollectionId, Arc<Collection>>,
    /// The collections' own names and their aliases.
    pub(super) names: Arc<BTreeMap<Name, CollectionId>>,
    pub(super) requests: Requests,
}

impl Snapshot {
    /// Collections and aliases together.
    pub const MAX_NAMES: usize = 10_000;

    /// The collection that has this name or alias.
    pub fn collection(&self, name: &Name) -> Result<&Arc<Collection>> {
        self.names.get(name).map(|id| &self.collections[id]).ok_or_else(|| {
            Error::not_found(format!(
                "there is no collection {name}; make it with CreateCollection or \
                 `lookalike collection create`"
            ))
        })
    }

    pub fn collections(&self) -> impl Iterator<Item = &Arc<Collection>> {
        self.collections.values()
    }

    pub fn aliases<'a>(&'a self, of: &'a Collection) -> impl Iterator<Item = &'a Name> {
        let names = self.names.iter().filter(|&(name, &id)| id == of.id && *name != of.name);
        names.map(|(name, _)| name)
    }

    pub fn collection_by_id(&self, id: CollectionId) -> Result<&Arc<Collection>> {
        self.collections.get(&id).ok_or_else(just_deleted)
    }

    /// The same collections and aliases, with no items.
    pub fn emptied(&self) -> Self {
        let collections = self.collections().map(|old| (old.id, Arc::new(old.emptied()))).collect();
        Self {
            sequence: self.sequence,
            shard: Shard::EMPTY,
            collections,
            names: self.names.clone(),
            requests: self.requests.clone(),
        }
    }

    /// Which writes would be accepted next, and with what sequence numbers. No item has a say in
    /// that, so the outcomes count none.
    pub fn rehearse(&self, writes: &[Write]) -> Vec<Result<Outcome>> {
        let uncounted = |outcome| Outcome { deleted: 0, ..outcome };
        self.emptied().apply(writes).into_iter().map(|outcome| outcome.map(uncounted)).collect()
    }

    /// Applies writes in order. One that fails, or is a repeat, changes nothing and takes no
    /// sequence number.
    pub(super) fn apply(&mut self, writes: &[Write]) -> Vec<Result<Outcome>> {
        let (mut outcomes, mut rest) = (Vec::with_capacity(writes.len()), writes);
        while let Some(first) = rest.first() {
            let mut seen = HashSet::new();
            let mut is_new =
                |request| self.requests.find(request).is_none() && seen.insert(request);
            let new = rest.iter().take_while(|write| write.request.is_none_or(&mut is_new)).count();
            if new == 0 {
                outcomes.extend(self.repeat(first).map(Ok));
            }
            outcomes.extend(self.replay(&rest[..new]));
            rest = &rest[new.max(1)..];
        }
        outcomes
    }

    /// Applies writes that are known not to be repeats, as those of a log are.
    pub(super) fn replay(&mut self, writes: &[Write]) -> Vec<Result<Outcome>> {
        // Neighbouring puts share one new segment.
        let runs = writes.chunk_by(|a, b| match (&a.op, &b.op) {
            (Op::Put { collection: a, .. }, Op::Put { collection: b, .. }) => a == b,
            _ => false,
        });
        let (mut outcomes, mut receipts) = (Vec::with_capacity(writes.len()), Vec::new());
        for run in runs {
            let outcome = self.apply_run(run);
            outcomes.extend(run.iter().map(|write| {
                let outcome = outcome.clone()?;
                self.sequence += 1;
                let (sequence, deleted) = (self.sequence, outcome.deleted);
                receipts.extend(write.request.map(|request| Receipt {
                    request,
                    sequence,
                    deleted,
                }));
                Ok(Outcome { sequence, ..outcome })
            }));
        }
        self.requests.add(receipts);
        outcomes
    }

    /// What a write came to when it was first committed. Unknown ids are those that are unknown now.
    fn repeat(&self, write: &Write) -> Option<Outcome> {
        let Receipt { sequence, deleted, .. } = self.requests.find(write.request?)?;
        let mut unknown = Vec::new();
        if let Op::SetAttributes { collection, updates } = &write.op
            && let Ok(collection) = self.collection_by_id(*collection)
        {
            let is_unknown = |id: &str| self.shard.holds(id) && collection.find(id).is_none();
            unknown.extend(updates.iter().positions(|(id, _)| is_unknown(id.as_str())));
        }
        Some(Outcome { sequence, deleted, unknown, repeated: true })
    }

    fn apply_run(&mut self, run: &[Write]) -> Result<Outcome> {
        let (mut outcome, shard) = (Outcome::default(), self.shard);
        match &run[0].op {
            Op::Create { name, width, model, thumbnails } => {
                self.check_free(name)?;
                let collection = Collection {
                    thumbnails: *thumbnails,
                    ..Collection::new(self.sequence + 1, name.clone(), *width, model.clone())
                };
                Arc::make_mut(&mut self.names).insert(name.clone(), collection.id);
                self.collections.insert(collection.id, Arc::new(collection));
            }
            Op::SetThumbnails { name, thumbnails } => {
                self.edit(self.collection(name)?.id)?.thumbnails = *thumbnails;
            }
            Op::Drop { name } => self.drop_collection(name)?,
            Op::SetAlias { alias, collection, replace } => {
                self.set_alias(alias, collection, *replace)?
            }
            Op::DropAlias { alias } => {
                if !self.is_alias(alias) {
                    return Err(Error::not_found(format!("there is no alias {alias}")));
                }
                Arc::make_mut(&mut self.names).remove(alias);
            }
            Op::Put { collection, .. } => {
                let items = run.iter().flat_map(|write| match &write.op {
                    Op::Put { items, .. } => items.as_slice(),
                    _ => &[],
                });
                let collection = self.edit(*collection)?;
                collection.learn(items.clone().map(|item| &item.attributes));
                collection.put(items.filter(|item| shard.holds(item.id.as_str())).collect());
            }
            Op::SetAttributes { collection, updates } => {
                let collection = self.edit(*collection)?;
                collection.learn(updates.iter().map(|(_, attributes)| attributes));
                outcome = collection.set_attributes(updates, shard);
            }
            Op::Delete { collection, ids } => {
                outcome.deleted = self.edit(*collection)?.delete(ids.iter());
            }
            Op::DeleteWhere { collection, filter } => {
                let filter =
                    Filter::parse(filter)?.ok_or_else(|| Error::invalid("the filter is empty"))?;
                outcome.deleted = self.edit(*collection)?.delete_where(&filter);
            }
            Op::DeleteUnchanged { collection, items } => {
                outcome.deleted = self.edit(*collection)?.delete_unchanged(items);
            }
        }
        Ok(outcome)
    }

    pub(super) fn edit(&mut self, id: CollectionId) -> Result<&mut Collection> {
        self.collections.get_mut(&id).map(Arc::make_mut).ok_or_else(just_deleted)
    }

    fn drop_collection(&mut self, name: &Name) -> Result<()> {
        let collection = self.collection(name)?.clone();
        if self.is_alias(name) {
            return Err(Error::precondition(format!(
                "{name} is an alias of {}; delete the alias, or the collection by its own name",
                collection.name
            )));
        }
        if let Some(alias) = self.aliases(&collection).next() {
            return Err(Error::precondition(format!(
                "the alias {alias} points to {name}; move or delete the alias first"
            )));
        }
        Arc::make_mut(&mut self.names).remove(name);
        self.collections.remove(&collection.id);
        Ok(())
    }

    fn set_alias(&mut self, alias: &Name, collection: &Name, replace: bool) -> Result<()> {
        let target = self.collection(collection)?.id;
        match self.names.get(alias) {
            None => self.check_free(alias)?,
            Some(_) if self.is_alias(alias) => {}
            Some(&id) if id == target => {
                return Err(Error::invalid(format!("{alias} is that collection's own name")));
            }
            Some(_) if replace => self.drop_collection(alias)?,
            Some(_) => {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!(
                        "{alias} is a collection; to delete it and give its name to the alias in \
                         one step, set replace_collection (--replace)"
                    ),
                ));
            }
        }
        Arc::make_mut(&mut self.names).insert(alias.clone(), target);
        Ok(())
    }

    fn is_alias(&self, name: &Name) -> bool {
        self.collection(name).is_ok_and(|collection| collection.name != *name)
    }

    fn check_free(&self, name: &Name) -> Result<()> {
        if self.names.contains_key(name) {
            let what = if self.is_alias(name) { "an alias" } else { "a collection" };
            Err(Error::new(ErrorKind::AlreadyExists, format!("there is already {what} {name}")))
        } else if self.names.len() >= Self::MAX_NAMES {
            Err(Error::precondition(format!(
                "a store holds at most {} collections and aliases; delete some, or tell tenants \
                 apart with an attribute",
                Self::MAX_NAMES
            )))
        } else {
            Ok(())
        }
    }
}

fn just_deleted() -> Error {
    Error::not_found("the collection has just been deleted")
}

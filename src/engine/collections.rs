//! Making, describing and removing collections and aliases.

use std::sync::Arc;

use itertools::Itertools;

use super::token::Pager;
use super::{Engine, Page};
use crate::blocking;
use crate::domain::{Error, Fields, Name, Result, Width};
use crate::router::Backend;
use crate::store::{Collection, CollectionId, ModelRef, Op, RequestId, Snapshot, Write};

/// Where a new collection's codes come from.
pub enum Codes {
    Model(String),
    Bits(usize),
}

pub struct Description {
    id: CollectionId,
    pub name: Name,
    pub width: Width,
    pub model: Option<ModelRef>,
    pub thumbnails: bool,
    pub fields: Arc<Fields>,
    pub aliases: Vec<Name>,
    /// Of all shards together, but for the missing ones.
    pub count: u64,
    pub missing_shards: Vec<u32>,
}

impl Description {
    fn new(snapshot: &Snapshot, collection: &Collection) -> Self {
        Self {
            id: collection.id,
            name: collection.name.clone(),
            width: collection.width,
            model: collection.model.clone(),
            thumbnails: collection.thumbnails,
            fields: collection.fields.clone(),
            aliases: snapshot.aliases(collection).cloned().collect(),
            count: 0,
            missing_shards: Vec::new(),
        }
    }

    /// Its contents, where each text in it takes `per_entry` bytes more.
    fn size(&self, per_entry: usize) -> usize {
        let model = self.model.iter().flat_map(|model| [&*model.name, &*model.fingerprint]);
        let names = self.aliases.iter().chain([&self.name]).map(Name::as_str);
        names.chain(model).chain(self.fields.names()).map(|text| text.len() + per_entry).sum()
    }
}

impl Engine {
    pub async fn create_collection(
        &self,
        name: &str,
        codes: Option<Codes>,
        thumbnails: bool,
        request: Option<RequestId>,
    ) -> Result<Description> {
        let name = Name::new(name)?;
        let (width, model) = match codes {
            None => {
                return Err(Error::invalid("give the collection a model, or bits for codes only"));
            }
            Some(Codes::Bits(bits)) => (Width::new(bits)?, None),
            Some(Codes::Model(model)) => {
                let model = self.model_named(&model)?;
                self.keep_model(&model.fingerprint).await?;
                (
                    Width::new(model.bits as usize)?,
                    Some(ModelRef { name: model.name, fingerprint: model.fingerprint }),
                )
            }
        };
        check_thumbnails(thumbnails, model.as_ref())?;
        let op = Op::Create { name: name.clone(), width, model: model.clone(), thumbnails };
        let id = self.change(op, request).await?;
        // Nothing is read back, since that could fail although the write is stored.
        let (fields, aliases, count, missing_shards) = Default::default();
        Ok(Description {
            id,
            name,
            width,
            model,
            thumbnails,
            fields,
            aliases,
            count,
            missing_shards,
        })
    }

    pub async fn update_collection(
        &self,
        name: &str,
        thumbnails: Option<bool>,
        request: Option<RequestId>,
    ) -> Result<Description> {
        let Some(thumbnails) = thumbnails else { return self.describe(name).await };
        let collection = self.resolve_to_write(name).await?;
        check_thumbnails(thumbnails, collection.model.as_ref())?;
        self.change(Op::SetThumbnails { name: Name::new(name)?, thumbnails }, request).await?;
        // The write is stored, so nothing from here on may fail.
        let (counts, missing) = self.router.partial_counts(vec![collection.id]).await;
        Ok(Description {
            thumbnails,
            count: counts[0],
            missing_shards: missing.into_iter().map(|(shard, _)| shard).collect(),
            ..Description::new(&self.snapshot(), &collection)
        })
    }

    pub async fn describe(&self, name: &str) -> Result<Description> {
        let name = Name::new(name)?;
        let snapshot = self.find(&name, 0).await?;
        let described = Description::new(&snapshot, snapshot.collection(&name)?);
        Ok(Description { count: self.router.counts(vec![described.id]).await?[0], ..described })
    }

    pub async fn list_collections(
        &self,
        page_size: usize,
        page_token: &str,
    ) -> Result<Page<Description>> {
        let pager = Pager::new(&"collections");
        let after = pager.place(page_token)?.map_or(String::new(), |(_, name)| name.into());
        let snapshot = self.router.backend().read(0).await?;
        let mut room = self.router.reply();
        let mut page = blocking::run_if_many(snapshot.collections().count(), move || {
            let later =
                snapshot.collections().filter(|collection| collection.name.as_str() > &*after);
            let mut rest =
                later.sorted_by_key(|c| &c.name).map(|c| Description::new(&snapshot, c)).peekable();
            let mut entries = Vec::new();
            while let Some(next) = rest.next_if(|next| room.take(next.size(room.per_entry))) {
                entries.push(next);
                if entries.len() == page_size {
                    break;
                }
            }
            let last = rest.peek().and(entries.last()).map(|last| (0, last.name.as_str()));
            Ok(Page {
                next_page_token: last.map(|last| pager.token(Some(last))).unwrap_or_default(),
                entries,
            })
        })
        .await?;
        let counts =
            self.router.counts(page.entries.iter().map(|entry| entry.id).collect()).await?;
        page.entries.iter_mut().zip(counts).for_each(|(entry, count)| entry.count = count);
        Ok(page)
    }

    pub async fn delete_collection(&self, name: &str, request: Option<RequestId>) -> Result<u64> {
        self.change(Op::Drop { name: explicit(name, "the collection to delete")? }, request).await
    }

    pub async fn set_alias(
        &self,
        alias: &str,
        collection: &str,
        replace: bool,
        request: Option<RequestId>,
    ) -> Result<u64> {
        let (alias, collection) = (explicit(alias, "the alias")?, Name::new(collection)?);
        self.change(Op::SetAlias { alias, collection, replace }, request).await
    }

    pub async fn delete_alias(&self, alias: &str, request: Option<RequestId>) -> Result<u64> {
        self.change(Op::DropAlias { alias: explicit(alias, "the alias")? }, request).await
    }

    /// Without its model a collection takes no pictures. A cluster's nodes keep theirs as they start.
    async fn keep_model(&self, fingerprint: &str) -> Result<()> {
        let model =
            self.models.not_built_in().find(|model| model.card().fingerprint == fingerprint);
        let (Backend::Standalone(store), Some(model)) = (self.router.backend(), model) else {
            return Ok(());
        };
        let (store, model) = (store.clone(), model.clone());
        blocking::run(move || store.keep_model(&model.card().fingerprint, &model.to_bytes())).await
    }

    async fn change(&self, op: Op, request: Option<RequestId>) -> Result<u64> {
        Ok(self.router.commit(Write::new(op, request)).await?.outcome.sequence)
    }
}

/// A name that a forgotten field must not turn into `default`.
fn explicit(name: &str, what: &str) -> Result<Name> {
    if name.is_empty() { Err(Error::invalid(format!("name {what}"))) } else { Name::new(name) }
}

fn check_thumbnails(wanted: bool, model: Option<&ModelRef>) -> Result<()> {
    if wanted && model.is_none() {
        return Err(Error::invalid(
            "a collection of codes only has no pictures to keep thumbnails of",
        ));
    }
    Ok(())
}

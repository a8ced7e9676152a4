//! Making, describing and removing collections and aliases.

use std::sync::Arc;

use itertools::Itertools;

use super::limits::{ENTRY_BYTES, REPLY_BYTES};
use super::token::Pager;
use super::{Backing, Engine, Page, offload};
use crate::domain::{Error, Name, Result, Width};
use crate::store::{Collection, ModelRef, Op, Snapshot};

/// Where a new collection's codes come from.
pub enum Codes {
    Model(String),
    Bits(usize),
}

pub struct Description {
    pub collection: Arc<Collection>,
    pub aliases: Vec<Name>,
    /// Of all shards together.
    pub count: u64,
}

impl Description {
    fn new(snapshot: &Snapshot, collection: &Arc<Collection>) -> Self {
        Self {
            collection: collection.clone(),
            aliases: snapshot.aliases(collection).cloned().collect(),
            count: 0,
        }
    }

    fn size(&self) -> usize {
        let names = self.aliases.iter().map(Name::as_str).chain(self.collection.fields.names());
        let model = self.collection.model.as_ref().map_or(0, |model| model.name.len());
        512 + model + names.map(|name| name.len() + ENTRY_BYTES).sum::<usize>()
    }
}

impl Engine {
    pub async fn create_collection(
        &self,
        name: &str,
        codes: Option<Codes>,
        thumbnails: bool,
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
        let sequence = self.change(Op::Create { name, width, model, thumbnails }).await?;
        let snapshot = self.backing.read(sequence).await?;
        Ok(Description::new(&snapshot, snapshot.collection_by_id(sequence)?))
    }

    pub async fn update_collection(
        &self,
        name: &str,
        thumbnails: Option<bool>,
    ) -> Result<Description> {
        if let Some(thumbnails) = thumbnails {
            check_thumbnails(thumbnails, self.resolve_to_write(name).await?.model.as_ref())?;
            self.change(Op::SetThumbnails { name: Name::new(name)?, thumbnails }).await?;
        }
        self.describe(name).await
    }

    pub async fn describe(&self, name: &str) -> Result<Description> {
        let name = Name::new(name)?;
        let snapshot = self.find(&name, 0).await?;
        let described = Description::new(&snapshot, snapshot.collection(&name)?);
        Ok(Description { count: self.counts(vec![described.collection.id]).await?[0], ..described })
    }

    pub async fn list_collections(
        &self,
        page_size: usize,
        page_token: &str,
    ) -> Result<Page<Description>> {
        let pager = Pager::new(&"collections");
        let after = pager.place(page_token)?.map_or(String::new(), |(_, name)| name.into());
        let snapshot = self.backing.read(0).await?;
        let mut page = offload(snapshot.collections().count(), move || {
            let later =
                snapshot.collections().filter(|collection| collection.name.as_str() > &*after);
            let mut rest =
                later.sorted_by_key(|c| &c.name).map(|c| Description::new(&snapshot, c)).peekable();
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while let Some(next) = rest.next_if(|next| bytes + next.size() <= REPLY_BYTES) {
                bytes += next.size();
                entries.push(next);
                if entries.len() == page_size {
                    break;
                }
            }
            let last =
                rest.peek().and(entries.last()).map(|last| (0, last.collection.name.as_str()));
            Page {
                next_page_token: last.map(|last| pager.token(Some(last))).unwrap_or_default(),
                entries,
            }
        })
        .await?;
        let counts =
            self.counts(page.entries.iter().map(|entry| entry.collection.id).collect()).await?;
        page.entries.iter_mut().zip(counts).for_each(|(entry, count)| entry.count = count);
        Ok(page)
    }

    pub async fn delete_collection(&self, name: &str) -> Result<u64> {
        self.change(Op::Drop { name: explicit(name, "the collection to delete")? }).await
    }

    pub async fn set_alias(&self, alias: &str, collection: &str, replace: bool) -> Result<u64> {
        let (alias, collection) = (explicit(alias, "the alias")?, Name::new(collection)?);
        self.change(Op::SetAlias { alias, collection, replace }).await
    }

    pub async fn delete_alias(&self, alias: &str) -> Result<u64> {
        self.change(Op::DropAlias { alias: explicit(alias, "the alias")? }).await
    }

    /// Without its model a collection takes no pictures. A cluster's nodes keep theirs as they start.
    async fn keep_model(&self, fingerprint: &str) -> Result<()> {
        let model =
            self.models.not_built_in().find(|model| model.card().fingerprint == fingerprint);
        let (Backing::Alone(store), Some(model)) = (&self.backing, model) else { return Ok(()) };
        let (store, model) = (store.clone(), model.clone());
        offload(usize::MAX, move || store.keep_model(&model.card().fingerprint, &model.to_bytes()))
            .await?
    }

    async fn change(&self, op: Op) -> Result<u64> {
        Ok(self.commit(op, []).await?.sequence)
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

//! Making, describing and removing collections and aliases, and backing them up.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use futures::Stream;
use itertools::Itertools;

use super::feed::{CHUNK_BYTES, feed};
use super::limits::{ENTRY_BYTES, REPLY_BYTES};
use super::models::built_in_name;
use super::token::Pager;
use super::{Engine, Models, Page, offload};
use crate::domain::{Error, Name, Result, Silent, Width};
use crate::metrics;
use crate::store::{Collection, ModelRef, Op, Snapshot};

/// Where a new collection's codes come from.
pub enum Codes {
    Model(String),
    Bits(usize),
}

pub struct Description {
    pub collection: Arc<Collection>,
    pub aliases: Vec<Name>,
}

impl Description {
    fn new(snapshot: &Snapshot, collection: &Arc<Collection>) -> Self {
        Self {
            collection: collection.clone(),
            aliases: snapshot.aliases(collection).cloned().collect(),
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
        self: &Arc<Self>,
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
                let model = self.models.named(&model)?.clone();
                let card = model.card().clone();
                // Without its model a collection takes no pictures, and only a built-in one can
                // be had again.
                if built_in_name(&card.fingerprint).is_none() {
                    let engine = self.clone();
                    let keep = move || {
                        engine.store.keep_model(&model.card().fingerprint, &model.to_bytes())
                    };
                    offload(usize::MAX, keep).await??;
                }
                (card.bits, Some(ModelRef { name: card.name, fingerprint: card.fingerprint }))
            }
        };
        check_thumbnails(thumbnails, model.as_ref())?;
        self.store.commit(Op::Create { name: name.clone(), width, model, thumbnails }).await?;
        self.describe(name.as_str())
    }

    pub async fn update_collection(
        &self,
        name: &str,
        thumbnails: Option<bool>,
    ) -> Result<Description> {
        if let Some(thumbnails) = thumbnails {
            check_thumbnails(thumbnails, self.describe(name)?.collection.model.as_ref())?;
            self.change(Op::SetThumbnails { name: Name::new(name)?, thumbnails }).await?;
        }
        self.describe(name)
    }

    /// Makes the collection `default` for the first model, unless the name is taken.
    pub async fn ensure_default(self: &Arc<Self>) -> Result<()> {
        if let (Err(_), Some(card)) = (self.describe(""), self.models.cards().next()) {
            self.create_collection("", Some(Codes::Model(card.fingerprint.clone())), false).await?;
        }
        Ok(())
    }

    pub fn describe(&self, name: &str) -> Result<Description> {
        let snapshot = self.store.snapshot();
        Ok(Description::new(&snapshot, snapshot.collection(&Name::new(name)?)?))
    }

    pub async fn list_collections(
        &self,
        page_size: usize,
        page_token: &str,
    ) -> Result<Page<Description>> {
        let pager = Pager::new(&"collections");
        let after = pager.place(page_token)?.map_or(String::new(), |(_, name)| name.into());
        let snapshot = self.store.snapshot();
        offload(snapshot.collections().count(), move || {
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
        .await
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

    /// The bytes of an archive of the store as it is now. It holds up no other request.
    pub fn backup(self: &Arc<Self>) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let turn = self.backup_turns.clone().try_acquire_owned();
        let (turn, engine) = (turn.map_err(|_| metrics::shed("backups"))?, self.clone());
        Ok(feed(move |feed| {
            let _turn = turn;
            Ok(engine.write_backup(BufWriter::with_capacity(CHUNK_BYTES, feed))?.flush()?)
        }))
    }

    fn write_backup<W: Write>(&self, out: W) -> Result<W> {
        let snapshot = self.store.snapshot();
        let mut backup = self.store.backup(out);
        let used = snapshot.collections().filter_map(|collection| collection.model.as_ref());
        for used in used.unique_by(|model| &model.fingerprint) {
            let model = match self.models.with_fingerprint(&used.fingerprint) {
                Some(encoder) => encoder.model().clone(),
                None => Models::read_used(&self.store, used, &Silent)?,
            };
            backup.add_model(&used.fingerprint, &model.to_bytes())?;
        }
        backup.finish(&snapshot)
    }

    async fn change(&self, op: Op) -> Result<u64> {
        Ok(self.store.commit(op).await?.sequence)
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

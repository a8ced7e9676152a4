//! `lookalike get`, `list`, `set-attributes` and `delete`.

use std::collections::{BTreeSet, HashSet};

use clap::{ArgGroup, Args};
use futures::TryStreamExt;
use serde_json::json;

use super::output::{Output, counted, note_missing, printable};
use super::target::{Missing, Place};
use crate::domain::{Error, Result, excerpt};
use crate::engine::limits::MAX_ITEMS;
use crate::exchange::Record;
use crate::wire::v1::*;
use crate::wire::{ALWAYS_FIT, from_json};

/// Show items by id
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike get /photos/cat.jpg")]
pub struct Get {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,

    #[command(flatten)]
    place: Place,
}

/// Show items in id order
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike list --filter 'tags:\"old\"' --limit 20")]
pub struct List {
    /// At most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    #[command(flatten)]
    choice: Choice,

    #[command(flatten)]
    place: Place,
}

/// Which items a listing takes.
#[derive(Args)]
pub struct Choice {
    /// Only items whose attributes match, such as: shop = "a" AND price < 20
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    filter: String,

    /// Only ids that start with this
    #[arg(long, default_value = "", hide_default_value = true, value_name = "PREFIX")]
    id_prefix: String,
}

/// Change an item's attributes without encoding it again
#[derive(Args)]
#[command(
    after_help = "Example:\n  lookalike set-attributes /photos/cat.jpg '{\"tags\": [\"pet\"], \"old\": null}'"
)]
pub struct SetAttributes {
    id: String,

    /// A JSON object of the attributes to set; null removes one, and the others stay
    attributes: String,

    #[command(flatten)]
    place: Place,
}

/// Delete items by id or by filter
#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
#[command(after_help = "Example:\n  lookalike delete --filter 'shop = \"closed\"'")]
pub struct Delete {
    #[arg(group = "which", value_name = "ID")]
    ids: Vec<String>,

    /// Every item whose attributes match; `lookalike list --filter` shows which
    #[arg(long, group = "which", allow_hyphen_values = true)]
    filter: Option<String>,

    #[command(flatten)]
    place: Place,
}

fn show(item: Item, output: &Output) -> Result<()> {
    let record = Record::from(item);
    output.emit(&record, || {
        let attributes = serde_json::Value::from(record.attributes.clone()).to_string();
        let attributes = if record.attributes.is_empty() { "" } else { &attributes };
        printable(format!("{}  {}  {attributes}", hex::encode(&record.code), record.id).trim_end())
            .into()
    })
}

fn no_such_item(id: &str) -> Error {
    Error::not_found(format!("there is no item {}", excerpt(id)))
}

impl Get {
    pub async fn run(self, output: &Output) -> Result<()> {
        let client = self.place.target.connect(Missing::Fail).await?;
        let (collection, mut found) =
            (client.resolve(&self.place.collection).await?, HashSet::new());
        for ids in self.ids.chunks(ALWAYS_FIT) {
            let request = GetRequest {
                collection: collection.clone(),
                ids: ids.into(),
                ..Default::default()
            };
            for item in client.get(request).await? {
                found.insert(item.id.clone());
                show(item, output)?;
            }
        }
        self.ids.iter().find(|&id| !found.contains(id)).map_or(Ok(()), |id| Err(no_such_item(id)))
    }
}

impl Choice {
    pub fn request(self, collection: &str, limit: usize) -> ListRequest {
        let (Self { filter, id_prefix }, collection) = (self, collection.to_owned());
        let page_size = limit.try_into().unwrap_or(u32::MAX);
        ListRequest { collection, filter, id_prefix, page_size, ..Default::default() }
    }
}

impl List {
    pub async fn run(self, output: &Output) -> Result<()> {
        let client = self.place.target.connect(Missing::Fail).await?;
        let collection = client.resolve(&self.place.collection).await?;
        let mut left = self.limit.unwrap_or(usize::MAX);
        let mut pages = std::pin::pin!(client.list_pages(self.choice.request(&collection, left)));
        while left > 0
            && let Some(mut page) = pages.try_next().await?
        {
            page.truncate(left);
            left -= page.len();
            page.into_iter().try_for_each(|item| show(item, output))?;
        }
        Ok(())
    }
}

impl SetAttributes {
    pub async fn run(self, output: &Output) -> Result<()> {
        let changes: serde_json::Map<_, _> =
            serde_json::from_str(&self.attributes).map_err(|error| {
                Error::invalid(format!(
                    r#"the attributes must be a JSON object, such as {{"price": 5}}: {error}"#
                ))
            })?;
        let client = self.place.target.connect(Missing::Fail).await?;
        let collection = client.resolve(&self.place.collection).await?;
        let request = GetRequest {
            collection: collection.clone(),
            ids: vec![self.id.clone()],
            ..Default::default()
        };
        let item = client.get(request).await?.pop();
        let mut attributes = Record::from(item.ok_or_else(|| no_such_item(&self.id))?).attributes;
        attributes.extend(changes);
        attributes.retain(|_, value| !value.is_null());

        let items = vec![AttributeUpdate { id: self.id, attributes: Some(from_json(attributes)) }];
        let response = client
            .set_attributes(SetAttributesRequest { collection, items, ..Default::default() })
            .await?;
        match response.errors.into_iter().find_map(|failure| failure.error) {
            Some(error) => Err(error.into()),
            None => output.emit(
                note_missing(
                    &response.missing_shards,
                    json!({"updated": 1, "sequence": response.sequence}),
                ),
                || "Updated 1 item.".into(),
            ),
        }
    }
}

impl Delete {
    pub async fn run(self, output: &Output) -> Result<()> {
        let client = self.place.target.connect(Missing::Fail).await?;
        let collection = client.resolve(&self.place.collection).await?;
        let by_ids = self.ids.chunks(MAX_ITEMS).map(|ids| (ids.to_vec(), String::new()));
        let (mut deleted, mut missing) = (0, BTreeSet::new());
        for (ids, filter) in by_ids.chain(self.filter.map(|filter| (Vec::new(), filter))) {
            let request =
                DeleteRequest { collection: collection.clone(), ids, filter, ..Default::default() };
            let response = client.delete_with_details(request).await?;
            deleted += response.deleted;
            missing.extend(response.missing_shards);
        }
        let json = json!({"deleted": deleted, "sequence": client.min_sequence()});
        output.emit(note_missing(&Vec::from_iter(missing), json), || {
            format!("Deleted {}.", counted(deleted, "item"))
        })
    }
}

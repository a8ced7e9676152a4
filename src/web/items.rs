//! The routes that read items and add pictures.

use std::sync::Arc;

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::{Parameters, Reply};
use crate::blocking;
use crate::domain::{Error, Id, Result, excerpt};
use crate::engine::{Engine, GetRequest};
use crate::wire::v1::item::Content;
use crate::wire::{from_json, to_json, v1};

#[derive(Serialize)]
struct Items {
    items: Vec<Item>,
    next_page_token: String,
}

#[derive(Serialize)]
struct Item {
    id: String,
    code: String,
    attributes: Map<String, Value>,
}

impl From<v1::Item> for Item {
    fn from(v1::Item { id, content, attributes, .. }: v1::Item) -> Self {
        let code = if let Some(Content::Code(code)) = content { code } else { Bytes::new() };
        Self { id, code: hex::encode(code), attributes: to_json(attributes) }
    }
}

#[derive(Serialize)]
struct Added {
    id: String,
    stored: bool,
    replaced: bool,
    copy_of: Option<String>,
    replaced_copies: Vec<String>,
    flat: bool,
    sequence: u64,
}

pub(super) async fn list(engine: Arc<Engine>, mut given: Parameters, _: Bytes) -> Result<Reply> {
    let request = v1::ListRequest {
        collection: given.take("collection")?,
        filter: given.take("filter")?,
        id_prefix: given.take("id_prefix")?,
        page_size: given.take("page_size")?,
        page_token: given.take("page_token")?,
        min_sequence: given.take("min_sequence")?,
    };
    given.finish()?;
    let v1::ListResponse { items, next_page_token } = engine.list(request.into()).await?.into();
    Ok(Reply::json(Items { items: items.into_iter().map(Item::from).collect(), next_page_token }))
}

pub(super) async fn get(engine: Arc<Engine>, given: Parameters, _: Bytes) -> Result<Reply> {
    Ok(Reply::json(Item::from(named_item(&engine, given, false).await?)))
}

pub(super) async fn thumbnail(engine: Arc<Engine>, given: Parameters, _: Bytes) -> Result<Reply> {
    let item = named_item(&engine, given, true).await?;
    if item.thumbnail.is_empty() {
        return Err(Error::not_found(format!("no thumbnail was kept of {}", excerpt(&item.id))));
    }
    Ok(Reply::Jpeg(item.thumbnail))
}

async fn named_item(engine: &Engine, mut given: Parameters, thumbnails: bool) -> Result<v1::Item> {
    let (collection, id): (_, String) = (given.take("collection")?, given.take("id")?);
    let min_sequence = given.take("min_sequence")?;
    given.finish()?;
    let missing = || Error::not_found(format!("the collection has no item {}", excerpt(&id)));
    find(engine, &id, GetRequest { collection, thumbnails, min_sequence, ..Default::default() })
        .await?
        .ok_or_else(missing)
}

async fn find(engine: &Engine, id: &str, request: GetRequest) -> Result<Option<v1::Item>> {
    let ids = vec![Id::new(id)?.into()];
    Ok(engine.get(GetRequest { ids, ..request }).await?.pop().map(Into::into))
}

pub(super) async fn add(engine: Arc<Engine>, mut given: Parameters, image: Bytes) -> Result<Reply> {
    let collection: String = given.take("collection")?;
    let (id, name) = (given.optional("id")?, given.optional::<String>("name")?);
    let mut attributes: Map<String, Value> = given.take("attributes")?;
    let skip_copies = given.take("skip_copies")?;
    given.finish()?;
    let id: String = match (id, &name) {
        (Some(id), None) => id,
        (None, Some(name)) => format!("{name}@{}", digest(image.clone()).await?),
        _ => return Err(Error::invalid("give the picture either an id or a name")),
    };

    let lookup = GetRequest { collection: collection.clone(), ..Default::default() };
    let before = find(&engine, &id, lookup).await?;
    let replaced = before.is_some();
    // By name, it is the very same file again, so what has been said of it since still holds.
    if let Some(before) = before.filter(|_| name.is_some()) {
        attributes = to_json(before.attributes).into_iter().chain(attributes).collect();
    }
    let item = v1::Item {
        id: id.clone(),
        content: Some(Content::Image(image)),
        attributes: Some(from_json(attributes)),
        ..Default::default()
    };
    let request =
        v1::InsertRequest { collection, items: vec![item], skip_copies, ..Default::default() };
    let answers: Vec<_> = engine.insert(stream::iter([request.try_into()])).try_collect().await?;
    let mut answer = answers.into_iter().next().expect("each request has an answer");
    if let Some(failure) = answer.errors.pop() {
        return Err(failure.error);
    }
    Ok(Reply::json(Added {
        id,
        stored: answer.stored > 0,
        replaced,
        copy_of: answer.copies.pop().map(|copy| copy.other.into()),
        replaced_copies: answer.replaced.into_iter().map(|copy| copy.other.into()).collect(),
        flat: !answer.flat.is_empty(),
        sequence: answer.sequence,
    }))
}

/// Twelve digits, which need only tell apart the files that share a name.
async fn digest(file: Bytes) -> Result<String> {
    Ok(format!("{:012x}", blocking::run(move || Ok(xxh3_64(&file))).await? >> 16))
}

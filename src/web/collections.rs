//! The routes that describe collections and change their settings.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Parameters, Reply};
use crate::domain::Result;
use crate::engine::Engine;
use crate::wire::v1;

pub(super) async fn list(engine: Arc<Engine>, mut given: Parameters, _: Bytes) -> Result<Reply> {
    let (size, token): (u32, String) = (given.take("page_size")?, given.take("page_token")?);
    given.finish()?;
    let page =
        v1::ListCollectionsResponse::from(engine.list_collections(size as usize, &token).await?);
    let collections: Vec<_> = page.collections.into_iter().map(describe).collect();
    Ok(Reply::json(json!({"collections": collections, "next_page_token": page.next_page_token})))
}

pub(super) async fn get(engine: Arc<Engine>, mut given: Parameters, _: Bytes) -> Result<Reply> {
    let name: String = given.take("collection")?;
    given.finish()?;
    Ok(Reply::json(describe(engine.describe(&name).await?.into())))
}

pub(super) async fn update(engine: Arc<Engine>, mut given: Parameters, _: Bytes) -> Result<Reply> {
    let (name, thumbnails): (String, _) =
        (given.take("collection")?, given.optional("thumbnails")?);
    given.finish()?;
    Ok(Reply::json(describe(engine.update_collection(&name, thumbnails, None).await?.into())))
}

fn describe(collection: v1::Collection) -> Value {
    json!({
        "name": collection.name,
        "bits": collection.bits,
        "count": collection.count,
        "model": collection.model,
        "fingerprint": collection.fingerprint,
        "aliases": collection.aliases,
        "attribute_names": collection.attribute_names,
        "thumbnails": collection.thumbnails,
    })
}

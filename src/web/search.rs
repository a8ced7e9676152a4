//! The route that finds the nearest codes.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Parameters, Reply};
use crate::domain::{Error, Result};
use crate::engine::Engine;
use crate::exchange::parse_hex;
use crate::wire::v1::search_request::Query;
use crate::wire::{to_json, v1};

#[derive(Serialize)]
struct Hits {
    hits: Vec<Hit>,
    next_page_token: String,
    flat: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    missing_shards: Vec<u32>,
    milliseconds: f64,
}

#[derive(Serialize)]
struct Hit {
    id: String,
    distance: u32,
    attributes: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f32>,
}

impl From<v1::Hit> for Hit {
    fn from(v1::Hit { id, distance, attributes, score }: v1::Hit) -> Self {
        Self { id, distance, attributes: to_json(attributes), score }
    }
}

pub(super) async fn search(
    engine: Arc<Engine>,
    mut given: Parameters,
    body: Bytes,
) -> Result<Reply> {
    let request = v1::SearchRequest {
        collection: given.take("collection")?,
        query: query(&mut given, body)?,
        k: given.take("k")?,
        max_distance: given.optional("max_distance")?,
        filter: given.take("filter")?,
        rerank: given.take("rerank")?,
        rerank_candidates: given.take("rerank_candidates")?,
        page_token: given.take("page_token")?,
        min_sequence: given.take("min_sequence")?,
        fingerprint: given.take("fingerprint")?,
        allow_partial: given.take("allow_partial")?,
    };
    given.finish()?;
    let started = Instant::now();
    let found = engine.search(request.into()).await?;
    let milliseconds = started.elapsed().as_micros() as f64 / 1e3;
    let v1::SearchResponse { hits, next_page_token, flat, missing_shards, .. } = found.into();
    let hits = hits.into_iter().map(Hit::from).collect();
    Ok(Reply::json(Hits { hits, next_page_token, flat, missing_shards, milliseconds }))
}

fn query(given: &mut Parameters, body: Bytes) -> Result<Option<Query>> {
    let image = (!body.is_empty()).then_some(Query::Image(body));
    let id = given.optional("id")?.map(Query::Id);
    let code = given.optional::<String>("code")?.as_deref().map(parse_hex).transpose()?;
    let queries = [image, id, code.map(|code| Query::Code(code.into()))].into_iter().flatten();
    queries
        .at_most_one()
        .map_err(|_| Error::invalid("give only one of a picture, an id and a code"))
}

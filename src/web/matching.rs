//! The routes that give verdicts: on one picture, or on a whole collection.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use serde_json::{Value, json};

use super::reply::line;
use super::{Parameters, Reply};
use crate::domain::Result;
use crate::engine::Engine;
use crate::wire::v1::duplicate_group::Kind;
use crate::wire::{to_json, v1};

pub(super) async fn find(engine: Arc<Engine>, mut given: Parameters, body: Bytes) -> Result<Reply> {
    let request = v1::MatchRequest {
        collection: given.take("collection")?,
        images: vec![body],
        filter: given.take("filter")?,
        k: given.take("k")?,
        min_sequence: given.take("min_sequence")?,
    };
    given.finish()?;
    let started = Instant::now();
    let found = engine.find_matches(request.into()).await?.pop().expect("there was one picture")?;
    let v1::MatchResult { matches, flat, source: sent, quality, unverified_ids, .. } = found.into();
    let mut reply = json!({
        "matches": matches.into_iter().map(one_match).collect_vec(),
        "unverified_ids": unverified_ids,
        "flat": flat,
        "source": sent.as_ref().map(source),
        "milliseconds": started.elapsed().as_micros() as f64 / 1e3,
    });
    if let Some(quality) = quality {
        reply["quality"] = quality.into();
    }
    Ok(Reply::json(reply))
}

pub(super) async fn duplicates(
    engine: Arc<Engine>,
    mut given: Parameters,
    _: Bytes,
) -> Result<Reply> {
    let request = v1::FindDuplicatesRequest {
        collection: given.take("collection")?,
        against: given.take("against")?,
        max_distance: given.optional("max_distance")?,
        filter: given.take("filter")?,
        min_sequence: given.take("min_sequence")?,
    };
    given.finish()?;
    let lines = engine.find_duplicates(request.into()).await?.map_ok(|found| {
        let v1::FindDuplicatesResponse { groups, progress } = found.into();
        line(json!({"groups": groups.iter().map(group).collect_vec(), "progress": progress}))
    });
    Ok(Reply::Lines(lines.boxed()))
}

fn one_match(found: v1::Match) -> Value {
    json!({
        "id": found.id,
        "kind": kind(found.kind()),
        "score": share(found.score),
        "distance": found.distance,
        "query_region": found.query_region.map(region),
        "item_region": found.item_region.map(region),
        "mirrored": found.mirrored,
        "source": found.source.as_ref().map(source),
        "attributes": to_json(found.attributes),
    })
}

fn group(group: &v1::DuplicateGroup) -> Value {
    json!({
        "kind": kind(group.kind()),
        "ids": group.ids,
        "distances": group.distances,
        "sources": group.sources.iter().map(source).collect_vec(),
        "scores": group.scores.iter().copied().map(share).collect_vec(),
        "continued": group.continued,
    })
}

fn kind(kind: Kind) -> &'static str {
    match kind {
        Kind::Copy => "copy",
        Kind::Edit => "edit",
        Kind::Similar | Kind::Unspecified => "similar",
    }
}

fn source(&v1::Source { width, height, size_bytes, .. }: &v1::Source) -> Value {
    match width {
        0 => Value::Null,
        _ => json!({"width": width, "height": height, "size_bytes": size_bytes}),
    }
}

fn region(v1::Region { left, top, right, bottom }: v1::Region) -> Value {
    json!({"left": share(left), "top": share(top), "right": share(right), "bottom": share(bottom)})
}

/// Without the digits that widening would add.
fn share(value: f32) -> f64 {
    (f64::from(value) * 1e4).round() / 1e4
}

//! `lookalike match`.

use std::path::PathBuf;

use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::output::{Output, printable};
use super::progress::Bar;
use super::target::{Encoding, Missing, Place};
use super::verdict::{kind_name, rounded, source_json};
use super::walking::{Walking, conclude, read, report_skipped};
use crate::client::Client;
use crate::domain::{Error, Progress, Result, Unit};
use crate::files::{Found, Reason, Walk, path_to_id};
use crate::wire::to_json;
use crate::wire::v1::{self, MatchRequest, MatchResult, Region};

/// Pictures that are being matched at a time.
const AT_ONCE: usize = 8;

/// Say which of these pictures the collection has seen: its copies and edits of each, best first
#[derive(Args)]
#[command(after_help = "Examples:\n  lookalike match upload.jpg\n  \
                        lookalike match inbox/ --collection banned --json")]
pub struct Match {
    /// Picture files and folders
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The most matches for each picture
    #[arg(short, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    k: u32,

    /// Only items whose attributes match, such as: status = "banned"
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    filter: String,

    #[command(flatten)]
    walking: Walking,

    #[command(flatten)]
    encoding: Encoding,

    #[command(flatten)]
    place: Place,
}

impl Match {
    pub async fn run(self, output: &Output) -> Result<()> {
        let (mut walk, Place { target, collection }) =
            (self.walking.walk(&self.paths)?, &self.place);
        let client = target.connect_to_encode(Missing::Fail, collection, &self.encoding).await?;
        let collection = client.resolve(collection).await?;
        let request =
            MatchRequest { collection, filter: self.filter, k: self.k, ..Default::default() };
        let max_bytes = self.encoding.compute.limits().max_bytes;
        let matching = Matching { client: &client, request, max_bytes };
        let (good, named_failed) =
            matching.run(&mut walk, output, |path, found| show(path, found, output)).await?;
        conclude(good, named_failed)
    }
}

/// Matches the files of a walk with a collection.
pub struct Matching<'a> {
    pub client: &'a Client,
    /// All but the picture.
    pub request: MatchRequest,
    pub max_bytes: u64,
}

impl Matching<'_> {
    /// Hands over each picture's result in order, and reports the files that fail. Returns the number
    /// of good ones, and whether one that was named failed.
    pub async fn run(
        &self,
        walk: &mut Walk,
        output: &Output,
        mut take: impl FnMut(String, MatchResult) -> Result<()>,
    ) -> Result<(u64, bool)> {
        let (bar, mut good, mut named_failed) = (Bar::default(), 0, false);
        bar.start("Matching", Some(walk.files.len() as u64), Unit::Items);
        let results = stream::iter(&walk.files)
            .map(async |file| self.one(file).await.map(|found| (file, found)));
        let mut results = Box::pin(results.buffered(AT_ONCE));
        while let Some((file, result)) = results.try_next().await? {
            bar.advance(1);
            let path = path_to_id(&file.path);
            match result {
                Ok(None) => walk.skipped.add(Reason::NotAPicture),
                Ok(Some(found)) => {
                    good += 1;
                    bar.around(|| take(path, found))?;
                }
                Err(error) => {
                    named_failed |= file.named;
                    bar.failure(output, &path, &error)?;
                }
            }
        }
        drop(results);
        bar.finish();
        report_skipped(walk);
        Ok((good, named_failed))
    }

    /// The outer error is the call's, and the inner one this file's alone.
    async fn one(&self, file: &Found) -> Result<Result<Option<MatchResult>>> {
        let image = match read(file, self.max_bytes).await {
            Ok(Some(image)) => image,
            other => return Ok(other.map(|_| None)),
        };
        let request = MatchRequest { images: vec![image], ..self.request.clone() };
        let result = self.client.match_pictures(request).await?.pop();
        let mut result = result.ok_or_else(|| Error::internal("the server gave no result"))?;
        Ok(result.error.take().map_or(Ok(Some(result)), |error| Err(error.into())))
    }
}

fn show(path: String, found: MatchResult, output: &Output) -> Result<()> {
    let matches: Vec<_> = found.matches.iter().map(match_json).collect();
    let mut json = json!({"path": path, "matches": matches, "flat": found.flat});
    if !found.unverified_ids.is_empty() {
        json["unverified_ids"] = found.unverified_ids.clone().into();
    }
    if let Some(quality) = found.quality {
        json["quality"] = quality.into();
    }
    output.emit(json, || {
        let blank =
            if found.flat { " (blank, so it matches every other blank picture)" } else { "" };
        let unseen = if found.matches.is_empty() { ": no match" } else { "" };
        let line = |found: &v1::Match| {
            let mirrored = if found.mirrored { "  (mirrored)" } else { "" };
            format!(
                "\n  {}  {:.2}  {}{mirrored}",
                kind_name(found.kind()),
                found.score,
                printable(&found.id)
            )
        };
        let doubt =
            |id: &String| format!("\n  near, but has no thumbnail to verify: {}", printable(id));
        let lines = found.matches.iter().map(line).chain(found.unverified_ids.iter().map(doubt));
        format!("{}{unseen}{blank}{}", printable(&path), lines.collect::<String>())
    })
}

fn match_json(found: &v1::Match) -> Value {
    let region = |region: Option<Region>| {
        let [left, top, right, bottom] =
            region.map(|r| [r.left, r.top, r.right, r.bottom].map(rounded))?;
        Some(json!({"left": left, "top": top, "right": right, "bottom": bottom}))
    };
    json!({
        "id": found.id,
        "kind": kind_name(found.kind()),
        "score": rounded(found.score),
        "distance": found.distance,
        "attributes": to_json(found.attributes.clone()),
        "query_region": region(found.query_region),
        "item_region": region(found.item_region),
        "mirrored": found.mirrored,
        "source": source_json(found.source.as_ref()),
    })
}

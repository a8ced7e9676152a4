//! `lookalike search`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use futures::TryStreamExt;
use serde_json::json;

use super::output::{Output, printable};
use super::target::{Encoding, Missing, Place};
use crate::domain::{Context, Error, Result};
use crate::engine::limits::MAX_K;
use crate::exchange::parse_hex;
use crate::wire::to_json;
use crate::wire::v1::SearchRequest;
use crate::wire::v1::search_request::Query;

/// Find the pictures that look most like one
#[derive(Args)]
#[command(group = ArgGroup::new("query").required(true))]
#[command(after_help = "Example:\n  lookalike search cat.jpg -k 5 --filter 'bytes > 100000'")]
pub struct Search {
    /// A picture file
    #[arg(group = "query")]
    image: Option<PathBuf>,

    /// Search from a stored item instead
    #[arg(long, group = "query")]
    id: Option<String>,

    /// Search from a code, in hexadecimal, instead
    #[arg(long, group = "query", value_name = "HEX")]
    code: Option<String>,

    /// How many hits [default: 10, or with --max-distance, all]
    #[arg(short, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    k: Option<u64>,

    /// Only hits that differ in at most this many bits
    #[arg(long, value_name = "BITS")]
    max_distance: Option<u32>,

    /// Only items whose attributes match, such as: shop = "a" AND price < 20
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    filter: String,

    /// Order a wider set of hits by the network's real outputs, which is a little more accurate
    #[arg(long, requires = "image")]
    rerank: bool,

    /// If a shard of a cluster cannot be reached, search the others in place of failing
    #[arg(long)]
    allow_partial: bool,

    #[command(flatten)]
    encoding: Encoding,

    #[command(flatten)]
    place: Place,
}

impl Search {
    pub async fn run(self, output: &Output) -> Result<()> {
        let (query, Place { target, collection }) = (self.query()?, &self.place);
        let client = match query {
            Query::Image(_) => {
                target.connect_to_encode(Missing::Fail, collection, &self.encoding).await?
            }
            _ => {
                target.connect_with(Missing::Fail, &self.encoding.compute, |_, _| Ok(None)).await?
            }
        };
        let every = self.max_distance.is_some() && !self.rerank;
        let wanted = self.k.unwrap_or(if every { u64::MAX } else { 10 });
        let page = if self.rerank { u32::MAX.into() } else { MAX_K as u64 };
        let collection =
            if wanted > page { client.resolve(collection).await? } else { collection.clone() };
        let request = SearchRequest {
            collection,
            query: Some(query),
            k: wanted.min(page) as u32,
            max_distance: self.max_distance,
            filter: self.filter,
            rerank: self.rerank,
            allow_partial: self.allow_partial,
            ..Default::default()
        };

        let (mut pages, mut shown) = (std::pin::pin!(client.search_pages(request)), 0);
        while shown < wanted
            && let Some(page) = pages.try_next().await?
        {
            if page.flat && shown == 0 {
                eprintln!("This picture is blank, and so matches every other blank picture.");
            }
            if !page.missing_shards.is_empty() {
                eprintln!("The shards {:?} were not searched.", page.missing_shards);
            }
            for hit in page.hits.into_iter().take((wanted - shown) as usize) {
                let mut json = json!({"id": hit.id, "distance": hit.distance, "attributes": to_json(hit.attributes)});
                let mut score = String::new();
                if let Some(value) = hit.score {
                    (json["score"], score) = (value.into(), format!("{value:6.3}  "));
                }
                output
                    .emit(json, || format!("{score}{:>4}  {}", hit.distance, printable(&hit.id)))?;
                shown += 1;
            }
        }
        if shown == 0 {
            eprintln!("No hits.");
        }
        Ok(())
    }

    fn query(&self) -> Result<Query> {
        match (&self.image, &self.id, &self.code) {
            (Some(path), ..) => {
                let read = || {
                    self.encoding.compute.limits().check_bytes(std::fs::metadata(path)?.len())?;
                    Ok::<_, Error>(std::fs::read(path)?)
                };
                Ok(Query::Image(read().context(|| path.display())?.into()))
            }
            (_, Some(id), _) => Ok(Query::Id(id.clone())),
            (.., code) => Ok(Query::Code(parse_hex(code.as_deref().unwrap_or_default())?.into())),
        }
    }
}

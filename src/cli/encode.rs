//! `lookalike encode`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::sync::Semaphore;

use super::options::Compute;
use super::output::{Output, printable};
use super::progress::Bar;
use super::walking::{Walking, conclude, read, report_skipped};
use crate::domain::{Code, Progress, Result, Unit};
use crate::encoder::{Encoded, Encoder, Lane};
use crate::files::{Found, Reason, path_to_id};
use crate::model::{self, Card, Model};
use crate::picture::Decoder;

/// A GPU takes hundreds of pictures at a time, which is too many if their files are large.
const BYTES_IN_FLIGHT: u64 = 1 << 30;

/// Print the codes of picture files and folders, storing nothing
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike encode photos/ --json > codes.jsonl")]
pub struct Encode {
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// A built-in model or an .onnx file
    #[arg(long, env = "LOOKALIKE_MODEL", default_value = model::DEFAULT, value_name = "NAME|FILE")]
    model: String,

    #[command(flatten)]
    walking: Walking,

    #[command(flatten)]
    compute: Compute,
}

impl Encode {
    pub async fn run(self, output: &Output) -> Result<()> {
        let (mut walk, bar, limits) =
            (self.walking.walk(&self.paths)?, Bar::default(), self.compute.limits());
        let decoder = Arc::new(Decoder::new(limits));
        let encoder =
            Encoder::start(Model::load(&self.model, &bar)?, decoder, self.compute.options(), &bar)?;

        bar.start("Encoding", Some(walk.files.len() as u64), Unit::Items);
        let room = Semaphore::new(BYTES_IN_FLIGHT as usize);
        let encode = async |file: &Found| {
            let _held = room.acquire_many(file.size.min(BYTES_IN_FLIGHT) as u32).await;
            match read(file, limits.max_bytes).await? {
                Some(image) => encoder.encode(image, Lane::Bulk).await.map(Some),
                None => Ok(None),
            }
        };
        let results = stream::iter(&walk.files).map(async |file| (file, encode(file).await));
        let mut results = results.buffered(encoder.window());
        let (mut good, mut named_failed) = (0, false);
        while let Some((file, result)) = results.next().await {
            bar.advance(1);
            let path = path_to_id(&file.path);
            match result {
                Ok(None) => walk.skipped.add(Reason::NotAPicture),
                Ok(Some(encoded)) => {
                    good += 1;
                    bar.around(|| show(&path, &encoded, encoder.model().card(), output))?;
                }
                Err(error) => {
                    named_failed |= file.named;
                    bar.failure(output, &path, &error)?;
                }
            }
        }
        bar.finish();
        report_skipped(&walk);
        conclude(good, named_failed)
    }
}

fn show(path: &str, encoded: &Encoded, card: &Card, output: &Output) -> Result<()> {
    let Encoded { code, flat, quality, orientations, .. } = encoded;
    let mut json = json!({"path": path, "code": code.to_string(), "flat": flat, "model_fingerprint": card.fingerprint});
    let mut text = format!("{code}  ");
    if let Some(quality) = *quality {
        json["quality"] = quality.into();
        json["orientations"] = orientations.iter().map(Code::to_string).collect();
        text += &format!("{quality:3}  ");
    }
    output.emit(json, || text + &printable(path))
}

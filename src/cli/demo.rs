//! `lookalike demo`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;

use super::add::Adding;
use super::collection::prepare_for_pictures;
use super::options::Compute;
use super::output::{Output, printable};
use super::serve::Setup;
use super::walking::{Walking, conclude};
use crate::client::Client;
use crate::domain::Result;
use crate::files::{Found, Temporary, path_to_id};
use crate::model;
use crate::picture::sketch::{self, Edit};
use crate::picture::{Decoder, Resize};
use crate::wire::v1::SearchRequest;
use crate::wire::v1::search_request::Query;

const DRAWN: u64 = 12;

/// A demonstration should not take longer than a coffee.
const MOST_FILES: usize = 200;

/// Do the whole job once in a temporary store: index pictures, then find them from edited copies
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike demo ~/Pictures/holiday")]
pub struct Demo {
    /// Your own pictures, of which it takes up to 200 [default: a dozen that it draws]
    folder: Option<PathBuf>,

    /// A built-in model or an .onnx file
    #[arg(long, env = "LOOKALIKE_MODEL", default_value = model::DEFAULT, value_name = "NAME|FILE")]
    model: String,

    #[command(flatten)]
    compute: Compute,
}

impl Demo {
    pub async fn run(self, output: &Output) -> Result<()> {
        let scratch = Temporary::folder()?;
        let folder = self.folder.clone().map_or_else(|| draw(scratch.path()), Ok)?;
        let mut walk = Walking::default().walk(&[folder])?.merge_hard_links().pictures_only();
        conclude(walk.files.len() as u64, false)?;
        let step = walk.files.len().div_ceil(MOST_FILES);
        walk.files = walk.files.into_iter().step_by(step).collect();

        let limits = self.compute.limits();
        let (server, client) =
            Setup::serve_privately(scratch.path().join("store"), self.model, self.compute).await?;
        prepare_for_pictures(&client, "", None, true).await?;
        let collection = client.collection("").await?;
        output.say(format_args!(
            "A server is running at {}, with the model {} ({} bits a picture).",
            server.address(),
            printable(&collection.model),
            collection.bits
        ))?;

        let adding = Adding::afresh(&client, Some(""), limits.max_bytes);
        let summary = adding.add(&mut walk, output).await?;
        conclude(summary.added, false)?;
        output.say(summary.describe(&walk.skipped))?;

        output.say(
            "\nSearching with edited copies. The distance is the number of bits that differ.\n",
        )?;
        let (decoder, mut first, mut tried) = (Decoder::new(limits), 0, 0);
        let originals =
            walk.files.iter().step_by((walk.files.len() / Edit::ALL.len()).max(1)).cycle();
        for (edit, original) in Edit::ALL.into_iter().zip(originals) {
            // A file that cannot be read has been reported already.
            let Ok(copy) = edited(original, edit, &decoder) else { continue };
            first += u32::from(look_for(&client, original, edit, copy, output).await?);
            tried += 1;
        }
        output.say(format_args!(
            "\nThe original came first {first} times out of {tried}.\n\
             Next: `lookalike add FOLDER`, then `lookalike search PICTURE`, or `lookalike serve` for a web page."
        ))?;
        drop(client);
        server.shut_down(Duration::ZERO).await
    }
}

fn draw(scratch: &Path) -> Result<PathBuf> {
    let folder = scratch.join("pictures");
    std::fs::create_dir(&folder)?;
    for seed in 0..DRAWN {
        std::fs::write(
            folder.join(format!("{}.jpg", sketch::subject(seed))),
            sketch::draw(seed).to_jpeg(92),
        )?;
    }
    Ok(folder)
}

fn edited(original: &Found, edit: Edit, decoder: &Decoder) -> Result<Vec<u8>> {
    let bytes = original.read(decoder.limits().max_bytes)?.unwrap_or_default();
    Ok(edit.apply(&decoder.decode(&bytes, &Resize::Fit { side: 384 })?).to_jpeg(75))
}

/// Shows what an edited copy finds, and says whether the original came first.
async fn look_for(
    client: &Client,
    original: &Found,
    edit: Edit,
    copy: Vec<u8>,
    output: &Output,
) -> Result<bool> {
    let request =
        SearchRequest { query: Some(Query::Image(copy.into())), k: 3, ..Default::default() };
    let started = Instant::now();
    let hits = client.search(request).await?.hits;
    let (milliseconds, id) = (started.elapsed().as_millis(), path_to_id(&original.relative));

    let listed: Vec<_> =
        hits.iter().map(|hit| json!({"id": hit.id, "distance": hit.distance})).collect();
    output.emit(json!({"original": id, "edit": edit.name(), "hits": listed}), || {
        let mut text = format!("{}, {} ({milliseconds} ms)", printable(&id), edit.name());
        for hit in &hits {
            let mark = if hit.id == id { "  <- the original" } else { "" };
            text += &format!("\n{:>7}  {}{mark}", hit.distance, printable(&hit.id));
        }
        text
    })?;
    Ok(hits.first().is_some_and(|hit| hit.id == id))
}

//! `lookalike add`.

mod adding;
mod moves;
mod prune;
mod stamp;
mod summary;

use std::path::PathBuf;

pub use adding::Adding;
use clap::Args;
pub use stamp::{BYTES, Stamp};

use super::collection::prepare_for_pictures;
use super::output::{Output, note_missing};
use super::target::{Encoding, Missing, Place};
use super::walking::{Walking, conclude};
use crate::domain::{Error, Result};

/// Index picture files and folders; a second run skips unchanged files, and follows moved ones
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike add ~/Pictures --prune")]
pub struct Add {
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Make each id this prefix and the path from the folder, in place of the absolute path
    #[arg(long, value_name = "PREFIX")]
    id_prefix: Option<String>,

    /// Also delete the items whose files have gone from these folders
    #[arg(long)]
    prune: bool,

    /// Keep only the best file of each picture: leave out a worse copy, and let a better one replace it
    #[arg(long, conflicts_with = "no_thumbnails")]
    skip_copies: bool,

    /// Encode unchanged files again too, as after turning thumbnails on; their attributes stay
    #[arg(long)]
    force: bool,

    /// Make the collection without thumbnails, which take about 10 kB a photo and more for pages
    #[arg(long)]
    no_thumbnails: bool,

    #[command(flatten)]
    walking: Walking,

    #[command(flatten)]
    encoding: Encoding,

    #[command(flatten)]
    place: Place,
}

impl Add {
    pub async fn run(self, output: &Output) -> Result<()> {
        let walk = self.walking.walk(&self.paths)?;
        if self.prune {
            prune::check_prunable(&walk, self.id_prefix.as_deref())?;
        }
        let Place { target, collection } = &self.place;
        let client = target.connect_to_encode(Missing::Create, collection, &self.encoding).await?;
        let model = self.encoding.model.as_deref().filter(|_| target.is_remote());
        let about = prepare_for_pictures(&client, collection, model, !self.no_thumbnails).await?;
        let collection = &about.name;
        if self.skip_copies && !about.thumbnails {
            return Err(Error::precondition(format!(
                "--skip-copies compares thumbnails, which the collection {collection} does not keep; \
                 turn them on with `lookalike collection set {collection} --thumbnails true`"
            )));
        }

        let max_bytes = self.encoding.compute.limits().max_bytes;
        let adding = Adding {
            client: &client,
            collection,
            id_prefix: self.id_prefix.as_deref(),
            max_bytes,
            skip_copies: self.skip_copies,
            force: self.force,
            // Only --prune says that no other folder shares the prefix.
            follows_moves: self.id_prefix.is_none() || self.prune,
        };
        let mut walk = adding.merge_hard_links(walk).await?;
        let mut summary = adding.add(&mut walk, output).await?;
        let pruned = if self.prune { adding.prune(&walk).await? } else { Default::default() };
        summary.pruned = pruned.deleted;
        let missing = Vec::from_iter(pruned.missing_shards.iter().copied());
        output.emit(note_missing(&missing, serde_json::json!(summary)), || {
            summary.describe(&walk.skipped)
        })?;
        pruned.conclude()?;
        conclude(
            summary.added + summary.unchanged + summary.moved + summary.copies,
            summary.named_failed,
        )
    }
}

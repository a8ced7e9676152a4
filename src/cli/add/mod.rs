//! `lookalike add`.

mod prune;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use clap::Args;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use prost_types::Struct;
use serde::Serialize;
use tokio::sync::mpsc;

use super::collection::prepare_for_pictures;
use super::output::{Output, counted, note_missing, printable};
use super::progress::Bar;
use super::target::{Encoding, Missing, Place};
use super::walking::{Walking, conclude, read};
use crate::client::Client;
use crate::domain::{Error, Id, Progress, Result, Unit};
use crate::files::{Found, Reason, Skipped, Walk, path_to_id};
use crate::wire::ALWAYS_FIT;
use crate::wire::v1::{GetRequest, InsertRequest, Item, item};

/// The attributes by which a file is known to be unchanged.
pub const BYTES: &str = "bytes";
const MODIFIED: &str = "modified";

/// Files read, and lookups made, at a time.
const AHEAD: usize = 8;

/// Index picture files and folders; a second run skips the files that have not changed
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

    /// Leave out each picture that is a copy of one in the collection, and say of which
    #[arg(long, conflicts_with = "no_thumbnails")]
    skip_copies: bool,

    /// Make the collection without thumbnails, which take about 12 kB a picture
    #[arg(long)]
    no_thumbnails: bool,

    #[command(flatten)]
    walking: Walking,

    #[command(flatten)]
    encoding: Encoding,

    #[command(flatten)]
    place: Place,
}

/// One run of `add` over what a walk found.
pub struct Adding<'a> {
    pub client: &'a Client,
    pub collection: &'a str,
    pub id_prefix: Option<&'a str>,
    pub max_bytes: u64,
    pub skip_copies: bool,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub added: u64,
    unchanged: u64,
    copies: u64,
    failed: u64,
    /// Of those added, the pictures of one colour.
    flat: u64,
    pruned: u64,
    skipped: u64,
    #[serde(skip)]
    pub named_failed: bool,
}

impl Add {
    pub async fn run(self, output: &Output) -> Result<()> {
        let mut walk = self.walking.walk(&self.paths)?.merge_hard_links();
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
        };
        let mut summary = adding.add(&mut walk, output).await?;
        let pruned = if self.prune { adding.prune(&walk).await? } else { Default::default() };
        summary.pruned = pruned.deleted;
        let missing = Vec::from_iter(pruned.missing_shards.iter().copied());
        output.emit(note_missing(&missing, serde_json::json!(summary)), || {
            summary.describe(&walk.skipped)
        })?;
        pruned.conclude()?;
        conclude(summary.added + summary.unchanged + summary.copies, summary.named_failed)
    }
}

impl Adding<'_> {
    pub async fn add(&self, walk: &mut Walk, output: &Output) -> Result<Summary> {
        let bar = Bar::default();
        let changed = self.changed(&walk.files, &bar).await?;
        let mut summary =
            Summary { unchanged: (walk.files.len() - changed.len()) as u64, ..Summary::default() };

        bar.start("Adding", Some(changed.len() as u64), Unit::Items);
        let (sender, mut fates) = mpsc::unbounded_channel();
        let acknowledgements = self.client.insert(self.requests(changed, sender)).await?;
        let mut acknowledgements = std::pin::pin!(acknowledgements);
        while let Some(acknowledged) = acknowledgements.try_next().await? {
            let (file, sent) = fates.recv().await.expect("each request has its fate");
            bar.advance(1);
            let path = path_to_id(&file.path);
            let refused =
                acknowledged.errors.into_iter().find_map(|failure| failure.error).map(Error::from);
            match refused.map_or(sent, Err) {
                Ok(true) if let Some(copy) = acknowledged.copies.first() => {
                    summary.copies += 1;
                    let json = serde_json::json!({"path": path, "copy_of": copy.copy_of});
                    let text =
                        || format!("{}: a copy of {}", printable(&path), printable(&copy.copy_of));
                    bar.around(|| output.emit(json, text))?;
                }
                Ok(true) => summary.added += 1,
                Ok(false) => walk.skipped.add(Reason::NotAPicture),
                Err(error) => {
                    summary.failed += 1;
                    summary.named_failed |= file.named;
                    bar.failure(output, &path, &error)?;
                }
            }
            if !acknowledged.flat.is_empty() {
                summary.flat += 1;
                bar.warn(&path, "added, but it is blank, and so matches every other blank picture");
            }
        }
        summary.skipped = walk.skipped.total();
        Ok(summary)
    }

    fn id(&self, file: &Found) -> String {
        match self.id_prefix {
            Some(prefix) => format!("{prefix}{}", path_to_id(&file.relative)),
            None => path_to_id(&file.path),
        }
    }

    /// The files that are new or have changed, each with its item but for the picture. Attributes
    /// that a user gave an earlier version stay.
    async fn changed(&self, files: &[Found], bar: &Bar) -> Result<Vec<(Found, Item)>> {
        if self.id_prefix.is_some() {
            let mut seen = HashMap::new();
            if let Some((a, b)) =
                files.iter().find_map(|file| Some((seen.insert(&file.relative, file)?, file)))
            {
                let (a, b) = (a.path.display(), b.path.display());
                return Err(Error::invalid(format!(
                    "{a} and {b} would get the same id; add them with different prefixes"
                )));
            }
        }
        bar.start("Checking for changes", Some(files.len() as u64), Unit::Items);
        let look_up = async |files: &[Found]| {
            // An id that is too long is reported with its file, when it is inserted.
            let ids = files.iter().map(|file| self.id(file)).filter(|id| Id::check(id).is_ok());
            let request = GetRequest {
                collection: self.collection.into(),
                ids: ids.collect(),
                ..Default::default()
            };
            let stored = self.client.get(request).await?;
            let mut stored: HashMap<_, _> =
                stored.into_iter().map(|item| (item.id, item.attributes)).collect();
            bar.advance(files.len() as u64);
            let changed = files.iter().filter_map(|file| {
                let id = self.id(file);
                let before = stored.remove(&id).flatten().unwrap_or_default();
                let attributes = stamped(before.clone(), file);
                (attributes != before).then(|| {
                    (file.clone(), Item { id, attributes: Some(attributes), ..Item::default() })
                })
            });
            Ok::<_, Error>(changed.collect::<Vec<_>>())
        };
        stream::iter(files.chunks(ALWAYS_FIT)).map(look_up).buffered(AHEAD).try_concat().await
    }

    /// One request for each file, empty if it could not be read. `fates` says, in the same order,
    /// whether the file was sent.
    fn requests(
        &self,
        changed: Vec<(Found, Item)>,
        fates: mpsc::UnboundedSender<(Found, Result<bool>)>,
    ) -> impl Stream<Item = InsertRequest> + use<> {
        let (collection, &Self { max_bytes, skip_copies, .. }) = (self.collection.to_owned(), self);
        let reading = stream::iter(changed).map(move |(file, item)| async move {
            let image = read(&file, max_bytes).await;
            (file, item, image)
        });
        reading.buffered(AHEAD).map(move |(file, item, image)| {
            _ = fates.send((file, image.clone().map(|image| image.is_some())));
            let item = image
                .ok()
                .flatten()
                .map(|image| Item { content: Some(item::Content::Image(image)), ..item });
            InsertRequest {
                collection: collection.clone(),
                items: Vec::from_iter(item),
                skip_copies,
                ..Default::default()
            }
        })
    }
}

fn stamped(mut attributes: Struct, file: &Found) -> Struct {
    let modified = match file.modified.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_secs_f64(),
        Err(before) => -before.duration().as_secs_f64(),
    };
    attributes.fields.insert(BYTES.into(), (file.size as f64).into());
    attributes.fields.insert(MODIFIED.into(), modified.into());
    attributes
}

impl Summary {
    pub fn describe(&self, skipped: &Skipped) -> String {
        let mut text = format!("Added {}", counted(self.added, "picture"));
        for (count, what) in [
            (self.unchanged, "unchanged"),
            (self.copies, "left out as copies"),
            (self.failed, "failed"),
            (self.pruned, "pruned"),
        ] {
            if count > 0 {
                text += &format!(", {} {what}", indicatif::HumanCount(count));
            }
        }
        if skipped.is_empty() { text + "." } else { format!("{text}. Skipped: {skipped}.") }
    }
}

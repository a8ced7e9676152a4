//! Brings a collection up to date with the files of a walk.

use std::collections::{HashMap, HashSet};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde_json::json;
use tokio::sync::mpsc;

use super::stamp::Stamp;
use super::summary::Summary;
use crate::cli::output::{Output, printable};
use crate::cli::progress::Bar;
use crate::cli::walking::read;
use crate::client::Client;
use crate::domain::{Error, Id, Progress, Result, Unit};
use crate::files::{Found, Reason, Skipped, Walk, path_to_id};
use crate::wire::ALWAYS_FIT;
use crate::wire::v1::{GetRequest, InsertRequest, Item, item};

/// Files read, and lookups made, at a time.
pub(super) const AHEAD: usize = 8;

/// One run of `add` over what a walk found.
pub struct Adding<'a> {
    pub client: &'a Client,
    pub collection: &'a str,
    pub id_prefix: Option<&'a str>,
    pub max_bytes: u64,
    pub skip_copies: bool,
    /// Whether unchanged files are encoded too.
    pub force: bool,
    /// Whether an item whose file has gone may pass to a new file.
    pub follows_moves: bool,
}

/// A file that is new or has changed, with its item but for the picture.
pub(super) struct Change {
    pub file: Found,
    pub item: Item,
    pub is_new: bool,
}

/// What has become of the files so far.
#[derive(Default)]
struct Outcome {
    summary: Summary,
    /// The files that were left out, each with the id of what it is a copy of.
    copies: Vec<(Change, String)>,
    /// By id, the files of this run that a better copy may yet replace.
    stored: HashMap<String, Change>,
    /// Each id that was replaced, with the id that replaced it.
    successors: HashMap<String, String>,
}

impl<'a> Adding<'a> {
    /// For a store that starts empty.
    pub fn afresh(client: &'a Client, id_prefix: Option<&'a str>, max_bytes: u64) -> Self {
        Self {
            client,
            collection: "",
            id_prefix,
            max_bytes,
            skip_copies: false,
            force: false,
            follows_moves: false,
        }
    }

    /// Takes a file that has several names once, unless the collection has more of them already.
    pub async fn merge_hard_links(&self, walk: Walk) -> Result<Walk> {
        let linked = walk.files.iter().filter(|file| file.has_hard_links());
        let stored = self.get(linked.map(|file| self.id(file)).collect_vec(), false).await?;
        let stored: HashSet<_> = stored.into_iter().map(|item| item.id).collect();
        Ok(walk.merge_hard_links_but(|file| stored.contains(&self.id(file))))
    }

    pub async fn add(&self, walk: &mut Walk, output: &Output) -> Result<Summary> {
        let (bar, mut outcome) = (Bar::default(), Outcome::default());
        let mut changes = self.changes(&walk.files, &bar).await?;
        outcome.summary.unchanged = (walk.files.len() - changes.len()) as u64;
        if self.follows_moves {
            outcome.summary.moved = self.follow_moves(walk, &mut changes, &bar).await?;
        }
        self.send(changes, &mut outcome, &mut walk.skipped, &bar, output).await?;
        if self.follows_moves {
            let again = self.adopt_originals(walk, &mut outcome.copies).await?;
            self.send(again, &mut outcome, &mut walk.skipped, &bar, output).await?;
        }
        bar.finish();

        let Outcome { mut summary, copies, successors, .. } = outcome;
        (summary.copies, summary.skipped) = (copies.len() as u64, walk.skipped.total());
        for (Change { file, .. }, original) in
            copies.iter().sorted_by_key(|(copy, _)| &copy.file.path)
        {
            let line = std::iter::successors(Some(original), |&id| successors.get(id));
            let (path, kept) = (
                path_to_id(&file.path),
                line.take(successors.len() + 1).last().unwrap_or(original),
            );
            output.emit(json!({"path": path, "copy_of": kept}), || {
                format!("{}: a copy of {}", printable(&path), printable(kept))
            })?;
        }
        Ok(summary)
    }

    async fn send(
        &self,
        mut changes: Vec<Change>,
        outcome: &mut Outcome,
        skipped: &mut Skipped,
        bar: &Bar,
        output: &Output,
    ) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        if self.skip_copies {
            // A new file must not be left out as a copy of what a changed file no longer shows.
            changes.sort_by_key(|change| change.is_new);
        }
        bar.start("Adding", Some(changes.len() as u64), Unit::Items);
        let (sender, mut fates) = mpsc::unbounded_channel();
        let acknowledgements = self.client.insert(self.requests(changes, sender)).await?;
        let mut acknowledgements = std::pin::pin!(acknowledgements);
        while let Some(mut acknowledged) = acknowledgements.try_next().await? {
            let (change, sent) = fates.recv().await.expect("each request has its fate");
            bar.advance(1);
            let path = path_to_id(&change.file.path);
            if !acknowledged.flat.is_empty() {
                outcome.summary.flat += 1;
                bar.warn(&path, "added, but it is blank, and so matches every other blank picture");
            }
            for replaced in acknowledged.replaced {
                bar.around(|| outcome.replace(replaced.replaced_id, &change, output))?;
            }
            let refused = acknowledged.errors.into_iter().find_map(|failure| failure.error);
            match refused.map(Error::from).map_or(sent, Err) {
                Ok(true) if let Some(copy) = acknowledged.copies.pop() => {
                    outcome.copies.push((change, copy.copy_of))
                }
                Ok(true) => {
                    outcome.summary.added += 1;
                    outcome
                        .stored
                        .extend(self.skip_copies.then(|| (change.item.id.clone(), change)));
                }
                Ok(false) => skipped.add(Reason::NotAPicture),
                Err(error) => {
                    outcome.summary.failed += 1;
                    outcome.summary.named_failed |= change.file.named;
                    bar.failure(output, &path, &error)?;
                }
            }
        }
        Ok(())
    }

    fn id(&self, file: &Found) -> String {
        match self.id_prefix {
            Some(prefix) => format!("{prefix}{}", path_to_id(&file.relative)),
            None => path_to_id(&file.path),
        }
    }

    /// The items that have these ids, however many they are.
    pub(super) async fn get(
        &self,
        ids: impl IntoIterator<Item = String>,
        sources: bool,
    ) -> Result<Vec<Item>> {
        // An id that is too long is reported with its file, when it is inserted.
        let ids = ids.into_iter().filter(|id| Id::check(id).is_ok()).collect_vec();
        let get = |ids: &[String]| {
            let (collection, ids) = (self.collection.into(), ids.into());
            self.client.get(GetRequest { collection, ids, sources, ..Default::default() })
        };
        stream::iter(ids.chunks(ALWAYS_FIT)).map(get).buffered(AHEAD).try_concat().await
    }

    /// Attributes that a user gave an earlier version of a file stay.
    async fn changes(&self, files: &[Found], bar: &Bar) -> Result<Vec<Change>> {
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
            let stored = self.get(files.iter().map(|file| self.id(file)), false).await?;
            let mut stored: HashMap<_, _> =
                stored.into_iter().map(|item| (item.id.clone(), item)).collect();
            bar.advance(files.len() as u64);
            let changes = files.iter().filter_map(|file| {
                let (id, stamp) = (self.id(file), Stamp::of_file(file));
                let before = stored.remove(&id);
                (self.force || before.as_ref().and_then(Stamp::of_item) != Some(stamp)).then(|| {
                    let is_new = before.is_none();
                    let attributes = stamp.put_on(before.and_then(|item| item.attributes));
                    Change {
                        file: file.clone(),
                        item: Item { id, attributes, ..Item::default() },
                        is_new,
                    }
                })
            });
            Ok::<_, Error>(changes.collect_vec())
        };
        stream::iter(files.chunks(ALWAYS_FIT)).map(look_up).buffered(AHEAD).try_concat().await
    }

    /// One request for each file, empty if it could not be read. `fates` says, in the same order,
    /// whether the file was sent.
    fn requests(
        &self,
        changes: Vec<Change>,
        fates: mpsc::UnboundedSender<(Change, Result<bool>)>,
    ) -> impl Stream<Item = InsertRequest> + use<> {
        let (collection, &Self { max_bytes, skip_copies, .. }) = (self.collection.to_owned(), self);
        let reading = stream::iter(changes).map(move |change| async move {
            let image = read(&change.file, max_bytes).await;
            (change, image)
        });
        reading.buffered(AHEAD).map(move |(change, image)| {
            let sent = image.clone().map(|image| image.is_some());
            let content = image.ok().flatten().map(item::Content::Image);
            let items =
                Vec::from_iter(content.is_some().then(|| Item { content, ..change.item.clone() }));
            _ = fates.send((change, sent));
            InsertRequest {
                collection: collection.clone(),
                items,
                skip_copies,
                ..Default::default()
            }
        })
    }
}

impl Outcome {
    /// A worse file of this same run counts as left out, as it would have been had it come second.
    fn replace(&mut self, worse: String, better: &Change, output: &Output) -> Result<()> {
        self.successors.insert(worse.clone(), better.item.id.clone());
        if let Some(change) = self.stored.remove(&worse).filter(|change| change.is_new) {
            self.summary.added -= 1;
            self.copies.push((change, better.item.id.clone()));
            return Ok(());
        }
        self.summary.replaced += 1;
        let path = path_to_id(&better.file.path);
        output.emit(json!({"path": path, "replaces": worse}), || {
            format!("{}: replaces the worse copy {}", printable(&path), printable(&worse))
        })
    }
}

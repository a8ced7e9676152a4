//! The items that `add` made of files which have gone since.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use futures::TryStreamExt;

use super::Adding;
use super::stamp::Stamp;
use crate::cli::output::counted;
use crate::domain::{Error, Result};
use crate::files::{Walk, id_to_path, is_bare, is_missing, path_to_id, surviving_folder};
use crate::wire::v1::{DeleteRequest, Item, ListRequest};

/// What pruning did.
#[derive(Default)]
pub struct Pruned {
    pub deleted: u64,
    /// Those that `deleted` leaves out.
    pub missing_shards: BTreeSet<u32>,
    /// Empty folders, and the number of items under each that were left alone.
    spared: BTreeMap<PathBuf, u64>,
}

/// Refuses, before any work, what would prune far more than was meant.
pub fn check_prunable(walk: &Walk, id_prefix: Option<&str>) -> Result<()> {
    if id_prefix.is_some_and(|prefix| prefix.ends_with(char::is_alphanumeric)) {
        return Err(Error::invalid(
            "with --prune, end --id-prefix with a separator such as '/', or shop1 would prune shop10",
        ));
    }
    match walk.roots.iter().find(|root| is_bare(root)) {
        None => Ok(()),
        Some(root) => Err(Error::precondition(format!(
            "{} is empty, as it would be if its disk were not mounted, so nothing was pruned; \
             if its files are really gone, remove them with `lookalike delete`",
            root.display()
        ))),
    }
}

impl Pruned {
    /// Fails if an empty folder kept items from being pruned.
    pub fn conclude(&self) -> Result<()> {
        let Some((folder, &items)) = self.spared.first_key_value() else { return Ok(()) };
        let others = match self.spared.len() as u64 - 1 {
            0 => String::new(),
            count => format!(", and likewise those of {}", counted(count, "other empty folder")),
        };
        Err(Error::precondition(format!(
            "{} is empty, as it would be if its disk were not mounted, so pruning spared its {}{others}; \
             if the files are really gone, remove the folder and run this again",
            folder.display(),
            counted(items, "item")
        )))
    }
}

impl Adding<'_> {
    /// What the ids of the files in the named folders start with.
    pub(super) fn prefixes(&self, walk: &Walk) -> Vec<String> {
        match self.id_prefix {
            Some(prefix) => folders(walk).take(1).map(|_| prefix.to_owned()).collect(),
            None => folders(walk).map(|folder| path_to_id(&folder.join(""))).collect(),
        }
    }

    /// If `add` made this item of a file in the named folders, and the file has gone: the places
    /// where it could have been.
    pub(super) fn gone_from(&self, walk: &Walk, item: &Item) -> Option<Vec<PathBuf>> {
        Stamp::of_item(item)?;
        let name = id_to_path(item.id.strip_prefix(self.id_prefix.unwrap_or_default())?);
        let places: Vec<_> = match self.id_prefix {
            Some(_) => folders(walk).map(|folder| folder.join(&name)).collect(),
            None => walk
                .roots
                .iter()
                .any(|root| name.starts_with(root))
                .then_some(name)
                .into_iter()
                .collect(),
        };
        // A link to a disk that is not mounted may have been excluded, and so not have been tried.
        let is_cut_off = |above: &Path| above.is_symlink() && !above.exists();
        let is_gone = |path: &PathBuf| {
            !walk.skipped.may_hide(path) && is_missing(path) && !path.ancestors().any(is_cut_off)
        };
        (!places.is_empty() && places.iter().all(is_gone)).then_some(places)
    }

    /// Deletes the items whose files have gone, except from folders that are now empty.
    pub async fn prune(&self, walk: &Walk) -> Result<Pruned> {
        let (mut pruned, mut bare) = (Pruned::default(), HashMap::<PathBuf, bool>::new());
        for id_prefix in self.prefixes(walk) {
            let collection = self.collection.to_owned();
            let listing =
                ListRequest { collection, id_prefix, page_size: u32::MAX, ..Default::default() };
            let mut pages = std::pin::pin!(self.client.list_pages(listing));
            while let Some(page) = pages.try_next().await? {
                let mut ids = Vec::new();
                for item in page {
                    let Some(places) = self.gone_from(walk, &item) else { continue };
                    let mut above = places.iter().filter_map(|path| surviving_folder(path));
                    match above.find(|&at| *bare.entry(at.into()).or_insert_with(|| is_bare(at))) {
                        Some(folder) => *pruned.spared.entry(folder.into()).or_default() += 1,
                        None => ids.push(item.id),
                    }
                }
                if !ids.is_empty() {
                    let collection = self.collection.to_owned();
                    let request = DeleteRequest { collection, ids, ..Default::default() };
                    let response = self.client.delete_with_details(request).await?;
                    pruned.deleted += response.deleted;
                    pruned.missing_shards.extend(response.missing_shards);
                }
            }
        }
        Ok(pruned)
    }
}

fn folders(walk: &Walk) -> impl Iterator<Item = &Path> {
    walk.roots.iter().map(PathBuf::as_path).filter(|root| root.is_dir())
}

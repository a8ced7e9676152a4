//! Files that were moved or renamed since they were added. They keep their items.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use sha2::{Digest, Sha256};

use super::adding::{AHEAD, Adding, Change};
use super::stamp::{BYTES, Stamp};
use crate::blocking;
use crate::cli::progress::Bar;
use crate::domain::{Progress, Result, Unit};
use crate::files::{Found, Walk, id_to_path, is_bare, is_missing, path_to_id, surviving_folder};
use crate::wire::v1::{
    AttributeUpdate, Item, ListRequest, RenameRequest, Renaming, SetAttributesRequest,
};

/// With no more new files than this, the server picks out the items of their sizes.
const MOST_SIZES_IN_A_FILTER: usize = 100;

/// So many items fit in a request however large their attributes are.
const RENAMED_AT_A_TIME: usize = 200;

/// Among equal files, those whose paths end alike are paired first, by up to this many names.
const LONGEST_TAIL: usize = 4;

/// What shows a file to be the one that an item was made from.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Evidence {
    Digest(Vec<u8>),
    /// For an item that was stored without a digest.
    Stamp(Stamp),
}

impl Adding<'_> {
    /// Gives each new file that is an old one its item, and takes it out of `changes`. Returns how many.
    pub(super) async fn follow_moves(
        &self,
        walk: &Walk,
        changes: &mut Vec<Change>,
        bar: &Bar,
    ) -> Result<u64> {
        let new = changes.iter().filter(|change| change.is_new).collect_vec();
        let departed = self.departed(walk, &new).await?;
        let sizes: HashSet<_> =
            departed.iter().filter_map(Stamp::of_item).map(|s| s.size).collect();
        let new = new.into_iter().filter(|change| sizes.contains(&change.file.size)).collect_vec();

        bar.start("Looking for moved files", Some(new.len() as u64), Unit::Items);
        let digests = stream::iter(&new).map(|change| digest(change.file.clone(), self.max_bytes));
        let digests: Vec<_> = digests.buffered(AHEAD).inspect(|_| bar.advance(1)).collect().await;
        let arrivals = new.iter().zip(digests).map(|(change, digest)| {
            let stamp = Evidence::Stamp(Stamp::of_file(&change.file));
            (
                change.item.id.as_str(),
                digest.map(Evidence::Digest).into_iter().chain([stamp]).collect(),
            )
        });
        let departures = departed.iter().map(|item| {
            let digest = item.source.as_ref().map(|source| source.sha256.to_vec());
            let digest = digest.filter(|digest| !digest.is_empty()).map(Evidence::Digest);
            (item.id.as_str(), Vec::from_iter(digest.or(Stamp::of_item(item).map(Evidence::Stamp))))
        });
        let pairs = pair(&departures.collect_vec(), &arrivals.collect_vec());

        let mut moved = HashSet::new();
        for pairs in pairs.chunks(RENAMED_AT_A_TIME) {
            let pairs = pairs.iter().map(|&(from, to)| (&departed[from], new[to])).collect_vec();
            let (renamed, mut items) = (self.rename(&pairs).await?, Vec::new());
            for (item, Change { file, item: Item { id, .. }, .. }) in renamed {
                moved.insert(id.clone());
                // A move to another disk may have given the file a new time.
                if Stamp::of_item(item) != Some(Stamp::of_file(file)) {
                    let attributes = Stamp::of_file(file).put_on(item.attributes.clone());
                    items.push(AttributeUpdate { id: id.clone(), attributes });
                }
            }
            if !items.is_empty() {
                let collection = self.collection.into();
                let request = SetAttributesRequest { collection, items, ..Default::default() };
                self.client.set_attributes(request).await?;
            }
        }
        changes.retain(|change| !moved.contains(&change.item.id));
        Ok(moved.len() as u64)
    }

    /// Of files that were left out as copies, each with the id of its original, finds those whose
    /// original's file has gone, as when a photo was converted. One such file takes the item over, so
    /// that pruning cannot lose the picture. Returns all of them, to be sent again.
    pub(super) async fn adopt_originals(
        &self,
        walk: &Walk,
        copies: &mut Vec<(Change, String)>,
    ) -> Result<Vec<Change>> {
        let originals = self.get(copies.iter().map(|(_, of)| of.clone()).unique(), false).await?;
        let stamps: HashSet<_> =
            copies.iter().map(|(copy, of)| (of, Stamp::of_file(&copy.file))).collect();
        let has_gone = |item: &Item| {
            // A file that was moved here from any other folder has the same size and time.
            let path = id_to_path(&item.id);
            let was_moved = Stamp::of_item(item)
                .is_some_and(|stamp| stamps.contains(&(&item.id, stamp)))
                && self.id_prefix.is_none()
                && path.is_absolute()
                && is_missing(&path);
            let is_mounted =
                |place: &PathBuf| surviving_folder(place).is_none_or(|at| !is_bare(at));
            was_moved
                || self.gone_from(walk, item).is_some_and(|places| places.iter().all(is_mounted))
        };
        let gone = originals.into_iter().filter(has_gone);
        let gone: HashMap<_, _> = gone.map(|item| (item.id.clone(), item)).collect();
        let orphans = copies.extract_if(.., |(_, of)| gone.contains_key(of)).collect_vec();

        let heirs = orphans.iter().unique_by(|(_, of)| of).map(|(heir, of)| (&gone[of], heir));
        let mut inherited = HashMap::new();
        for pairs in heirs.collect_vec().chunks(RENAMED_AT_A_TIME) {
            for (item, heir) in self.rename(pairs).await? {
                let attributes = Stamp::of_file(&heir.file).put_on(item.attributes.clone());
                inherited.insert(heir.item.id.clone(), attributes);
            }
        }
        let again = orphans.into_iter().map(|(mut change, _)| {
            if let Some(attributes) = inherited.remove(&change.item.id) {
                (change.item.attributes, change.is_new) = (attributes, false);
            }
            change
        });
        Ok(again.collect())
    }

    /// The items, with their sources, whose files have gone and were as large as a new one.
    async fn departed(&self, walk: &Walk, new: &[&Change]) -> Result<Vec<Item>> {
        let sizes: BTreeSet<_> = new.iter().map(|change| change.file.size).collect();
        let stamps: HashSet<_> = new.iter().map(|change| Stamp::of_file(&change.file)).collect();
        // A filter may only name attributes that the collection has.
        if sizes.is_empty()
            || !self
                .client
                .collection(self.collection)
                .await?
                .attribute_names
                .contains(&BYTES.into())
        {
            return Ok(Vec::new());
        }
        let few = sizes.iter().filter(|_| sizes.len() <= MOST_SIZES_IN_A_FILTER);
        let filter = few.map(|size| format!("{BYTES} = {size}")).join(" OR ");
        let (mut ids, surroundings) = (Vec::new(), surroundings(walk));
        let has_departed = |item: &Item| {
            let Some(stamp) = Stamp::of_item(item).filter(|stamp| sizes.contains(&stamp.size))
            else {
                return false;
            };
            self.gone_from(walk, item).is_some()
                || self.id_prefix.is_none()
                    && stamps.contains(&stamp)
                    && has_left(&id_to_path(&item.id), &surroundings)
        };
        for id_prefix in self.prefixes_around(walk, &surroundings) {
            let (collection, filter) = (self.collection.to_owned(), filter.clone());
            let listing = ListRequest {
                collection,
                filter,
                id_prefix,
                page_size: u32::MAX,
                ..Default::default()
            };
            let mut pages = std::pin::pin!(self.client.list_pages(listing));
            while let Some(page) = pages.try_next().await? {
                ids.extend(page.into_iter().filter(has_departed).map(|item| item.id));
            }
        }
        self.get(ids, true).await
    }

    /// Prefixes that cover the named folders and their surroundings, and do not overlap.
    fn prefixes_around(&self, walk: &Walk, surroundings: &HashSet<&Path>) -> Vec<String> {
        if self.id_prefix.is_some() {
            return self.prefixes(walk);
        }
        let around = surroundings.iter().map(|folder| path_to_id(&folder.join("")));
        let mut prefixes = around.chain(self.prefixes(walk)).sorted().collect_vec();
        prefixes.dedup_by(|inner, outer| inner.starts_with(outer.as_str()));
        prefixes
    }

    /// Returns the pairs whose item now has the file's id.
    async fn rename<'a>(
        &self,
        pairs: &[(&'a Item, &'a Change)],
    ) -> Result<Vec<(&'a Item, &'a Change)>> {
        let renaming = |(item, to): &(&Item, &Change)| Renaming {
            id: item.id.clone(),
            new_id: to.item.id.clone(),
        };
        let (collection, items) = (self.collection.into(), pairs.iter().map(renaming).collect());
        let response =
            self.client.rename(RenameRequest { collection, items, ..Default::default() }).await?;
        let failed: HashSet<_> = response.errors.iter().map(|error| error.index as usize).collect();
        Ok((0..pairs.len())
            .filter(|place| !failed.contains(place))
            .map(|place| pairs[place])
            .collect())
    }
}

/// The folders that hold the named paths, where those may have had other names. A named path that
/// is a mount point was not renamed, and a missing neighbour of it is likely another disk.
fn surroundings(walk: &Walk) -> HashSet<&Path> {
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    let around =
        walk.roots.iter().filter_map(|root| root.parent().filter(|&at| device(at) == device(root)));
    around.collect()
}

/// Whether a file is missing because the entry that held it has gone from one of these folders.
fn has_left(path: &Path, folders: &HashSet<&Path>) -> bool {
    is_missing(path) && surviving_folder(path).is_some_and(|folder| folders.contains(folder))
}

/// A file that cannot be read has none, and is reported when it is added.
async fn digest(file: Found, max_bytes: u64) -> Option<Vec<u8>> {
    let digest = move || Ok(file.read(max_bytes)?.map(|bytes| Sha256::digest(bytes).to_vec()));
    blocking::run(digest).await.ok().flatten()
}

/// An id, and what is known of its file.
type Side<'a> = (&'a str, Vec<Evidence>);

/// The places of items and files that belong together. Each is in one pair at most.
fn pair(items: &[Side], files: &[Side]) -> Vec<(usize, usize)> {
    let (mut pairs, mut paired) =
        (Vec::new(), [vec![false; items.len()], vec![false; files.len()]]);
    for names in (0..=LONGEST_TAIL).rev() {
        let mut alike = HashMap::<_, [Vec<usize>; 2]>::new();
        for (side, entries) in [items, files].into_iter().enumerate() {
            for (place, (id, all)) in
                entries.iter().enumerate().filter(|(place, _)| !paired[side][*place])
            {
                for evidence in all {
                    let tail = id.rsplit('/').take(names).collect_vec();
                    alike.entry((evidence, tail)).or_default()[side].push(place);
                }
            }
        }
        let in_order = alike.into_iter().sorted_by(|(_, a), (_, b)| a.cmp(b));
        for ((evidence, _), [items, files]) in in_order {
            // Different files share a size and a time when an archive of one kind of picture is unpacked.
            let is_sure = match evidence {
                Evidence::Digest(_) => true,
                Evidence::Stamp(stamp) => {
                    items.len() == 1 && files.len() == 1 && (names > 0 || stamp.is_precise())
                }
            };
            for (item, file) in items.into_iter().zip(files).filter(|_| is_sure) {
                if !std::mem::replace(&mut paired[1][file], true) {
                    paired[0][item] = true;
                    pairs.push((item, file));
                }
            }
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired(items: &[&str], files: &[&str], evidence: Evidence) -> Vec<(usize, usize)> {
        let [items, files] = [items, files]
            .map(|ids| ids.iter().map(|&id| (id, vec![evidence.clone()])).collect_vec());
        pair(&items, &files).into_iter().sorted().collect()
    }

    #[test]
    fn equal_files_are_paired_by_the_ends_of_their_paths() {
        let (items, files) =
            (["/old/a/x", "/old/b/x", "/old/y"], ["/new/b/x", "/new/z", "/new/a/x"]);
        assert_eq!(paired(&items, &files, Evidence::Digest(vec![1])), [(0, 2), (1, 0), (2, 1)]);
    }

    #[test]
    fn a_size_and_a_time_pair_files_only_where_there_is_no_doubt() {
        let [whole, precise] = [5.0, 5.25].map(|time| Evidence::Stamp(Stamp::new(9, time)));
        assert_eq!(paired(&["/a/1", "/a/2"], &["/b/2", "/b/1"], whole.clone()), [(0, 1), (1, 0)]);
        assert_eq!(paired(&["/a/1"], &["/a/2"], precise.clone()), [(0, 0)]);
        assert_eq!(paired(&["/a/1"], &["/a/2"], whole), []);
        assert_eq!(paired(&["/a/1", "/b/1"], &["/c/1", "/d/1"], precise), []);
    }
}

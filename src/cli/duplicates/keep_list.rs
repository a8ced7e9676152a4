//! The list of what to keep. Whatever is not in it may get deleted, so in doubt a file is listed.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::group::{Group, Member};
use super::links::LocalFile;
use crate::cli::add::Stamp;
use crate::domain::{Error, Result};
use crate::files::{Replacement, id_to_path, is_missing, path_to_id, surviving_folder};
use crate::wire::v1::Item;
use crate::wire::v1::duplicate_group::Kind;

pub struct KeepList {
    file: Replacement,
    ends_with_null: bool,
    /// Whether the originals are in another set.
    is_against: bool,
    /// Each copy that may go, with the ids of its originals.
    copies: HashMap<String, Vec<String>>,
    /// The ids of the files that have changed since they were added.
    changed: HashSet<String>,
}

impl KeepList {
    pub fn new(path: &Path, ends_with_null: bool, is_against: bool) -> Result<Self> {
        Ok(Self {
            file: Replacement::public(path)?,
            ends_with_null,
            is_against,
            copies: HashMap::new(),
            changed: HashSet::new(),
        })
    }

    /// Refuses a name that a reader of the list would take for two.
    pub fn check(&self, name: &str) -> Result<()> {
        let remedy =
            match (name.contains('\0'), !self.ends_with_null && name.contains(['\n', '\r'])) {
                (true, _) => "it cannot be listed",
                (_, true) => "give --null, and read the list with `xargs -0` or `rsync --from0`",
                _ => return Ok(()),
            };
        Err(Error::invalid(format!("the name {name:?} would break the keep-list in two; {remedy}")))
    }

    /// Compares an item with its file. It must come before the groups.
    pub fn note_item(&mut self, item: &Item) {
        let path = id_to_path(&item.id);
        let now = path.is_absolute().then(|| Stamp::of_path(&path)).flatten();
        if Stamp::of_item(item).zip(now).is_some_and(|(then, now)| then != now) {
            self.changed.insert(item.id.clone());
        }
    }

    pub fn note(&mut self, group: &Group) {
        let (Kind::Copy, [first, rest @ ..]) = (group.kind, &group.members[..]) else { return };
        let changed = &self.changed;
        let is_as_added =
            |member: &Member| Some(has_its_size(member)? && !changed.contains(&member.id));
        if self.is_against {
            let is_there =
                |other: &&Member| is_as_added(other) != Some(false) && !has_gone(&other.id);
            let originals: Vec<_> =
                rest.iter().filter(is_there).map(|other| other.id.clone()).collect();
            if is_as_added(first) != Some(false) && !originals.is_empty() {
                self.copies.insert(first.id.clone(), originals);
            }
            return;
        }
        // A collection can be older than its folders: the best file may have gone, or changed.
        let original = is_as_added(first);
        let safe = rest
            .iter()
            .filter(|copy| is_as_added(copy).is_none_or(|is| is && original == Some(true)));
        self.copies.extend(safe.map(|copy| (copy.id.clone(), vec![first.id.clone()])));
    }

    /// Lists every one of `names` that is not a copy. Returns how many those are.
    pub fn write(mut self, names: &[String]) -> Result<u64> {
        // Where two sets overlap, two files can each be the other's original, or be one file.
        let key_of = |id: &String| Some(LocalFile::of(id)?.key);
        let keys: HashSet<_> = self.copies.keys().filter_map(key_of).collect();
        let ours: HashSet<_> = names.iter().collect();
        let stays = |original: &String| {
            let real = id_to_path(original).canonicalize();
            let is_a_copy = self.copies.contains_key(original)
                || real.is_ok_and(|real| self.copies.contains_key(&path_to_id(&real)))
                || ours.contains(original)
                    && key_of(original).is_some_and(|key| keys.contains(&key));
            !is_a_copy
        };
        let may_go = self.copies.iter().filter(|(_, originals)| originals.iter().any(stays));
        let mut files: HashSet<_> =
            may_go.filter_map(|(id, _)| Some(LocalFile::of(id)?.key)).collect();
        let names: Vec<_> = names.iter().map(|name| (name, LocalFile::of(name))).collect();
        if !self.is_against {
            // A symbolic link is kept, and so what it leads to must be.
            for link in
                names.iter().filter_map(|(_, file)| file.as_ref().filter(|file| file.is_symlink))
            {
                files.remove(&link.key);
            }
        }

        let mut listed = 0;
        for (name, file) in names {
            if !file
                .map_or_else(|| self.copies.contains_key(name), |file| files.contains(&file.key))
            {
                self.check(name)?;
                self.file.write_all(id_to_path(name).as_os_str().as_bytes())?;
                self.file.write_all(if self.ends_with_null { b"\0" } else { b"\n" })?;
                listed += 1;
            }
        }
        self.file.commit().map(|()| listed)
    }
}

/// Whether a member's file still has the size that it was added with, if it is a file here at all.
fn has_its_size(member: &Member) -> Option<bool> {
    let size = LocalFile::of(&member.id)?.size;
    Some(member.source.as_ref().is_none_or(|source| source.size_bytes == size))
}

/// Whether an id is the path of a file that was on this machine, and is no longer.
fn has_gone(id: &str) -> bool {
    let path = id_to_path(id);
    let was_here = surviving_folder(&path).is_some_and(|folder| folder.parent().is_some());
    path.is_absolute() && was_here && is_missing(&path)
}

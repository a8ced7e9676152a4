//! Lists the files under several paths, in parallel, each once and in a fixed order.
//!
//! Links wait until every real folder has been listed, and are then followed in sorted order. So a
//! file that can be reached in two ways gets the same path on every run, and its own if possible.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::exclude::skipped_by_default;
use super::{Exclusions, FileKey, Found, Reason, Skipped};
use crate::domain::{Context, Result};

#[derive(Debug, Default)]
pub struct Walk {
    /// The paths that were named, made absolute and free of links, so that a folder gives the same
    /// ids however it is spelt.
    pub roots: Vec<PathBuf>,
    /// Sorted by path. None has been opened, so some may turn out not to be pictures.
    pub files: Vec<Found>,
    pub skipped: Skipped,
    /// The further names of files in `files`: symbolic links, and hard links once they are merged.
    pub links: Vec<PathBuf>,
}

/// Fails only if one of `paths` itself cannot be found.
pub fn walk(paths: &[impl AsRef<Path>]) -> Result<Walk> {
    walk_excluding(paths, Exclusions::default())
}

/// The same, without the entries that match. The paths themselves are always taken.
pub fn walk_excluding(paths: &[impl AsRef<Path>], exclusions: Exclusions) -> Result<Walk> {
    let mut walker = Walker { exclusions, ..Walker::default() };
    let mut roots = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let real = fs::canonicalize(path).context(|| path.display())?;
        let metadata = fs::metadata(&real).context(|| path.display())?;
        let name = path.file_name().filter(|_| !metadata.is_dir()).unwrap_or_default();
        walker.walk.roots.push(real.clone());
        roots.push((Place { path: real.clone(), relative: name.into(), real }, metadata));
    }
    // Files go first, so that one that also lies in a named folder still counts as named.
    roots.sort_by_key(|(_, metadata)| metadata.is_dir());
    for (root, metadata) in roots {
        walker.enter(root, &metadata, true);
    }
    while let Some(link) = walker.links.pop_first() {
        walker.follow(link);
    }
    walker.walk.files.par_sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(walker.walk)
}

impl Walk {
    /// Takes a file that has several hard links once: by the name that was asked for, or else by the
    /// first that is not a symbolic link.
    pub fn merge_hard_links(self) -> Self {
        self.merge_hard_links_but(|_| false)
    }

    /// The same, except that the names which are already in use all stay, and no other is added to them.
    pub fn merge_hard_links_but(mut self, is_in_use: impl Fn(&Found) -> bool) -> Self {
        let mut shared: Vec<_> = self.files.iter().filter(|file| file.shared.is_some()).collect();
        shared.sort_by_cached_key(|file| (!is_in_use(file), !file.named, file.path.is_symlink()));
        let mut taken = HashSet::new();
        let further =
            shared.into_iter().filter(|file| !taken.insert(file.shared) && !is_in_use(file));
        let further: HashSet<_> = further.map(|file| file.path.clone()).collect();
        for file in self.files.extract_if(.., |file| further.contains(&file.path)) {
            self.skipped.add(Reason::HardLink);
            self.links.push(file.path);
        }
        self
    }

    /// Leaves out, now, the files that [`Found::read`] would find not to be pictures.
    pub fn pictures_only(mut self) -> Self {
        let verdicts: Vec<_> = self.files.par_iter().map(Found::is_picture).collect();
        for (file, verdict) in std::mem::take(&mut self.files).into_iter().zip(verdicts) {
            match verdict {
                Ok(true) => self.files.push(file),
                Ok(false) => self.skipped.add(Reason::NotAPicture),
                Err(cause) => self.skipped.add_unreadable(file.path, cause),
            }
        }
        self
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// As the user would reach it from a root.
    path: PathBuf,
    relative: PathBuf,
    /// With every link above it resolved.
    real: PathBuf,
}

impl Place {
    fn child(&self, name: &OsStr) -> Self {
        let [path, relative, real] = [&self.path, &self.relative, &self.real].map(|p| p.join(name));
        Self { path, relative, real }
    }
}

#[derive(Default)]
struct Walker {
    walk: Walk,
    exclusions: Exclusions,
    /// The real paths of the folders listed, and of the files reached other than through a listing.
    seen: HashSet<PathBuf>,
    /// The real paths of the entries that a pattern left out of a listing.
    excluded: HashSet<PathBuf>,
    links: BTreeSet<Place>,
}

impl Walker {
    fn follow(&mut self, link: Place) {
        match fs::canonicalize(&link.real).and_then(|real| Ok((fs::metadata(&real)?, real))) {
            Ok((_, real)) if link.real.starts_with(&real) || link.path.starts_with(&real) => {
                self.walk.skipped.add(Reason::Loop);
            }
            Ok((metadata, real)) => self.enter(Place { real, ..link }, &metadata, false),
            Err(cause) => self.walk.skipped.add_unreadable(link.path, cause),
        }
    }

    /// Takes in a root, or the target of a link.
    fn enter(&mut self, place: Place, metadata: &Metadata, named: bool) {
        let listed = place.real.file_name().and_then(skipped_by_default).is_none()
            && !self.excluded.contains(&place.real)
            && place.real.parent().is_some_and(|parent| self.seen.contains(parent));
        if listed || !self.seen.insert(place.real.clone()) {
            self.walk.skipped.add(Reason::Repeated);
            self.walk.links.extend((!named && metadata.is_file()).then_some(place.path));
        } else if metadata.is_dir() {
            self.descend(place);
        } else {
            self.take(place, metadata, named);
        }
    }

    /// Goes level by level, so that depth costs no stack.
    fn descend(&mut self, top: Place) {
        let mut level = vec![top];
        while !level.is_empty() {
            let listings: Vec<_> = level.par_iter().map(list).collect();
            for (folder, listing) in std::mem::take(&mut level).into_iter().zip(listings) {
                match listing {
                    Ok(entries) => level.extend(entries.into_iter().filter_map(|e| self.sort(e))),
                    Err(cause) => self.walk.skipped.add_unreadable(folder.path, cause),
                }
            }
        }
    }

    /// Puts one entry of a listing where it belongs, and hands it back if it is a folder to list.
    fn sort(&mut self, (place, metadata): Entry) -> Option<Place> {
        if let Some(reason) = self.exclusions.reason(&place.path, &place.relative) {
            self.walk.skipped.add_named(reason, &place.path);
            self.excluded.extend((reason == Reason::Excluded).then_some(place.real));
            return None;
        }
        match metadata {
            _ if self.seen.contains(&place.real) => self.walk.skipped.add(Reason::Repeated),
            Err(cause) => self.walk.skipped.add_unreadable(place.path, cause),
            Ok(metadata) if metadata.is_symlink() => drop(self.links.insert(place)),
            Ok(metadata) if metadata.is_dir() => {
                self.seen.insert(place.real.clone());
                return Some(place);
            }
            Ok(metadata) => self.take(place, &metadata, false),
        }
        None
    }

    fn take(&mut self, Place { path, relative, .. }: Place, metadata: &Metadata, named: bool) {
        match metadata.modified() {
            // Opening a pipe could wait for ever.
            _ if !metadata.is_file() => self.walk.skipped.add(Reason::NotAPicture),
            Ok(modified) => {
                self.walk.files.push(Found {
                    path,
                    relative,
                    size: metadata.len(),
                    modified,
                    named,
                    shared: (metadata.nlink() > 1).then(|| FileKey::from(metadata)),
                });
            }
            Err(cause) => self.walk.skipped.add_unreadable(path, cause),
        }
    }
}

type Entry = (Place, io::Result<Metadata>);

fn list(folder: &Place) -> io::Result<Vec<Entry>> {
    let entries: Vec<DirEntry> = fs::read_dir(&folder.real)?.collect::<io::Result<_>>()?;
    Ok(entries
        .par_iter()
        .map(|entry| (folder.child(&entry.file_name()), entry.metadata()))
        .collect())
}

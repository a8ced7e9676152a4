//! Keeps the names of one file from being shown as copies of each other.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use super::group::{Group, Link, Member};
use crate::files::{FileKey, id_to_path, path_to_id};
use crate::wire::v1::duplicate_group::Kind;

/// The file on this machine that an id is the absolute path of.
pub struct LocalFile {
    pub key: FileKey,
    pub size: u64,
    pub is_symlink: bool,
}

impl LocalFile {
    pub fn of(id: &str) -> Option<Self> {
        let path = Some(id_to_path(id)).filter(|path| path.is_absolute())?;
        let file = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some(Self { key: FileKey::from(&file), size: file.len(), is_symlink: path.is_symlink() })
    }
}

/// The names that a walk passed over, by their files.
#[derive(Default)]
pub struct Links(HashMap<FileKey, Vec<String>>);

impl Links {
    pub fn new(paths: &[PathBuf]) -> Self {
        let mut links = Self::default();
        for name in paths.iter().map(|path| path_to_id(path)) {
            if let Some(file) = LocalFile::of(&name) {
                links.0.entry(file.key).or_default().push(name);
            }
        }
        links
    }

    /// The group with each file once, or `None` if it is all one file. Since a program may delete all
    /// but the first of a group of copies, no symbolic link stays among those.
    pub fn merge(&self, mut group: Group) -> Option<Group> {
        let (mut members, mut places) = (Vec::<(Member, Option<LocalFile>)>::new(), HashMap::new());
        let mut others = Vec::new();
        for mut member in group.members {
            let Some(mut file) = LocalFile::of(&member.id) else {
                members.push((member, None));
                continue;
            };
            match places.entry(file.key) {
                Entry::Vacant(entry) => {
                    let names = self.0.get(&file.key).into_iter().flatten();
                    others.extend(names.map(|name| (name.clone(), members.len())));
                    entry.insert(members.len());
                    members.push((member, Some(file)));
                }
                Entry::Occupied(entry) => {
                    if let (shown, Some(as_shown)) = &mut members[*entry.get()]
                        && as_shown.is_symlink
                    {
                        std::mem::swap(&mut shown.id, &mut member.id);
                        std::mem::swap(as_shown, &mut file);
                    }
                    others.push((member.id, *entry.get()));
                }
            }
        }
        if members.len() < 2 {
            return None;
        }
        let link = |(path, place): (String, usize)| Link { path, to: members[place].0.id.clone() };
        group.links = others.into_iter().map(link).collect();

        let is_symlink = |(_, file): &(Member, Option<LocalFile>)| {
            file.as_ref().is_some_and(|file| file.is_symlink)
        };
        if group.kind == Kind::Copy {
            let first = usize::from(members.iter().all(is_symlink));
            for (Member { id: path, .. }, _) in
                members.extract_if(first.., |member| is_symlink(member))
            {
                let target = id_to_path(&path).canonicalize().unwrap_or_default();
                group.links.push(Link { path, to: path_to_id(&target) });
            }
        }
        group.members = members.into_iter().map(|(member, _)| member).collect();
        Some(group)
    }
}

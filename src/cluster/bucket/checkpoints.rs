//! The files of checkpoints: uploading those that are new, restoring them, and deleting the unused.
//!
//! A checkpoint is one shard's store as immutable files, kept in the bucket so that the log need not be.

use std::collections::{HashMap, HashSet};
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::document;
use super::index::{self, Checkpoint, Index, Retention};
use super::objects::Objects;
use crate::cluster::random_name;
use crate::cluster::tasks::{blocking, for_each};
use crate::domain::{Context, Error, Result, Shard};
use crate::store::{Backup, Restore, Snapshot, Store};

const INDEX: &str = "index";

/// The name, in an upload, of the checkpoint's list of files.
const CONTENTS: &str = "contents";

const FILES_AT_ONCE: usize = 4;

/// An upload that has added no file for this long is given up.
const ABANDONED: Duration = Duration::from_secs(2 * 60 * 60);

#[derive(Clone)]
pub struct Checkpoints {
    home: Objects,
    shards: Objects,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    files: Vec<File>,
}

#[derive(Clone, Serialize, Deserialize)]
struct File {
    name: String,
    size: u64,
    /// The XXH3 of its bytes.
    digest: u64,
    /// Where it is in the shard's folder.
    object: String,
}

/// Opens a file by its place in a list.
type Opener = Arc<dyn Fn(usize) -> Result<Box<dyn Read + Send>> + Send + Sync>;

/// A checkpoint that is ready to be uploaded. The store keeps its files for as long as this lives.
pub struct Draft {
    checkpoint: Checkpoint,
    turn: u64,
    contents: Contents,
    open: Opener,
}

impl Draft {
    pub fn sequence(&self) -> u64 {
        self.checkpoint.sequence
    }

    pub fn bytes(&self) -> u64 {
        self.checkpoint.bytes
    }

    /// The size of the files that the bucket lacks.
    pub fn new_bytes(&self) -> u64 {
        self.new_files().map(|(_, file)| file.size).sum()
    }

    fn new_files(&self) -> impl Iterator<Item = (usize, &File)> {
        let files = self.contents.files.iter().enumerate();
        files.filter(|(_, file)| file.object.starts_with(&self.checkpoint.upload))
    }
}

impl Checkpoints {
    pub fn new(home: &Objects) -> Self {
        Self { home: home.clone(), shards: home.within("checkpoints") }
    }

    /// Gives the bucket an empty index, unless it has one.
    pub async fn create_index(&self) -> Result<()> {
        self.home.create(INDEX, document::encode(&Index::default())).await.map(drop)
    }

    pub async fn index(&self) -> Result<Index> {
        Ok(document::read(&self.home, INDEX).await?.unwrap_or_default())
    }

    /// A checkpoint of a store as it is now, which builds on the latest in `index`.
    pub async fn draft(&self, index: &Index, store: Arc<Store>) -> Result<Draft> {
        let set = blocking(move || store.files()).await?;
        let files = set.files.iter().map(|file| (file.name.clone(), file.size, file.digest));
        let (files, has_deleted_data) = (files.collect(), set.has_deleted_data);
        let (shard, sequence) = (set.snapshot.shard, set.snapshot.sequence);
        let open = Arc::new(move |place: usize| set.files[place].reader());
        let mut draft = self.draft_of(index, shard, sequence, files, open).await?;
        draft.checkpoint.has_deleted_data = has_deleted_data;
        Ok(draft)
    }

    /// A checkpoint of the collections alone, for the nodes that hold no items.
    pub async fn draft_catalogue(&self, index: &Index, snapshot: Arc<Snapshot>) -> Result<Draft> {
        let sequence = snapshot.sequence;
        let (files, bodies) = blocking(move || {
            let archive = Bytes::from(Backup::new(Vec::new()).finish(&snapshot, Shard::EMPTY)?);
            let (mut files, mut bodies) = (Vec::new(), Vec::new());
            for entry in tar::Archive::new(&*archive).entries()? {
                let entry = entry?;
                let start = entry.raw_file_position() as usize;
                let body = archive.slice(start..start + entry.size() as usize);
                let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                files.push((name, entry.size(), xxhash_rust::xxh3::xxh3_64(&body)));
                bodies.push(body);
            }
            Ok((files, bodies))
        })
        .await?;
        let open: Opener = Arc::new(move |place| Ok(Box::new(Cursor::new(bodies[place].clone()))));
        self.draft_of(index, Shard::EMPTY, sequence, files, open).await
    }

    async fn draft_of(
        &self,
        index: &Index,
        shard: Shard,
        sequence: u64,
        files: Vec<(String, u64, u64)>,
        open: Opener,
    ) -> Result<Draft> {
        let there = match index.latest(shard) {
            Some(latest) => self.reusable(latest).await?,
            None => HashMap::new(),
        };
        let turn = index.turn(&index::folder(shard));
        let upload = format!("{turn:012}-{}", random_name::<8>());
        let place = |(name, size, digest)| {
            let object = there.get(&(size, digest)).cloned();
            File {
                object: object.unwrap_or_else(|| format!("{upload}/{name}")),
                name,
                size,
                digest,
            }
        };
        let files: Vec<_> = files.into_iter().map(place).collect();
        let checkpoint = Checkpoint {
            shard: shard.index,
            shards: shard.count,
            sequence,
            upload,
            bytes: files.iter().map(|file| file.size).sum(),
            has_deleted_data: false,
            written: 0,
        };
        Ok(Draft { checkpoint, turn, contents: Contents { files }, open })
    }

    /// A checkpoint's objects by size and digest. Any that something else has deleted is left out, or
    /// every later checkpoint would lack it too.
    async fn reusable(&self, checkpoint: &Checkpoint) -> Result<HashMap<(u64, u64), String>> {
        let listed = self.folder(checkpoint).list("").await?.into_iter();
        let sizes: HashMap<_, _> = listed.map(|object| (object.name, object.size)).collect();
        if !sizes.contains_key(&contents_name(checkpoint)) {
            return Ok(HashMap::new());
        }
        let files = self.contents(checkpoint).await?.files.into_iter();
        let present = files.filter(|file| sizes.get(&file.object) == Some(&file.size));
        Ok(present.map(|file| ((file.size, file.digest), file.object)).collect())
    }

    /// Uploads the new files. One that does not match its digest is `Corrupt`.
    pub async fn upload(&self, draft: &Draft) -> Result<()> {
        let folder = &self.folder(&draft.checkpoint);
        let new: Vec<_> = draft.new_files().map(|(place, _)| place).collect();
        for_each(new, FILES_AT_ONCE, |place| async move {
            let (file, open) = (&draft.contents.files[place], draft.open.clone());
            let source = blocking(move || open(place)).await?;
            let sent = folder.upload(&file.object, file.size, source).await;
            if sent.context(|| &file.name)? == file.digest {
                return Ok(());
            }
            Err(Error::corrupt(format!("{} is damaged: its checksum is wrong", file.name)))
        })
        .await?;
        folder.put(&contents_name(&draft.checkpoint), document::encode(&draft.contents)).await
    }

    /// Says whether an uploaded checkpoint was added, which it is not if another node came first.
    pub async fn add(&self, draft: Draft) -> Result<bool> {
        let checkpoint = Checkpoint { written: index::now(), ..draft.checkpoint };
        let add = |index: &mut Index| index.add(&checkpoint, draft.turn);
        Ok(document::update(&self.home, INDEX, add).await?.checkpoints.contains(&checkpoint))
    }

    pub async fn write(&self, draft: Draft) -> Result<bool> {
        self.upload(&draft).await?;
        self.add(draft).await
    }

    /// Makes a store in `folder`. If the checkpoint has expired meanwhile, the error is `NotFound`.
    pub async fn unpack(&self, checkpoint: &Checkpoint, folder: &Path) -> Result<()> {
        let (Contents { files }, objects) =
            (self.contents(checkpoint).await?, &self.folder(checkpoint));
        let folder = folder.to_owned();
        let restore = Arc::new(blocking(move || Restore::begin(&folder)).await?);
        for_each(files, FILES_AT_ONCE, |File { name, size, object, .. }| {
            let restore = restore.clone();
            async move { objects.download(&object, size, move |bytes| restore.add(&name, bytes)).await }
        })
        .await?;
        let restore = Arc::into_inner(restore).expect("every download has ended");
        let finished = blocking(move || restore.finish().map(drop)).await;
        finished.context(|| objects.describe(&checkpoint.upload))
    }

    /// Removes expired checkpoints from the index, and returns it.
    pub async fn expire(&self, retention: Retention) -> Result<Index> {
        document::update(&self.home, INDEX, |index: &mut Index| index.expire(retention)).await
    }

    /// The shards' folders that hold any file.
    pub async fn folders(&self) -> Result<HashSet<String>> {
        let objects = self.shards.list("").await?;
        Ok(objects
            .iter()
            .filter_map(|object| Some(object.name.split_once('/')?.0.into()))
            .collect())
    }

    /// Deletes the files in a shard's folder that no checkpoint uses, or ever will. An upload that is
    /// under way is given up if `at_once`, or if it has stalled.
    pub async fn sweep(&self, folder: &str, at_once: bool) -> Result<()> {
        let objects = self.shards.within(folder);
        let (listed, mut index) = (objects.list("").await?, self.index().await?);
        let turn_of = |name: &str| name.split_once('-')?.0.parse::<u64>().ok();

        let turn = index.turn(folder);
        let under_way = listed.iter().filter(|object| turn_of(&object.name) == Some(turn));
        let idle = under_way.map(|object| object.modified.elapsed().unwrap_or_default()).min();
        if idle.is_some_and(|idle| at_once || idle >= ABANDONED) {
            let give_up = |index: &mut Index| _ = index.end_turn(folder, turn);
            index = document::update(&self.home, INDEX, give_up).await?;
        }

        let mut used = HashSet::new();
        for checkpoint in &index.checkpoints {
            if index::folder(checkpoint.shard()) == folder {
                used.insert(contents_name(checkpoint));
                used.extend(
                    self.contents(checkpoint).await?.files.into_iter().map(|file| file.object),
                );
            }
        }
        let is_unused = |name: &str| {
            turn_of(name).is_some_and(|turn| turn < index.turn(folder)) && !used.contains(name)
        };
        let names = listed.into_iter().map(|object| object.name);
        objects.delete(names.filter(|name| is_unused(name))).await?;
        objects.discard_unfinished(is_unused).await
    }

    async fn contents(&self, checkpoint: &Checkpoint) -> Result<Contents> {
        let (folder, name) = (self.folder(checkpoint), contents_name(checkpoint));
        let contents = document::read(&folder, &name).await?;
        contents.ok_or_else(|| Error::not_found(format!("{} is missing", folder.describe(&name))))
    }

    fn folder(&self, checkpoint: &Checkpoint) -> Objects {
        self.shards.within(&index::folder(checkpoint.shard()))
    }
}

fn contents_name(checkpoint: &Checkpoint) -> String {
    format!("{}/{CONTENTS}", checkpoint.upload)
}

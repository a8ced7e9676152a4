//! The log and the checkpoints together: from them to a local store of any shard, or to a backup.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;

use super::batch::Next;
use super::checkpoints::Checkpoints;
use super::format1::{Archive, OldBucket};
use super::index::{Checkpoint, cover};
use super::log::{Log, Root};
use super::objects::Objects;
use crate::cluster::tasks::blocking;
use crate::domain::{Error, ErrorKind, Result, Shard};
use crate::store::{self, Backup, Outcome, Snapshot, Store, Tuning};

/// Most often the log has few new batches or none, and reading costs less than listing.
const READ_BEFORE_LISTING: usize = 3;

#[derive(Clone)]
pub struct History {
    /// What tells this bucket's contents from any other's.
    pub identity: String,
    pub log: Log,
    pub checkpoints: Checkpoints,
    old: OldBucket,
}

/// How following the log ended.
#[derive(Debug, PartialEq)]
pub enum Followed {
    /// At the goal, or at the end of the log.
    Arrived,
    /// The next batch has been reclaimed, so the store can only go on from a checkpoint.
    Overtaken,
}

/// A checkpoint of either format.
#[derive(Clone)]
enum Source {
    Files(Checkpoint),
    Archive(Archive),
}

impl Source {
    fn place(&self) -> (Shard, u64) {
        match self {
            Self::Files(checkpoint) => (checkpoint.shard(), checkpoint.sequence),
            Self::Archive(archive) => (archive.shard, archive.sequence),
        }
    }
}

/// A checkpoint, or the start of the log, and the hashes to take from it.
type Piece = (Option<Source>, Range<u64>);

impl History {
    /// Everything is under the identity, so a node can never write into another cluster's history.
    pub async fn open(top: &Objects, identity: String) -> Result<Self> {
        let (home, old) = (top.within(&folder(&identity)), OldBucket::new(top));
        let log = Log::open(&home, old.clone()).await?;
        Ok(Self { identity, log, checkpoints: Checkpoints::new(&home), old })
    }

    /// Creates whatever is missing of the objects that a node needs.
    pub async fn create(&self, root: Root) -> Result<()> {
        self.checkpoints.create_index().await?;
        self.log.create_root(root).await
    }

    /// Applies the log to a store as far as `goal`, or at least as far as it went when this began.
    /// It tells `applied` of each batch and its size.
    pub async fn follow(
        &self,
        store: &Arc<Store>,
        goal: u64,
        applied: impl Fn(Vec<Outcome>, usize),
    ) -> Result<Followed> {
        let sequence = || store.snapshot().sequence;
        for _ in 0..READ_BEFORE_LISTING {
            if sequence() >= goal {
                return Ok(Followed::Arrived);
            }
            if let Some(followed) =
                apply(store, self.log.after(sequence()).await?, &applied).await?
            {
                return Ok(followed);
            }
        }
        if sequence() < goal {
            let mut later = pin!(self.log.read_ahead(self.log.list_after(sequence()).await?));
            while sequence() < goal
                && let Some((follows, next)) = later.try_next().await?
                && follows == sequence()
                && apply(store, next, &applied).await?.is_none()
            {}
        }
        // The listing may have lacked batches because they had just been reclaimed.
        let is_overtaken = sequence() < goal && sequence() < self.log.root().await?.reclaimed;
        Ok(if is_overtaken { Followed::Overtaken } else { Followed::Arrived })
    }

    /// The sequence number of the last write that the bucket has any trace of.
    pub async fn end(&self) -> Result<u64> {
        let (sources, root) = (self.sources().await?, self.log.root().await?);
        let newest = sources.iter().map(|source| source.place().1).fold(root.reclaimed, u64::max);
        let has_old_log = root.starts_after.is_none_or(|start| root.reclaimed < start);
        let listed = self.log.list_after(if has_old_log { newest } else { root.reclaimed }).await?;
        let Some(last) = listed.last() else {
            return Ok(newest.max(root.starts_after.unwrap_or(0)));
        };
        match self.log.after(last.follows).await? {
            Next::Batch(batch) => {
                let writes = blocking(move || Ok(batch.record()?.writes.len() as u64)).await?;
                Ok(newest.max(last.follows + writes))
            }
            Next::End | Next::Reclaimed => Ok(newest.max(self.log.known_root().reclaimed)),
        }
    }

    /// Makes a store of a shard in `folder`, from the newest checkpoints. If they expire meanwhile,
    /// the error is `NotFound`.
    pub async fn restore(&self, shard: Shard, folder: &Path, scratch: &Path) -> Result<()> {
        // With its own shard's files, a node's next checkpoint has little to upload.
        let index = self.checkpoints.index().await?;
        if let Some(own) = index.latest(shard)
            && index.horizon(Duration::ZERO).is_some_and(|horizon| own.sequence >= horizon)
        {
            return self.checkpoints.unpack(own, folder).await;
        }
        let backup = Backup::new(io::BufWriter::new(tempfile::tempfile_in(scratch)?));
        let pieces = self.pieces(shard).await?;
        let (backup, snapshot) = match pieces.as_slice() {
            [(None, _)] => (backup, Snapshot::default()),
            [(Some(own), _)] if own.place().0 == shard => return self.unpack(own, folder).await,
            _ => self.assemble(pieces, 0, backup, scratch).await?,
        };
        let folder = folder.to_owned();
        blocking(move || {
            let mut archive =
                backup.finish(&snapshot, shard)?.into_inner().map_err(io::Error::from)?;
            io::Seek::rewind(&mut archive)?;
            store::restore(io::BufReader::new(archive), &folder).map(drop)
        })
        .await
    }

    /// Adds every item to a backup, as of the end of the log, and returns the snapshot to finish it with.
    pub async fn back_up<W: Write + Send + 'static>(
        &self,
        backup: Backup<W>,
        scratch: &Path,
    ) -> Result<(Backup<W>, Snapshot)> {
        let pieces = self.pieces(Shard::WHOLE).await?;
        let assembled = self.assemble(pieces, self.end().await?, backup, scratch).await;
        assembled.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::unavailable(format!(
                "{error}, as happens if a checkpoint is replaced while it is being read; try again"
            )),
            _ => error,
        })
    }

    /// Brings each piece to one sequence number, and takes its share of the items.
    async fn assemble<W: Write + Send + 'static>(
        &self,
        pieces: Vec<Piece>,
        least: u64,
        mut backup: Backup<W>,
        scratch: &Path,
    ) -> Result<(Backup<W>, Snapshot)> {
        let sequences = pieces.iter().flat_map(|piece| &piece.0).map(|source| source.place().1);
        let (goal, mut catalogue) = (sequences.fold(least, u64::max), Snapshot::default());
        for (source, hashes) in pieces {
            let room = tempfile::tempdir_in(scratch)?;
            let folder = room.path().to_owned();
            if let Some(source) = source {
                self.unpack(&source, &folder).await?;
            }
            let store = Arc::new(blocking(move || Store::open(&folder, Tuning::default())).await?);
            let followed = self.follow(&store, goal, |_, _| {}).await?;
            let snapshot = store.snapshot();
            let next = self.log.describe(snapshot.sequence);
            if followed == Followed::Overtaken {
                return Err(Error::not_found(format!("{next} has been reclaimed")));
            } else if snapshot.sequence < goal {
                return Err(Error::corrupt(format!("the bucket has lost the log at {next}")));
            }
            catalogue = snapshot.emptied();
            backup = blocking(move || {
                let added = backup.add_items(&store, &snapshot, hashes);
                drop((store, room));
                added.map(|()| backup)
            })
            .await?;
        }
        Ok((backup, catalogue))
    }

    async fn pieces(&self, shard: Shard) -> Result<Vec<Piece>> {
        Ok(match cover(&self.sources().await?, Source::place, shard) {
            Some(pieces) => {
                pieces.into_iter().map(|(source, hashes)| (Some(source.clone()), hashes)).collect()
            }
            // Until every hash is in a checkpoint, the log is whole.
            None => vec![(None, shard.hashes())],
        })
    }

    async fn sources(&self) -> Result<Vec<Source>> {
        let archives = self.old.archives().await?.into_iter().map(Source::Archive);
        let checkpoints = self.checkpoints.index().await?.checkpoints;
        Ok(archives.chain(checkpoints.into_iter().map(Source::Files)).collect())
    }

    async fn unpack(&self, source: &Source, folder: &Path) -> Result<()> {
        match source {
            Source::Files(checkpoint) => self.checkpoints.unpack(checkpoint, folder).await,
            Source::Archive(archive) => self.old.unpack(archive, folder).await,
        }
    }
}

pub fn folder(identity: &str) -> String {
    format!("data-{identity}")
}

/// Applies the next batch, or says why there is none.
async fn apply(
    store: &Arc<Store>,
    next: Next,
    applied: impl Fn(Vec<Outcome>, usize),
) -> Result<Option<Followed>> {
    let batch = match next {
        Next::Batch(batch) => batch,
        Next::End => return Ok(Some(Followed::Arrived)),
        Next::Reclaimed => return Ok(Some(Followed::Overtaken)),
    };
    let (store, bytes) = (store.clone(), batch.payload.len());
    applied(blocking(move || store.replay(&batch.record()?)).await?, bytes);
    Ok(None)
}

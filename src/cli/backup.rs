//! `lookalike backup`, `restore` and `verify`.

use std::fs::File;
use std::io::{BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::options::Data;
use super::output::{Output, counted};
use super::progress::Bar;
use super::target::{Missing, Target};
use crate::cluster::Bucket;
use crate::domain::{Context, Progress, Result, Shard, Unit};
use crate::files::{Replacement, Temporary};
use crate::store::{self, Snapshot, Store};
use crate::wire::v1::BackupRequest;

/// Write the whole store, with its models, to one archive; a server goes on serving meanwhile
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike backup monday.tar --server http://127.0.0.1:50051")]
pub struct Backup {
    #[arg(value_name = "FILE")]
    archive: PathBuf,

    /// Read a cluster's bucket directly, with no node running
    #[arg(long, value_name = "URL")]
    store: Option<String>,

    #[command(flatten)]
    target: Target,
}

/// Unpack a backup into a data folder that holds no store yet, or into an unused bucket
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike restore monday.tar --data ./index")]
pub struct Restore {
    #[arg(value_name = "FILE")]
    archive: PathBuf,

    /// The bucket, such as s3://BUCKET/PREFIX, in place of a data folder
    #[arg(long, value_name = "URL")]
    store: Option<String>,

    #[command(flatten)]
    data: Data,
}

/// Check every byte of a backup, or of a data folder that is not in use
#[derive(Args)]
#[command(
    after_help = "Examples:\n  lookalike verify --data ./index\n  lookalike verify monday.tar"
)]
pub struct Verify {
    /// A backup, to check in place of the data folder
    #[arg(value_name = "FILE")]
    archive: Option<PathBuf>,

    #[command(flatten)]
    data: Data,
}

impl Backup {
    pub async fn run(self, output: &Output) -> Result<()> {
        let (file, bar) = (Replacement::of(&self.archive)?, Bar::default());
        bar.start("Backing up", None, Unit::Bytes);
        let mut file = match &self.store {
            Some(url) => from_bucket(url, file).await?,
            None => self.through_server(file, &bar).await?,
        };
        let bytes = file.stream_position()?;
        file.commit()?;
        bar.finish();
        let path = self.archive.display().to_string();
        output.emit(json!({"path": path, "bytes": bytes}), || {
            format!("Wrote {} to {path}.", HumanBytes(bytes))
        })
    }

    async fn through_server(&self, mut file: Replacement, bar: &Bar) -> Result<Replacement> {
        let client = self.target.connect(Missing::Fail).await?;
        let mut chunks = client.collections().backup(BackupRequest {}).await?.into_inner();
        while let Some(message) = chunks.message().await? {
            file.write_all(&message.chunk).context(|| self.archive.display())?;
            bar.advance(message.chunk.len() as u64);
        }
        Ok(file)
    }
}

async fn from_bucket(url: &str, file: Replacement) -> Result<Replacement> {
    let bucket = Bucket::open(url)?;
    let scratch = Temporary::folder()?;
    let (backup, snapshot) = bucket.back_up(store::Backup::new(file), scratch.path()).await?;
    backup.finish(&snapshot, Shard::WHOLE)
}

impl Restore {
    pub async fn run(self, output: &Output) -> Result<()> {
        let snapshot = match &self.store {
            Some(url) => {
                let scratch = Temporary::folder()?;
                let seeded = Bucket::open(url)?.seed(self.archive.clone(), scratch.path()).await;
                seeded.context(|| self.archive.display())?
            }
            None => restore(&self.archive, &self.data.folder()?)?,
        };
        report("Restored", &snapshot, output)
    }
}

impl Verify {
    pub fn run(self, output: &Output) -> Result<()> {
        let snapshot = match &self.archive {
            Some(folder) if folder.is_dir() => Store::verify(folder)?,
            Some(archive) => restore(archive, Temporary::folder()?.path())?,
            None => Store::verify(&self.data.existing_folder()?)?,
        };
        report("No damage:", &snapshot, output)
    }
}

fn restore(archive: &Path, folder: &Path) -> Result<Snapshot> {
    let file = File::open(archive).context(|| archive.display())?;
    store::restore(BufReader::with_capacity(1 << 20, file), folder).context(|| archive.display())
}

fn report(verdict: &str, snapshot: &Snapshot, output: &Output) -> Result<()> {
    let collections = snapshot.collections().count() as u64;
    let items = snapshot.collections().map(|collection| collection.count()).sum();
    output.emit(
        json!({"collections": collections, "items": items, "sequence": snapshot.sequence}),
        || {
            format!(
                "{verdict} {} in {}.",
                counted(items, "item"),
                counted(collections, "collection")
            )
        },
    )
}

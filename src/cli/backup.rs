//! `lookalike backup`, `restore` and `verify`.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::options::Data;
use super::output::{Output, counted};
use super::progress::Bar;
use super::target::{Missing, Target};
use crate::domain::{Context, Progress, Result, Unit};
use crate::files::Replacement;
use crate::store::{self, Snapshot, Store};
use crate::wire::v1::BackupRequest;

/// Write the whole store, with its models, to one archive; a server goes on serving meanwhile
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike backup monday.tar --server http://127.0.0.1:50051")]
pub struct Backup {
    #[arg(value_name = "FILE")]
    archive: PathBuf,

    #[command(flatten)]
    target: Target,
}

/// Unpack a backup into a data folder that holds no store yet
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike restore monday.tar --data ./index")]
pub struct Restore {
    #[arg(value_name = "FILE")]
    archive: PathBuf,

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
        let client = self.target.connect(Missing::Fail).await?;
        let mut file = Replacement::of(&self.archive)?;
        let mut chunks = client.collections().backup(BackupRequest {}).await?.into_inner();
        let (bar, mut bytes) = (Bar::default(), 0);
        bar.start("Backing up", None, Unit::Bytes);
        while let Some(message) = chunks.message().await? {
            file.write_all(&message.chunk).context(|| self.archive.display())?;
            bytes += message.chunk.len() as u64;
            bar.advance(message.chunk.len() as u64);
        }
        file.commit()?;
        bar.finish();
        let path = self.archive.display().to_string();
        output.emit(json!({"path": path, "bytes": bytes}), || {
            format!("Wrote {} to {path}.", HumanBytes(bytes))
        })
    }
}

impl Restore {
    pub fn run(self, output: &Output) -> Result<()> {
        report("Restored", &restore(&self.archive, &self.data.folder()?)?, output)
    }
}

impl Verify {
    pub fn run(self, output: &Output) -> Result<()> {
        let snapshot = match &self.archive {
            Some(folder) if folder.is_dir() => Store::verify(folder)?,
            Some(archive) => restore(archive, tempfile::tempdir()?.path())?,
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

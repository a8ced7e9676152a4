//! What the commands that take files and folders share.

use std::path::PathBuf;

use bytes::Bytes;
use clap::Args;

use super::progress::Bar;
use crate::blocking;
use crate::domain::{Error, Progress, Result, Unit};
use crate::files::{self, Exclusions, Found, Walk, path_to_id};

#[derive(Args, Default)]
pub struct Walking {
    /// Skip the files and folders that match, such as '*.gif', drafts or '2020/**/raw'; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

impl Walking {
    /// Walks folders, reporting the places that cannot be read.
    pub fn walk(&self, paths: &[PathBuf]) -> Result<Walk> {
        let bar = Bar::default();
        bar.start("Looking for pictures", None, Unit::Items);
        let walk = files::walk_excluding(paths, Exclusions::new(&self.exclude)?)?;
        walk.skipped.unreadable().for_each(|(path, error)| bar.warn(&path_to_id(path), error));
        Ok(walk)
    }
}

/// Says on standard error what was left out, if anything was.
pub fn report_skipped(walk: &Walk) {
    if !walk.skipped.is_empty() {
        eprintln!("Skipped: {}.", walk.skipped);
    }
}

/// A few bad files among good ones are no failure, unless they were asked for by name.
pub fn conclude(good: u64, named_failed: bool) -> Result<()> {
    match (good, named_failed) {
        (_, true) => Err(Error::invalid("a file that was named could not be used")),
        (0, _) => Err(Error::invalid("no usable picture was found")),
        _ => Ok(()),
    }
}

/// A file's bytes, or `None` if it is not a picture.
pub async fn read(file: &Found, max_bytes: u64) -> Result<Option<Bytes>> {
    let file = file.clone();
    Ok(blocking::run(move || file.read(max_bytes)).await?.map(Bytes::from))
}

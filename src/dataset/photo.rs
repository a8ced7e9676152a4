//! Picture files, known by what they hold.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::domain::{Context, Error, ErrorKind, Progress, Result, Unit};
use crate::picture::{Decoder, Limits, Picture, Resize};

/// How many bad files one message names.
const NAMED_FAILURES: usize = 10;

/// A file and the hash of its bytes, which a copy or a rename keeps and an edit changes.
#[derive(Clone)]
pub struct Photo {
    pub path: PathBuf,
    pub digest: [u8; 32],
    decoder: Arc<Decoder>,
}

impl Photo {
    pub fn read_all(
        paths: &[&Path],
        decoder: &Arc<Decoder>,
        progress: &dyn Progress,
    ) -> Result<Vec<Self>> {
        for_each_picture(paths, "Reading pictures", progress, |&path| {
            let bytes = read(path, decoder.limits()).context(|| path.display())?;
            Ok(Self {
                path: path.into(),
                digest: Sha256::digest(bytes).into(),
                decoder: decoder.clone(),
            })
        })
    }

    /// The file's bytes, if they are still those that were hashed.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let bytes = read(&self.path, self.decoder.limits()).context(|| self.path.display())?;
        if Sha256::digest(&bytes)[..] != self.digest {
            return Err(
                Error::invalid("the file changed during the run").context(self.path.display())
            );
        }
        Ok(bytes)
    }

    pub fn decode(&self, resize: &Resize) -> Result<Picture> {
        self.decoder.decode(&self.bytes()?, resize).context(|| self.path.display())
    }

    /// A number that is the same for this picture in every set and run.
    pub fn seed(&self) -> u64 {
        u64::from_le_bytes(self.digest.as_chunks().0[0])
    }
}

fn read(path: &Path, limits: &Limits) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    limits.check_bytes(file.metadata()?.len())?;
    file.take(limits.max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Maps in parallel. A bad picture does not stop the rest, so that one run names every file to fix.
pub fn for_each_picture<T: Sync, U: Send>(
    items: &[T],
    task: &str,
    progress: &dyn Progress,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    progress.start(task, Some(items.len() as u64), Unit::Items);
    let attempt = |item| {
        let outcome = work(item);
        progress.advance(1);
        match outcome {
            Err(error) if error.kind() != ErrorKind::Invalid => Err(error),
            outcome => Ok(outcome),
        }
    };
    let outcomes: Result<Vec<_>> = items.par_iter().map(attempt).collect();
    progress.finish();
    let outcomes = outcomes?;
    let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).collect();
    if failures.len() > 1 {
        let named = failures.iter().take(NAMED_FAILURES).join("; ");
        let count = failures.len();
        return Err(Error::invalid(format!("{count} pictures cannot be used, among them {named}")));
    }
    outcomes.into_iter().collect()
}

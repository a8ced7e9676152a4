//! `lookalike import` and `export`.

mod export;
mod import;
mod origin;

use std::path::Path;

use clap::ValueEnum;
pub use export::Export;
pub use import::Import;

use crate::domain::{Error, Result};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Also a list of PDQ hashes
    Csv,
    Jsonl,
    Npy,
}

impl Format {
    fn of(path: &Path, given: Option<Self>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match (given, extension.as_str()) {
            (Some(format), _) => Ok(format),
            (None, "csv" | "tsv" | "txt" | "pdq" | "hsh") => Ok(Self::Csv),
            (None, "jsonl" | "ndjson" | "json") => Ok(Self::Jsonl),
            (None, "npy") => Ok(Self::Npy),
            (None, _) if path == Path::new("-") => Ok(Self::Jsonl),
            (None, _) => Err(Error::invalid(format!(
                "{} does not end in .csv, .jsonl or .npy; say which it is with --format",
                path.display()
            ))),
        }
    }
}

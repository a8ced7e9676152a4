//! `lookalike export`.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use clap::Args;
use futures::TryStreamExt;
use serde_json::json;

use super::Format;
use crate::cli::items::Choice;
use crate::cli::output::{Output, counted};
use crate::cli::progress::Bar;
use crate::cli::target::{Missing, Place};
use crate::domain::{Context, Error, Progress, Result, Unit, Width};
use crate::exchange::{self, Record, Sink};
use crate::files::Replacement;

/// Write ids, codes, attributes and the model's fingerprint to a CSV, JSON Lines or NumPy file
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike export items.csv --filter 'shop = \"a\"'")]
pub struct Export {
    /// The file, or - for standard output. A .npy holds the codes, and a .ids.jsonl beside it the rest
    file: PathBuf,

    /// [default: by the file's ending]
    #[arg(long)]
    format: Option<Format>,

    #[command(flatten)]
    choice: Choice,

    #[command(flatten)]
    place: Place,
}

impl Export {
    pub async fn run(self, output: &Output) -> Result<()> {
        let format = Format::of(&self.file, self.format)?;
        let client = self.place.target.connect(Missing::Fail).await?;
        let collection = client.collection(&self.place.collection).await?;
        let to_stdout = self.file == Path::new("-");
        if to_stdout && format == Format::Npy {
            return Err(Error::invalid("a .npy export is two files, so it needs a file name"));
        }

        let mut file = (!to_stdout).then(|| Replacement::of(&self.file)).transpose()?;
        let mut ids = (format == Format::Npy)
            .then(|| Replacement::of(&exchange::ids_beside(&self.file)))
            .transpose()?;
        let mut stdout = BufWriter::new(output);
        let mut sink: Box<dyn Sink> = match (format, &mut file, &mut ids) {
            (Format::Npy, Some(codes), Some(ids)) => {
                exchange::npy_sink(codes, ids, Width::new(collection.bits as usize)?)?
            }
            (Format::Csv, Some(file), _) => exchange::csv_sink(file)?,
            (Format::Csv, None, _) => exchange::csv_sink(&mut stdout)?,
            (_, Some(file), _) => exchange::jsonl_sink(file),
            (_, None, _) => exchange::jsonl_sink(&mut stdout),
        };

        let request = self.choice.request(&collection.name, usize::MAX);
        let (bar, mut count) = (Bar::default(), 0);
        if !to_stdout {
            let all = request.filter.is_empty() && request.id_prefix.is_empty();
            bar.start("Exporting", all.then_some(collection.count), Unit::Items);
        }
        let fingerprint = Some(collection.fingerprint).filter(|known| !known.is_empty());
        let mut pages = std::pin::pin!(client.list_pages(request));
        while let Some(page) = pages.try_next().await? {
            count += page.len() as u64;
            bar.advance(page.len() as u64);
            for item in page {
                let record = Record { model_fingerprint: fingerprint.clone(), ..item.into() };
                sink.write(&record).context(|| self.file.display())?;
            }
        }
        sink.finish().context(|| self.file.display())?;
        bar.finish();
        if to_stdout {
            return Ok(());
        }
        Replacement::commit_all(ids.into_iter().chain(file).collect())?;
        output.emit(json!({"exported": count}), || {
            format!("Exported {} to {}.", counted(count, "item"), self.file.display())
        })
    }
}

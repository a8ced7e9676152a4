//! `lookalike import` and `export`.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use futures::TryStreamExt;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::collection::{create, find};
use super::items::Choice;
use super::output::{Output, counted};
use super::progress::Bar;
use super::target::{Missing, Place};
use crate::domain::{Context, Error, Progress, Result, Unit, Width};
use crate::exchange::{self, Entry, NpyIds, Record, Records, Sink};
use crate::files::Replacement;
use crate::wire::v1::create_collection_request::Codes;
use crate::wire::v1::{InsertRequest, Item};

/// A request is sent once it holds this many items, or about this many bytes.
const REQUEST_ITEMS: usize = 10_000;
const REQUEST_BYTES: usize = 2 << 20;

/// Bad rows past this many are counted, and not shown.
const MOST_SHOWN: u64 = 50;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Csv,
    Jsonl,
    Npy,
}

impl Format {
    fn of(path: &Path, given: Option<Self>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match (given, extension.as_str()) {
            (Some(format), _) => Ok(format),
            (None, "csv" | "tsv" | "txt") => Ok(Self::Csv),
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

/// Store ids, codes and attributes from a CSV, JSON Lines or NumPy file
#[derive(Args)]
#[command(
    after_help = "Examples:\n  lookalike import hashes.csv --collection pdq\n  lookalike import codes.npy --ids ids.txt"
)]
pub struct Import {
    /// The file, or - for JSON Lines on standard input
    file: PathBuf,

    /// [default: by the file's ending]
    #[arg(long)]
    format: Option<Format>,

    /// The width of the codes, if the collection is new [default: eight for each byte]
    #[arg(long, value_name = "N")]
    bits: Option<usize>,

    /// For .npy: a file of ids, one a line, or JSON Lines of id and attributes
    /// [default: the .ids.jsonl beside it, or else the row numbers]
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,

    /// Put this before every id
    #[arg(long, default_value = "", hide_default_value = true, value_name = "PREFIX")]
    id_prefix: String,

    /// Refuse the codes unless the collection's model has this fingerprint
    #[arg(long, default_value = "", hide_default_value = true)]
    fingerprint: String,

    #[command(flatten)]
    place: Place,
}

/// Write ids, codes and attributes to a CSV, JSON Lines or NumPy file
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

/// Where a request's items were in the file, and the rows that could not be read.
#[derive(Default)]
struct Origins {
    lines: Vec<u64>,
    unreadable: Vec<(u64, Error)>,
}

impl Import {
    pub async fn run(self, output: &Output) -> Result<()> {
        let format = Format::of(&self.file, self.format)?;
        if self.file != Path::new("-") {
            std::fs::metadata(&self.file).context(|| self.file.display())?;
        }
        let (client, name) =
            (self.place.target.connect(Missing::Create).await?, &self.place.collection);
        let known = find(&client, name).await?;
        let name = known.as_ref().map_or(name, |collection| &collection.name);
        let bits = known.as_ref().map(|collection| collection.bits as usize);
        if let Some((given, bits)) = self.bits.zip(bits).filter(|(given, bits)| given != bits) {
            return Err(Error::invalid(format!(
                "--bits is {given}, but the collection {name} has codes of {bits}"
            )));
        }
        let width = bits.or(self.bits).map(Width::new).transpose()?;
        let (mut records, width) =
            self.open(format, width, known.as_ref().is_some_and(|c| c.count > 0))?;
        if known.is_none() {
            let width = width.map_or_else(|| exchange::width_of_first(&mut records), Ok);
            let bits = width.context(|| self.file.display())?.bits() as u32;
            create(&client, name, Codes::Bits(bits), false).await?;
            eprintln!("Made the collection {name}, for codes of {bits} bits.");
        }

        let (requests, sending) = mpsc::channel(2);
        let (origins, mut sent) = mpsc::unbounded_channel();
        let empty = InsertRequest {
            collection: name.clone(),
            items: Vec::new(),
            fingerprint: self.fingerprint,
            skip_copies: false,
            ..Default::default()
        };
        let reader =
            std::thread::spawn(move || send(records, &self.id_prefix, &empty, &requests, &origins));
        let mut acknowledgements =
            std::pin::pin!(client.insert(ReceiverStream::new(sending)).await?);

        let (bar, mut stored, mut failed) = (Bar::default(), 0, 0);
        let unit = if format == Format::Npy { "row" } else { "line" };
        bar.start("Importing", None, Unit::Items);
        while let Some(acknowledged) = acknowledgements
            .try_next()
            .await
            .context(|| format!("after {}", counted(stored, "item")))?
        {
            let Origins { lines, mut unreadable } =
                sent.recv().await.expect("each request has its origins");
            let refused = acknowledged.errors.into_iter();
            unreadable.extend(
                refused.map(|e| (lines[e.index as usize], e.error.unwrap_or_default().into())),
            );
            unreadable.sort_by_key(|(line, _)| *line);
            for (line, error) in unreadable {
                failed += 1;
                if failed <= MOST_SHOWN {
                    bar.warn(&format!("{}: {unit} {line}", self.file.display()), error);
                }
            }
            stored += u64::from(acknowledged.stored);
            bar.advance(acknowledged.stored.into());
        }
        bar.finish();
        output.emit(json!({"imported": stored, "failed": failed}), || {
            format!("Imported {}.", counted(stored, "item"))
        })?;
        reader.join().map_err(|_| Error::internal("reading the file failed"))??;
        if failed == 0 {
            Ok(())
        } else {
            Err(Error::invalid(format!("{} could not be imported", counted(failed, unit))))
        }
    }

    /// The file's records, and their width if that is known by now.
    fn open(
        &self,
        format: Format,
        width: Option<Width>,
        has_items: bool,
    ) -> Result<(Records, Option<Width>)> {
        if self.ids.is_some() && format != Format::Npy {
            return Err(Error::invalid("--ids goes only with a .npy file"));
        }
        match format {
            Format::Csv => Ok((exchange::read_csv(&self.file)?, width)),
            Format::Jsonl => Ok((exchange::read_jsonl(&self.file)?, width)),
            Format::Npy => {
                let beside = Some(exchange::ids_beside(&self.file)).filter(|path| path.exists());
                let ids = self.ids.clone().or(beside).map_or(NpyIds::RowNumbers, NpyIds::File);
                if matches!(ids, NpyIds::RowNumbers) && has_items && self.id_prefix.is_empty() {
                    return Err(Error::invalid(
                        "the rows would be numbered from 0, and could replace items that the \
                         collection has; give --ids or --id-prefix",
                    ));
                }
                exchange::read_npy(&self.file, &ids, width)
                    .map(|(records, width)| (records, Some(width)))
            }
        }
    }
}

/// Reads the records into requests. It stops early if nobody is listening.
fn send(
    mut records: Records,
    id_prefix: &str,
    empty: &InsertRequest,
    requests: &mpsc::Sender<InsertRequest>,
    origins: &mpsc::UnboundedSender<Origins>,
) -> Result<()> {
    loop {
        let (mut request, mut from, mut bytes, mut broken) =
            (empty.clone(), Origins::default(), 0, None);
        for entry in records.by_ref().take(REQUEST_ITEMS) {
            match entry {
                Ok(Entry { line, record: Ok(mut record) }) => {
                    record.id.insert_str(0, id_prefix);
                    let item = Item::from(record);
                    bytes += prost::Message::encoded_len(&item);
                    request.items.push(item);
                    from.lines.push(line);
                }
                Ok(Entry { line, record: Err(error) }) => from.unreadable.push((line, error)),
                Err(error) => broken = Some(error),
            }
            if bytes >= REQUEST_BYTES || broken.is_some() {
                break;
            }
        }
        let finished = from.lines.is_empty() && from.unreadable.is_empty();
        if finished
            || origins.send(from).is_err()
            || requests.blocking_send(request).is_err()
            || broken.is_some()
        {
            return broken.map_or(Ok(()), Err);
        }
    }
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
        let mut pages = std::pin::pin!(client.list_pages(request));
        while let Some(page) = pages.try_next().await? {
            count += page.len() as u64;
            bar.advance(page.len() as u64);
            page.into_iter()
                .try_for_each(|item| sink.write(&Record::from(item)))
                .context(|| self.file.display())?;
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

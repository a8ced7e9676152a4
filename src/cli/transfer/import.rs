//! `lookalike import`.

use std::path::{Path, PathBuf};

use clap::Args;
use futures::TryStreamExt;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Format;
use super::origin::Expected;
use crate::cli::collection::{create, find};
use crate::cli::options::Compute;
use crate::cli::output::{Output, counted, printable};
use crate::cli::progress::Bar;
use crate::cli::target::{Missing, Place};
use crate::client::Client;
use crate::domain::{Context, Error, Name, Progress, Result, Unit, Width};
use crate::engine::Models;
use crate::exchange::{self, Entry, Head, NpyIds, Records};
use crate::store::Store;
use crate::wire::v1::create_collection_request::Codes;
use crate::wire::v1::{InsertRequest, Item, Model};

/// A request is sent once it holds this many items, or about this many bytes.
const REQUEST_ITEMS: usize = 10_000;
const REQUEST_BYTES: usize = 2 << 20;

/// Bad rows past this many are counted, and not shown.
const MOST_SHOWN: u64 = 50;

/// Store ids, codes and attributes from a CSV, JSON Lines or NumPy file, or a list of PDQ hashes
#[derive(Args)]
#[command(
    after_help = "Examples:\n  lookalike import hashes.txt --model pdq --collection banned\n  lookalike import codes.npy --ids ids.txt"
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

    /// Say that this model made the codes, which a model's collection needs to hear unless the file
    /// says so itself. A new collection is made with this model
    #[arg(long, value_name = "NAME|FILE")]
    model: Option<String>,

    /// Say the same by the model's fingerprint, for a collection that exists
    #[arg(long)]
    fingerprint: Option<String>,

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
        let (client, said) = self.connect().await?;
        let (name, records, expected) = self.prepare(&client, said, format).await?;

        let (requests, sending) = mpsc::channel(2);
        let (origins, mut sent) = mpsc::unbounded_channel();
        let empty = InsertRequest {
            collection: name,
            fingerprint: expected.iter().map(|model| &*model.fingerprint).collect(),
            ..Default::default()
        };
        let records = admitted(records, expected);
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

    /// Also returns what the user says of the codes' model: its names and fingerprints.
    async fn connect(&self) -> Result<(Client, Vec<String>)> {
        let (Place { target, collection }, mut model) = (&self.place, self.model.clone());
        let read = |store: &Store, bar: &Bar| {
            let Some(name) = &mut model else { return Ok(None) };
            let snapshot = store.snapshot();
            let known = snapshot.collection(&Name::new(collection)?).ok();
            let used = known.as_ref().and_then(|known| known.model.as_ref());
            if used.is_some_and(|used| used.name == *name) && !Path::new(name).is_file() {
                return Ok(None);
            }
            let read = Models::read(store, name, bar)?;
            name.clone_from(&read.card().fingerprint);
            // Only making a collection takes a running model.
            Ok(known.is_none().then_some(read))
        };
        let client = target.connect_with(Missing::Create, &Compute::default(), read).await?;
        let said = model.into_iter().chain(self.fingerprint.clone());
        Ok((client, said.filter(|said| !said.is_empty()).collect()))
    }

    /// Judges the file by its first records, and only then makes the collection if there is none.
    /// Returns the collection's own name, the records, and the model that they must be from.
    async fn prepare(
        &self,
        client: &Client,
        said: Vec<String>,
        format: Format,
    ) -> Result<(String, Records, Option<Expected>)> {
        let known = find(client, &self.place.collection).await?;
        let name = known.as_ref().map_or(&self.place.collection, |known| &known.name).clone();
        let model = match (&known, said.first()) {
            (Some(known), _) if !known.fingerprint.is_empty() => Some(Model {
                name: known.model.clone(),
                bits: known.bits,
                fingerprint: known.fingerprint.clone(),
            }),
            (_, None) => None,
            (None, Some(said)) => Some(loaded(client, said).await?),
            (Some(_), Some(_)) => {
                return Err(Error::precondition(format!(
                    "the collection {name} has no model; leave out --model and --fingerprint, or name a new collection"
                )));
            }
        };
        let bits =
            known.as_ref().map(|known| known.bits).or(model.as_ref().map(|model| model.bits));
        let mut expected = model.map(|Model { name: model, fingerprint, .. }| Expected {
            collection: name.clone(),
            model,
            fingerprint,
            is_vouched_for: false,
        });
        if let Some(expected) = &mut expected {
            said.iter().try_for_each(|said| expected.vouch(said))?;
        }
        let bits = bits.map(|bits| bits as usize);
        if let Some((given, bits)) = self.bits.zip(bits).filter(|(given, bits)| given != bits) {
            return Err(Error::invalid(format!(
                "--bits is {given}, but the collection {name} has codes of {bits}"
            )));
        }

        let width = bits.or(self.bits).map(Width::new).transpose()?;
        let has_items = known.as_ref().is_some_and(|known| known.count > 0);
        let (mut records, width) = self.open(format, width, has_items)?;
        let head = Head::of(&mut records)?;
        if let Some(expected) = &expected {
            let mut carried = head.records().map(|(_, record)| record.model_fingerprint.as_deref());
            carried
                .try_for_each(|carried| expected.admit(carried))
                .context(|| self.file.display())?;
        }
        if head.records().next().is_some_and(|(_, first)| first.id == hex::encode(&first.code)) {
            eprintln!("The hashes are their own ids, so one that is listed twice is stored once.");
        }
        match (&known, &expected) {
            (Some(_), _) => {}
            (None, Some(Expected { model, fingerprint, .. })) => {
                create(client, &name, Codes::Model(fingerprint.clone()), true).await?;
                eprintln!("Made the collection {name} with the model {}.", printable(model));
            }
            (None, None) => {
                let width = width.map_or_else(|| head.width(), Ok);
                let bits = width.context(|| self.file.display())?.bits() as u32;
                create(client, &name, Codes::Bits(bits), false).await?;
                eprintln!(
                    "Made the collection {name}, for codes of {bits} bits. To search by picture, \
                     import into a new one with --model."
                );
            }
        }
        Ok((name, head.followed_by(records), expected))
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

/// The running model with this name or fingerprint.
async fn loaded(client: &Client, said: &str) -> Result<Model> {
    let mut models = client.models().await?.into_iter();
    models.find(|model| model.name == said || model.fingerprint == said).ok_or_else(|| {
        Error::precondition(format!(
            "a new collection needs its model, and {said:?} is not loaded; name it with --model, \
             here and when starting a server"
        ))
    })
}

/// Turns a record of another model into a bad line, as happens in files that were joined.
fn admitted(records: Records, expected: Option<Expected>) -> Records {
    let Some(expected) = expected else { return records };
    Box::new(records.map(move |entry| {
        let Entry { line, record } = entry?;
        let record = record.and_then(|record| {
            expected.admit(record.model_fingerprint.as_deref()).map(|()| record)
        });
        Ok(Entry { line, record })
    }))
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

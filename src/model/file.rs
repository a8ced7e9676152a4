//! A model is one ONNX file whose metadata holds its card.
//!
//! Tools that edit ONNX files keep their metadata, so a checksum ties the card to the network that
//! it was written for. It guards against accidents only, and is cheap enough for every start.

use std::io::Write;
use std::path::Path;
use std::{fmt, fs};

use bytes::Bytes;
use prost::Message;

use super::onnx::{ModelProto, StringStringEntryProto};
use super::{BUILT_IN, Card, DEFAULT, Graph, Recipe, Value};
use crate::domain::{Context, Error, Progress, Result};
use crate::files::Replacement;

const CARD: &str = "lookalike.card";
const CHECKSUM: &str = "lookalike.checksum";
pub(super) const EMBEDDING: &str = "lookalike.embedding";

/// A network from pixels to one output for each bit, with its card. Clones share the bytes.
/// [PDQ](super::pdq) is a card with no network.
#[derive(Clone)]
pub struct Model {
    card: Card,
    bytes: Bytes,
}

/// The parts of a [`ModelProto`] that decide its outputs, left unparsed, and its metadata.
#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "7")]
    graph: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    opsets: Vec<Bytes>,
    #[prost(message, repeated, tag = "14")]
    metadata: Vec<StringStringEntryProto>,
    #[prost(bytes = "bytes", repeated, tag = "25")]
    functions: Vec<Bytes>,
}

impl Model {
    /// A model whose fingerprint covers the whole of `graph`. `outputs` is `[batch, bits]`.
    pub fn new(graph: Graph, outputs: &Value, recipe: Recipe) -> Self {
        let network = graph.finish_as_encoder(outputs, recipe.bits.bits());
        let card = recipe.card(&network);
        Self::seal(network, card)
    }

    pub(super) fn seal(network: Vec<u8>, card: Card) -> Self {
        let text = serde_json::to_string(&card).expect("a card always serialises");
        let envelope = Envelope::decode(&network[..]).expect("the builder writes protobuf");
        let metadata_props = vec![entry(CARD, &text), entry(CHECKSUM, &envelope.checksum(&text))];
        // Protobuf merges messages that follow one another.
        let mut bytes = network;
        bytes.extend(ModelProto { metadata_props, ..Default::default() }.encode_to_vec());
        Self { card, bytes: bytes.into() }
    }

    /// A built-in model, downloaded if need be, or else the model in a file.
    pub fn load(name_or_path: &str, progress: &dyn Progress) -> Result<Self> {
        if let Some(built_in) = BUILT_IN.iter().find(|model| model.name == name_or_path) {
            return built_in.load(progress);
        }
        if !Path::new(name_or_path).exists() {
            return Err(Error::not_found(format!(
                "the model {name_or_path} is neither a file nor built in; choose {}, or the path \
                 of an .onnx file",
                BUILT_IN.map(|model| model.name).join(", ")
            )));
        }
        Self::open(Path::new(name_or_path))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let read = || Self::from_bytes(fs::read(path)?.into());
        read().context(|| format!("cannot load the model {}", path.display()))
    }

    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        let envelope: Envelope = parse(bytes.clone())?;
        let text = lookup(&envelope.metadata, CARD).ok_or_else(|| {
            Error::invalid(
                "it has no card to say how pictures are prepared for it; add one with \
                 `lookalike model import`",
            )
        })?;
        if lookup(&envelope.metadata, CHECKSUM) != Some(&envelope.checksum(text)) {
            return Err(Error::corrupt(
                "it has changed since its card was written; restore it, or if the change is \
                 meant, give it a new card and fingerprint with `lookalike model import`",
            ));
        }
        let card: Card = serde_json::from_str(text).map_err(|error| {
            Error::invalid(format!("its card is unreadable ({error}); try a newer Lookalike"))
        })?;
        card.preprocess.resize.validate()?;
        Ok(Self { card, bytes })
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    /// The whole ONNX file.
    pub fn to_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// Refuses PDQ, where the caller needs a network for `purpose`.
    pub fn require_network(&self, purpose: &str) -> Result<()> {
        if !self.card.is_pdq() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "pdq is a perceptual hash with no network, so it has nothing to {purpose}; name \
             another model, such as {DEFAULT}"
        )))
    }

    /// Replaces `path` with the whole file, or leaves it as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut file = Replacement::public(path.as_ref())?;
        file.write_all(&self.bytes)
            .context(|| format!("cannot write the model {}", path.as_ref().display()))?;
        file.commit()
    }

    /// The graph, reopened at its `[batch, features]` embedding: the floats before the projection
    /// if it has one, and otherwise its outputs. It keeps the opset of the file.
    pub fn backbone(&self) -> Result<(Graph, Value)> {
        self.require_network("use as a backbone")?;
        let mut graph = Graph::reopen(parse(self.to_bytes())?);
        let metadata = std::mem::take(&mut graph.file.metadata_props);
        let output = graph.graph.output.first().map(|output| output.name());
        let embedding = lookup(&metadata, EMBEDDING).or(output).unwrap_or_default().to_owned();
        Ok((graph, Value(embedding)))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("card", &self.card).finish_non_exhaustive()
    }
}

impl Envelope {
    fn checksum(&self, card: &str) -> String {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(card.as_bytes());
        for part in [&self.graph].into_iter().chain(&self.opsets).chain(&self.functions) {
            checksum.update(part);
        }
        format!("{:08x}", checksum.finalize())
    }
}

pub(super) fn parse<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(|_| Error::invalid("it is not an ONNX file, or it is cut short"))
}

pub(super) fn entry(key: &str, value: &str) -> StringStringEntryProto {
    StringStringEntryProto { key: Some(key.into()), value: Some(value.into()) }
}

pub(super) fn lookup<'a>(entries: &'a [StringStringEntryProto], key: &str) -> Option<&'a str> {
    entries.iter().find(|entry| entry.key() == key).map(StringStringEntryProto::value)
}

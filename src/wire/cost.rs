//! The memory that a request will take, read from its bytes before they are parsed.
//!
//! Two bytes on the wire can be a hundred in memory. The costs go by the proto's descriptors, so a
//! new method or field is counted without any change here.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};

use crate::domain::{Error, ErrorKind, Filter, Result};
use crate::engine::limits::MAX_THUMBNAILS;

const ALL_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/all.descriptors"));

/// Text is copied: out of the message, into the log, and into a segment.
const TEXT_COPIES: usize = 5;

/// The tree that a byte of a filter can become.
const FILTER_BYTE: usize = 48;

/// What a picture can leave behind it until it is stored: its thumbnail and other blobs.
const PICTURE: usize = 32 << 10;

/// Deeper than this, prost refuses a message.
const MAX_DEPTH: usize = 100;

/// The structures that one message of a type takes, here and in the layers below.
fn message_cost(name: &str) -> usize {
    match name {
        // The least that a map takes is one node of its tree.
        ".google.protobuf.Struct" => 640,
        ".google.protobuf.Struct.FieldsEntry" | ".google.protobuf.Value" => 128,
        _ => 512,
    }
}

#[derive(Clone, Copy)]
enum Field {
    Message(usize),
    Plain { each: usize, a_byte: usize },
    Picture,
    Filter,
}

struct MessageType {
    cost: usize,
    fields: Vec<(u32, Field)>,
}

struct Schema {
    types: Vec<MessageType>,
    /// By path.
    methods: HashMap<String, Shape>,
}

/// The request type of a method.
#[derive(Clone, Copy)]
pub struct Shape {
    message: usize,
    /// Whether the client sends a stream of them.
    pub is_stream: bool,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    fn gather<'a>(scope: &str, types: &'a [DescriptorProto]) -> Vec<(String, &'a DescriptorProto)> {
        let with_nested = |message: &'a DescriptorProto| {
            let name = format!("{scope}.{}", message.name());
            gather(&name, &message.nested_type).into_iter().chain([(name, message)])
        };
        types.iter().flat_map(with_nested).collect()
    }
    let files = FileDescriptorSet::decode(ALL_DESCRIPTORS).expect("they were compiled").file;
    let all = files.iter().flat_map(|f| gather(&format!(".{}", f.package()), &f.message_type));
    let all: Vec<_> = all.collect();
    let index = |name: &str| all.iter().position(|(other, _)| other == name).expect("it compiled");
    let field = |field: &FieldDescriptorProto| {
        let each = if field.label() == Label::Repeated { 128 } else { 0 };
        let kind = match (field.r#type(), field.name()) {
            (Type::Message, _) => Field::Message(index(field.type_name())),
            (Type::String, "filter") => Field::Filter,
            (Type::String, _) => Field::Plain { each, a_byte: TEXT_COPIES },
            (Type::Bytes, "image" | "images") => Field::Picture,
            (Type::Bytes, "code") => Field::Plain { each, a_byte: TEXT_COPIES },
            // A peer's request, which is copied as it is read. Its lists have limits of their own.
            (Type::Bytes, "question") => Field::Plain { each, a_byte: 2 },
            (Type::Bytes, _) => Field::Plain { each, a_byte: 1 },
            // Packed, a number may take one byte.
            _ => Field::Plain { each: each.min(16), a_byte: 16 },
        };
        (field.number() as u32, kind)
    };
    let types = all.iter().map(|(name, message)| MessageType {
        cost: message_cost(name),
        fields: message.field.iter().map(field).collect(),
    });
    let mut methods = HashMap::new();
    for file in &files {
        for (service, method) in
            file.service.iter().flat_map(|s| s.method.iter().map(move |m| (s, m)))
        {
            let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
            let message = index(method.input_type());
            methods.insert(path, Shape { message, is_stream: method.client_streaming() });
        }
    }
    Schema { types: types.collect(), methods }
});

impl Shape {
    /// For a path such as `/lookalike.v1.ImageSearch/Search`.
    pub fn of(path: &str) -> Option<Self> {
        SCHEMA.methods.get(path).copied()
    }

    /// About the most bytes that a message takes while it is worked on. It is refused if that is more
    /// than `limit`, or if it is malformed, since a parser might get further than this count.
    pub fn cost(self, message: &[u8], limit: usize) -> Result<usize> {
        let mut tally = Tally { total: message.len(), limit, pictures: 0, filters: HashSet::new() };
        let is_whole = tally.add_message(&SCHEMA.types[self.message], message, 0).is_some();
        if tally.total > limit {
            let message = format!(
                "the request would take more than {} MiB of memory once it is parsed; send fewer \
                 items, attributes or filters in each",
                limit >> 20
            );
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let malformed = || Error::invalid("the request is malformed, or is nested too deeply");
        is_whole.then_some(tally.total).ok_or_else(malformed)
    }
}

struct Tally<'a> {
    total: usize,
    limit: usize,
    pictures: usize,
    /// The queries of a batch share the filters that are the same.
    filters: HashSet<&'a [u8]>,
}

impl<'a> Tally<'a> {
    /// Gives up at a fault in the message, or once the total is past the limit.
    fn add_message(&mut self, kind: &MessageType, mut bytes: &'a [u8], depth: usize) -> Option<()> {
        self.total += kind.cost;
        while !bytes.is_empty() {
            if depth > MAX_DEPTH || self.total > self.limit {
                return None;
            }
            let (number, contents) = next_field(&mut bytes)?;
            let field = kind.fields.iter().find(|(known, _)| *known == number);
            // The message's own bytes are counted already, and so each field has had one copy.
            match field.map(|&(_, field)| field) {
                None => {}
                Some(Field::Message(inner)) => {
                    self.add_message(&SCHEMA.types[inner], contents, depth + 1)?
                }
                Some(Field::Plain { each, a_byte }) => {
                    self.total += each + (a_byte - 1) * contents.len()
                }
                Some(Field::Picture) => {
                    self.pictures += 1;
                    self.total += if self.pictures <= MAX_THUMBNAILS { PICTURE } else { 128 };
                }
                Some(Field::Filter) => {
                    let is_parsed =
                        contents.len() <= Filter::MAX_BYTES && self.filters.insert(contents);
                    self.total += contents.len() * if is_parsed { FILTER_BYTE } else { 1 };
                }
            }
        }
        Some(())
    }
}

/// Takes a field off the front: its number, and its contents if it has a length. The fields of a
/// group, which a parser skips, are read as the message's own, and that can only count too much.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (number, kind) = decode_key(bytes).ok()?;
    let skipped = match kind {
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(bytes).ok()?).ok()?;
            return Some((number, bytes.split_off(..length)?));
        }
        WireType::Varint => decode_varint(bytes).map(|_| 0).ok()?,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => 0,
    };
    bytes.split_off(..skipped).map(|_| (number, &[][..]))
}

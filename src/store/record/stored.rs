//! The stored form of a write.
//!
//! These types are the format, in postcard encoding: fields and variants go by position, so none is
//! ever moved or removed, and new variants go at the end. The rest of the store never sees them.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::domain::{Attributes, BlobKind, Code, Id, Item, Name, Result, Value, Width};
use crate::store::disk::damaged;
use crate::store::format::check_skippable;
use crate::store::op::{ModelRef, Op, Write};
use crate::store::requests::RequestId;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredWrite<'a> {
    request: Option<[u8; 16]>,
    #[serde(borrow)]
    op: StoredOp<'a, StoredItem<'a>>,
    extensions: Extensions<'a>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::store) enum StoredOp<'a, I> {
    Create { name: &'a str, bits: usize, model: Option<(&'a str, &'a str)>, thumbnails: bool },
    SetThumbnails { name: &'a str, thumbnails: bool },
    Drop { name: &'a str },
    SetAlias { alias: &'a str, collection: &'a str, replace: bool },
    DropAlias { alias: &'a str },
    Put { collection: u64, items: Vec<I> },
    SetAttributes { collection: u64, updates: Vec<(&'a str, StoredAttributes<'a>)> },
    Delete { collection: u64, ids: Vec<&'a str> },
    DeleteWhere { collection: u64, filter: &'a str },
    DeleteUnchanged { collection: u64, items: Vec<I> },
}

#[derive(Serialize, Deserialize)]
struct StoredItem<'a> {
    id: &'a str,
    code: Raw<'a>,
    attributes: StoredAttributes<'a>,
    blobs: Vec<(u8, Raw<'a>)>,
    extensions: Extensions<'a>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::store) struct StoredAttributes<'a>(#[serde(borrow)] Vec<(&'a str, StoredValue<'a>)>);

#[derive(Serialize, Deserialize)]
enum StoredValue<'a> {
    Text(&'a str),
    Number(f64),
    Flag(bool),
    List(Vec<&'a str>),
}

/// Tagged fields that a later release may add, such as an item's further codes.
#[derive(Default, Serialize, Deserialize)]
struct Extensions<'a>(#[serde(borrow)] Vec<(u64, Raw<'a>)>);

impl Extensions<'_> {
    fn skip(&self) -> Result<()> {
        self.0.iter().try_for_each(|&(tag, _)| check_skippable(tag, "field"))
    }
}

/// Bytes that are copied in one step, where serde would take a slice byte by byte.
#[derive(Deserialize)]
struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl<'a> From<&'a Write> for StoredWrite<'a> {
    fn from(write: &'a Write) -> Self {
        let op = match &write.op {
            Op::Create { name, width, model, thumbnails } => StoredOp::Create {
                name: name.as_str(),
                bits: width.bits(),
                model: model.as_ref().map(|model| (&*model.name, &*model.fingerprint)),
                thumbnails: *thumbnails,
            },
            Op::SetThumbnails { name, thumbnails } => {
                StoredOp::SetThumbnails { name: name.as_str(), thumbnails: *thumbnails }
            }
            Op::Drop { name } => StoredOp::Drop { name: name.as_str() },
            Op::SetAlias { alias, collection, replace } => StoredOp::SetAlias {
                alias: alias.as_str(),
                collection: collection.as_str(),
                replace: *replace,
            },
            Op::DropAlias { alias } => StoredOp::DropAlias { alias: alias.as_str() },
            Op::Put { collection, items } => StoredOp::Put {
                collection: *collection,
                items: items.iter().map(StoredItem::from).collect(),
            },
            Op::SetAttributes { collection, updates } => StoredOp::SetAttributes {
                collection: *collection,
                updates: updates.iter().map(|(id, new)| (id.as_str(), new.into())).collect(),
            },
            Op::Delete { collection, ids } => StoredOp::Delete {
                collection: *collection,
                ids: ids.iter().map(Id::as_str).collect(),
            },
            Op::DeleteWhere { collection, filter } => {
                StoredOp::DeleteWhere { collection: *collection, filter }
            }
            Op::DeleteUnchanged { collection, items } => StoredOp::DeleteUnchanged {
                collection: *collection,
                items: items.iter().map(StoredItem::from).collect(),
            },
        };
        Self { request: write.request.map(|id| id.0), op, extensions: Extensions::default() }
    }
}

impl TryFrom<StoredWrite<'_>> for Write {
    type Error = crate::domain::Error;

    fn try_from(stored: StoredWrite<'_>) -> Result<Self> {
        stored.extensions.skip()?;
        Ok(Self::new(stored.op.read(StoredItem::read)?, stored.request.map(RequestId)))
    }
}

impl<I> StoredOp<'_, I> {
    pub(in crate::store) fn read(self, read_item: impl Fn(I) -> Result<Item>) -> Result<Op> {
        let name = |text| Name::new(text).map_err(damaged);
        Ok(match self {
            Self::Create { name: own, bits, model, thumbnails } => Op::Create {
                name: name(own)?,
                width: Width::new(bits).map_err(damaged)?,
                model: model.map(|(name, fingerprint)| ModelRef {
                    name: name.into(),
                    fingerprint: fingerprint.into(),
                }),
                thumbnails,
            },
            Self::SetThumbnails { name: own, thumbnails } => {
                Op::SetThumbnails { name: name(own)?, thumbnails }
            }
            Self::Drop { name: own } => Op::Drop { name: name(own)? },
            Self::SetAlias { alias, collection, replace } => {
                Op::SetAlias { alias: name(alias)?, collection: name(collection)?, replace }
            }
            Self::DropAlias { alias } => Op::DropAlias { alias: name(alias)? },
            Self::Put { collection, items } => Op::Put {
                collection,
                items: items.into_iter().map(read_item).collect::<Result<_>>()?,
            },
            Self::SetAttributes { collection, updates } => {
                let updates = updates.into_iter().map(|(text, new)| Ok((id(text)?, new.into())));
                Op::SetAttributes { collection, updates: updates.collect::<Result<_>>()? }
            }
            Self::Delete { collection, ids } => {
                Op::Delete { collection, ids: ids.into_iter().map(id).collect::<Result<_>>()? }
            }
            Self::DeleteWhere { collection, filter } => {
                Op::DeleteWhere { collection, filter: filter.into() }
            }
            Self::DeleteUnchanged { collection, items } => Op::DeleteUnchanged {
                collection,
                items: items.into_iter().map(read_item).collect::<Result<_>>()?,
            },
        })
    }
}

pub(in crate::store) fn id(text: &str) -> Result<Id> {
    Id::new(text).map_err(damaged)
}

impl<'a> From<&'a Item> for StoredItem<'a> {
    fn from(item: &'a Item) -> Self {
        Self {
            id: item.id.as_str(),
            code: Raw(item.code.as_bytes()),
            attributes: (&item.attributes).into(),
            blobs: item.blobs.iter().map(|(kind, bytes)| (kind.0, Raw(bytes))).collect(),
            extensions: Extensions::default(),
        }
    }
}

impl StoredItem<'_> {
    fn read(self) -> Result<Item> {
        self.extensions.skip()?;
        let blob = |(kind, Raw(bytes))| (BlobKind(kind), Bytes::copy_from_slice(bytes));
        Ok(Item {
            id: id(self.id)?,
            code: Code::stored(self.code.0),
            attributes: self.attributes.into(),
            blobs: self.blobs.into_iter().map(blob).collect(),
        })
    }
}

impl<'a> From<&'a Attributes> for StoredAttributes<'a> {
    fn from(attributes: &'a Attributes) -> Self {
        let store = |value: &'a Value| match value {
            Value::Text(text) => StoredValue::Text(text),
            Value::Number(number) => StoredValue::Number(*number),
            Value::Flag(flag) => StoredValue::Flag(*flag),
            Value::List(texts) => StoredValue::List(texts.iter().map(String::as_str).collect()),
        };
        Self(attributes.values().iter().map(|(name, value)| (&**name, store(value))).collect())
    }
}

impl From<StoredAttributes<'_>> for Attributes {
    fn from(stored: StoredAttributes<'_>) -> Self {
        let read = |value| match value {
            StoredValue::Text(text) => Value::Text(text.into()),
            StoredValue::Number(number) => Value::Number(number),
            StoredValue::Flag(flag) => Value::Flag(flag),
            StoredValue::List(texts) => Value::List(texts.into_iter().map(Into::into).collect()),
        };
        let values = stored.0.into_iter().map(|(name, value)| (name.to_owned(), read(value)));
        Self::stored(BTreeMap::from_iter(values))
    }
}

//! Requests and answers as they travel between nodes: a version, and then that version's type.

mod v1;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use super::requests::{
    Candidate, Count, Detail, Effect, Encode, Fetch, Listing, Scan, Scorer, ShardQuery,
};
use crate::domain::{
    Attributes, BlobKind, Blobs, Code, Error, Filter, Id, Item, Result, SharedFilter, Value, Width,
};
use crate::duplicates::Keep;
use crate::encoder::{Encoded, Lane};
use crate::index::Query;
use crate::store::Outcome;

/// The text of all the filters in one scan.
pub(super) const MAX_FILTER_BYTES: usize = 2 * Filter::MAX_BYTES;

/// Something that travels, or a part of that.
pub(super) trait Message: Sized {
    /// The longest that is read.
    const MAX_BYTES: usize = usize::MAX;
    type Sent: Serialize + DeserializeOwned;

    fn pack(&self) -> Self::Sent;

    fn unpack(sent: Self::Sent) -> Result<Self>;

    fn write(&self) -> Bytes {
        let mut bytes = vec![v1::VERSION];
        postcard::to_extend(&self.pack(), &mut bytes).expect("a message is plain data");
        bytes.into()
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::internal(format!("a peer's message cannot be read: {why}"))
        };
        match bytes {
            _ if bytes.len() > Self::MAX_BYTES => Err(unreadable(&"it is too long")),
            [v1::VERSION, rest @ ..] => {
                Self::unpack(postcard::from_bytes(rest).map_err(|error| unreadable(&error))?)
            }
            _ => Err(unreadable(&"it is from a release with another protocol")),
        }
    }
}

impl<T: Message> Message for Vec<T> {
    type Sent = Vec<T::Sent>;

    fn pack(&self) -> Self::Sent {
        self.iter().map(T::pack).collect()
    }

    fn unpack(sent: Self::Sent) -> Result<Self> {
        sent.into_iter().map(T::unpack).collect()
    }
}

impl<T: Message> Message for Option<T> {
    type Sent = Option<T::Sent>;

    fn pack(&self) -> Self::Sent {
        self.as_ref().map(T::pack)
    }

    fn unpack(sent: Self::Sent) -> Result<Self> {
        sent.map(T::unpack).transpose()
    }
}

/// Implements [`Message`] from its two conversions.
macro_rules! message {
    ($own:ty as $sent:ty $(, at most $most:expr)?; |$this:pat_param| $pack:expr, |$that:pat_param| $unpack:expr $(,)?) => {
        impl Message for $own {
            $(const MAX_BYTES: usize = $most;)?
            type Sent = $sent;

            fn pack(&self) -> $sent {
                let $this = self;
                $pack
            }

            fn unpack($that: $sent) -> Result<Self> {
                $unpack
            }
        }
    };
}

message!(u64 as u64; |number| *number, |number| Ok(number));
message!(Id as String; |id| id.as_str().to_owned(), |id| Id::new(id));
message!(Effect as u64; |effect| effect.0, |sequence| Ok(Self(sequence)));

message!(Code as Bytes;
    |code| code.clone().into_bytes(),
    |packed| Width::new(8 * packed.len()).and_then(|width| Code::new(packed, width)),
);

message!(Blobs as v1::Blobs;
    |blobs| blobs.iter().map(|(kind, bytes)| (kind.0, bytes.clone())).collect(),
    |blobs| Ok(blobs.into_iter().map(|(kind, bytes)| (BlobKind(kind), bytes)).collect()),
);

message!(Attributes as v1::Attributes;
    |attributes| {
        let pack = |value: &Value| match value.clone() {
            Value::Text(text) => v1::Value::Text(text),
            Value::Number(number) => v1::Value::Number(number),
            Value::Flag(flag) => v1::Value::Flag(flag),
            Value::List(texts) => v1::Value::List(texts),
        };
        attributes.values().iter().map(|(name, value)| (name.clone(), pack(value))).collect()
    },
    |values| {
        let unpack = |value| match value {
            v1::Value::Text(text) => Value::Text(text),
            v1::Value::Number(number) => Value::Number(number),
            v1::Value::Flag(flag) => Value::Flag(flag),
            v1::Value::List(texts) => Value::List(texts),
        };
        Ok(Self::stored(values.into_iter().map(|(name, value)| (name, unpack(value))).collect()))
    },
);

message!(Item as v1::Item;
    |item| v1::Item {
        id: item.id.pack(),
        code: item.code.pack(),
        attributes: item.attributes.pack(),
        blobs: item.blobs.pack(),
    },
    |item| Ok(Self {
        id: Message::unpack(item.id)?,
        code: Message::unpack(item.code)?,
        attributes: Message::unpack(item.attributes)?,
        blobs: Message::unpack(item.blobs)?,
    }),
);

message!(Scan as v1::Scan, at most 64 << 20;
    |scan| v1::Scan { collection: scan.collection, queries: scan.queries.pack(), room: scan.room },
    |v1::Scan { collection, queries, room }| {
        if queries.iter().map(|query| query.filter.len()).sum::<usize>() > MAX_FILTER_BYTES {
            return Err(Error::invalid("the filters of a scan are too long"));
        }
        Ok(Self { collection, queries: Message::unpack(queries)?, room })
    },
);

message!(ShardQuery as v1::Query;
    |Self { query, scorer }| v1::Query {
        code: query.code.pack(),
        k: query.k,
        max_distance: query.max_distance,
        filter: SharedFilter::text_of(&query.filter).to_owned(),
        after: query.after.as_ref().map(|(distance, id)| (*distance, id.pack())),
        scorer: match scorer {
            Scorer::None => v1::Scorer::None,
            Scorer::Outputs(outputs) => v1::Scorer::Outputs(outputs.clone()),
            Scorer::Pixels(blobs) => v1::Scorer::Pixels(blobs.pack()),
        },
    },
    |sent| {
        let after = sent.after.map(|(distance, id)| Id::new(id).map(|id| (distance, id)));
        let query = Query {
            code: Message::unpack(sent.code)?,
            k: sent.k.max(1),
            max_distance: sent.max_distance,
            filter: SharedFilter::parse(&sent.filter)?,
            after: after.transpose()?,
        };
        let scorer = match sent.scorer {
            v1::Scorer::None => Scorer::None,
            v1::Scorer::Outputs(outputs) => Scorer::Outputs(outputs),
            v1::Scorer::Pixels(blobs) => Scorer::Pixels(Message::unpack(blobs)?),
        };
        Ok(Self { query, scorer })
    },
);

message!(Candidate as v1::Candidate;
    |&Self { distance, ref id, score, ref attributes }| {
        v1::Candidate { distance, id: id.pack(), score, attributes: attributes.pack() }
    },
    |v1::Candidate { distance, id, score, attributes }| {
        Ok(Self { distance, id: Id::new(id)?, score, attributes: Message::unpack(attributes)? })
    },
);

message!(Detail as v1::Detail;
    |detail| match detail {
        Self::Id => v1::Detail::Id,
        Self::Plain => v1::Detail::Plain,
        Self::Thumbnail => v1::Detail::Thumbnail,
        Self::Source => v1::Detail::Source,
        Self::Whole => v1::Detail::Whole,
    },
    |detail| Ok(match detail {
        v1::Detail::Id => Self::Id,
        v1::Detail::Plain => Self::Plain,
        v1::Detail::Thumbnail => Self::Thumbnail,
        v1::Detail::Source => Self::Source,
        v1::Detail::Whole => Self::Whole,
    }),
);

message!(Fetch as v1::Fetch;
    |&Self { collection, ref ids, detail }| {
        v1::Fetch { collection, ids: ids.pack(), detail: detail.pack() }
    },
    |v1::Fetch { collection, ids, detail }| {
        Ok(Self { collection, ids: Message::unpack(ids)?, detail: Message::unpack(detail)? })
    },
);

message!(Listing as v1::Listing;
    |listing| v1::Listing {
        collection: listing.collection,
        filter: SharedFilter::text_of(&listing.filter).to_owned(),
        id_prefix: listing.id_prefix.clone(),
        after: listing.after.pack(),
        page_size: listing.page_size,
        detail: listing.detail.pack(),
    },
    |listing| Ok(Self {
        collection: listing.collection,
        filter: SharedFilter::parse(&listing.filter)?,
        id_prefix: listing.id_prefix,
        after: Message::unpack(listing.after)?,
        page_size: listing.page_size,
        detail: Message::unpack(listing.detail)?,
    }),
);

message!(Count as v1::Count;
    |count| v1::Count { collections: count.0.clone() },
    |count| Ok(Self(count.collections)),
);

message!(Outcome as v1::Outcome;
    |outcome| v1::Outcome { deleted: outcome.deleted, unknown: outcome.unknown.clone() },
    |v1::Outcome { deleted, unknown }| Ok(Self { deleted, unknown, ..Self::default() }),
);

message!(Keep as v1::Keep;
    |keep| match keep {
        Self::Nothing => v1::Keep::Nothing,
        Self::Source => v1::Keep::Source,
        Self::Pixels => v1::Keep::Pixels,
        Self::CloseUp => v1::Keep::CloseUp,
    },
    |keep| Ok(match keep {
        v1::Keep::Nothing => Self::Nothing,
        v1::Keep::Source => Self::Source,
        v1::Keep::Pixels => Self::Pixels,
        v1::Keep::CloseUp => Self::CloseUp,
    }),
);

message!(Encode as v1::Encode;
    |request| v1::Encode {
        fingerprint: request.fingerprint.clone(),
        image: request.image.clone(),
        is_query: request.lane == Lane::Query,
        keep: request.keep.pack(),
    },
    |v1::Encode { fingerprint, image, is_query, keep }| {
        let lane = if is_query { Lane::Query } else { Lane::Bulk };
        Ok(Self { fingerprint, image, lane, keep: Message::unpack(keep)? })
    },
);

message!(Result<Encoded> as v1::Encoded;
    |result| match result {
        Ok(encoded) => v1::Encoded::Done {
            code: encoded.code.pack(),
            outputs: encoded.outputs.clone(),
            flat: encoded.flat,
            blobs: encoded.blobs.pack(),
            quality: encoded.quality,
            orientations: encoded.orientations.pack(),
        },
        Err(error) => v1::Encoded::Refused {
            code: tonic::Code::from(error).into(),
            message: error.message().to_owned(),
        },
    },
    |sent| Ok(match sent {
        v1::Encoded::Done { code, outputs, flat, blobs, quality, orientations } => Ok(Encoded {
            code: Message::unpack(code)?,
            outputs,
            flat,
            blobs: Message::unpack(blobs)?,
            quality,
            orientations: Message::unpack(orientations)?,
        }),
        v1::Encoded::Refused { code, message } => Err(Status::new(code.into(), message).into()),
    }),
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_has_fixed_bytes_and_keeps_a_blob_of_an_unknown_kind() {
        let item = Item {
            id: Id::new("a").unwrap(),
            code: Code::from_bits([true; 8].into_iter()),
            attributes: Attributes::new([("n".into(), Value::Flag(true))].into()).unwrap(),
            blobs: Blobs::from_iter([(BlobKind(200), vec![7])]),
        };
        assert_eq!(hex::encode(item.write()), "01016101ff01016e020101c80107");
        assert_eq!(Item::read(&item.write()), Ok(item));
    }

    #[test]
    fn another_version_and_an_overlong_list_are_refused() {
        assert!(Effect::read(&[2, 5]).is_err_and(|error| error.message().contains("protocol")));
        assert!(Count::read(&Count(vec![1; 10_000]).write()).is_ok());
        assert!(Count::read(&Count(vec![1; 10_001]).write()).is_err());
    }
}

//! Version 1 of the messages between nodes. They are written with postcard, which goes by the order
//! of fields and variants, so any change here needs a new version.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use bytes::Bytes;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub const VERSION: u8 = 1;

/// The entries of a request's list. A short entry takes far more memory than bytes to send.
const MAX_ENTRIES: usize = 10_000;

/// By kind. A node passes on the kinds that it does not know.
pub type Blobs = BTreeMap<u8, Bytes>;
pub type Attributes = Vec<(String, Value)>;

#[derive(Serialize, Deserialize)]
pub enum Value {
    Text(String),
    Number(f64),
    Flag(bool),
    List(Vec<String>),
}

#[derive(Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub code: Bytes,
    pub attributes: Attributes,
    pub blobs: Blobs,
}

#[derive(Serialize, Deserialize)]
pub struct Scan {
    pub collection: u64,
    #[serde(deserialize_with = "bounded")]
    pub queries: Vec<Query>,
    pub room: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Query {
    pub code: Bytes,
    pub k: usize,
    pub max_distance: Option<u32>,
    pub filter: String,
    pub after: Option<(u32, String)>,
    pub scorer: Scorer,
}

#[derive(Serialize, Deserialize)]
pub enum Scorer {
    None,
    Outputs(Vec<f32>),
    Pixels(Blobs),
}

#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub distance: u32,
    pub id: String,
    pub score: Option<f32>,
    pub attributes: Option<Attributes>,
}

#[derive(Serialize, Deserialize)]
pub enum Detail {
    Id,
    Plain,
    Thumbnail,
    Source,
    Whole,
}

#[derive(Serialize, Deserialize)]
pub struct Fetch {
    pub collection: u64,
    #[serde(deserialize_with = "bounded")]
    pub ids: Vec<String>,
    pub detail: Detail,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub collection: u64,
    pub filter: String,
    pub id_prefix: String,
    pub after: Option<String>,
    pub page_size: usize,
    pub detail: Detail,
}

#[derive(Serialize, Deserialize)]
pub struct Count {
    #[serde(deserialize_with = "bounded")]
    pub collections: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub deleted: u64,
    pub unknown: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Encode {
    pub fingerprint: String,
    pub image: Bytes,
    pub is_query: bool,
    pub keep: Keep,
}

#[derive(Serialize, Deserialize)]
pub enum Keep {
    Nothing,
    Source,
    Pixels,
    CloseUp,
}

#[derive(Serialize, Deserialize)]
pub enum Encoded {
    Done {
        code: Bytes,
        outputs: Vec<f32>,
        flat: bool,
        blobs: Blobs,
        quality: Option<u8>,
        orientations: Vec<Bytes>,
    },
    /// The picture is at fault, so no other node need be asked. The code is gRPC's.
    Refused { code: i32, message: String },
}

/// Refuses a long list before it has taken the memory.
fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct List<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "a list of at most {MAX_ENTRIES} entries")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Vec<T>, A::Error> {
            let mut list = Vec::new();
            while let Some(entry) = entries.next_element()? {
                if list.len() == MAX_ENTRIES {
                    return Err(de::Error::invalid_length(MAX_ENTRIES + 1, &self));
                }
                list.push(entry);
            }
            Ok(list)
        }
    }
    input.deserialize_seq(List(PhantomData))
}

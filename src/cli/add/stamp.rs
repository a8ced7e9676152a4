//! The two attributes by which a file is known to be unchanged.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use prost_types::Struct;
use prost_types::value::Kind;

use crate::files::Found;
use crate::wire::v1::Item;

pub const BYTES: &str = "bytes";
const MODIFIED: &str = "modified";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub size: u64,
    /// The bits of a float: seconds since 1970.
    modified: u64,
}

impl Stamp {
    pub fn new(size: u64, modified: f64) -> Self {
        Self { size, modified: modified.to_bits() }
    }

    pub fn of_file(file: &Found) -> Self {
        Self::at(file.size, file.modified)
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self::at(file.len(), file.modified().ok()?))
    }

    fn at(size: u64, modified: SystemTime) -> Self {
        let modified = match modified.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_secs_f64(),
            Err(before) => -before.duration().as_secs_f64(),
        };
        Self::new(size, modified)
    }

    /// `None` unless `add` made the item.
    pub fn of_item(item: &Item) -> Option<Self> {
        let number = |name| match item.attributes.as_ref()?.fields.get(name)?.kind {
            Some(Kind::NumberValue(number)) => Some(number),
            _ => None,
        };
        Some(Self::new(number(BYTES)? as u64, number(MODIFIED)?))
    }

    /// Whether its time is finer than the seconds that archives and cameras keep.
    pub fn is_precise(self) -> bool {
        f64::from_bits(self.modified).fract() != 0.0
    }

    /// The other attributes stay.
    pub fn put_on(self, attributes: Option<Struct>) -> Option<Struct> {
        let mut attributes = attributes.unwrap_or_default();
        attributes.fields.insert(BYTES.into(), (self.size as f64).into());
        attributes.fields.insert(MODIFIED.into(), f64::from_bits(self.modified).into());
        Some(attributes)
    }
}

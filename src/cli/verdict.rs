//! How `match` and `duplicates` print what they have in common.

use serde_json::{Value, json};

use crate::wire::v1::Source;
use crate::wire::v1::duplicate_group::Kind;

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Copy => "copy",
        Kind::Edit => "edit",
        Kind::Similar | Kind::Unspecified => "similar",
    }
}

/// A score or a fraction, without the digits that only its binary form has.
pub fn rounded(value: f32) -> f64 {
    (f64::from(value) * 1e4).round() / 1e4
}

pub fn source_json(source: Option<&Source>) -> Value {
    json!(source.map(|s| json!({"width": s.width, "height": s.height, "size_bytes": s.size_bytes})))
}

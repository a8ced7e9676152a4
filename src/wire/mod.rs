//! The messages of `lookalike.v1`, and their conversions to and from the engine's types.

mod attributes;
mod cost;
mod reply_size;
mod request_id;
mod requests;
mod responses;

pub use attributes::{from_json, to_json};
pub use cost::Shape;
pub use reply_size::{ALWAYS_FIT, REPLY};
pub use request_id::WriteRequest;

pub use crate::status::code_name;

#[allow(clippy::all)]
pub mod v1 {
    tonic::include_proto!("lookalike.v1");
}

/// The proto and its imports, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/lookalike.descriptors"));

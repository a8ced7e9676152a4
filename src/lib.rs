//! Image search with learned binary codes and exact Hamming ranking.
//!
//! `ARCHITECTURE.md` is the tour, and says which module may import which.

pub mod blocking;
pub mod cli;
pub mod client;
pub mod cluster;
pub mod dataset;
pub mod domain;
pub mod duplicates;
pub mod encoder;
pub mod engine;
pub mod eval;
pub mod exchange;
pub mod feed {
    pub use crate::blocking::{CHUNK_BYTES, Sender as Feed, stream as feed};
}
pub mod files;
pub mod grpc;
pub mod hamming;
pub mod html;
pub mod index;
pub mod metrics;
pub mod model;
pub mod picture;
pub mod router;
pub mod server;
pub mod status;
pub mod store;
pub mod table;
#[cfg(feature = "train")]
pub mod train;
pub mod web;
pub mod wire;

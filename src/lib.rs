//! Image search with learned binary codes and exact Hamming ranking.
//!
//! `ARCHITECTURE.md` is the tour. A module imports only from those listed above it.

pub mod cli;
pub mod client;
pub mod domain;
pub mod encoder;
pub mod engine;
pub mod exchange;
pub mod files;
pub mod grpc;
pub mod hamming;
pub mod index;
pub mod model;
pub mod picture;
pub mod store;
pub mod table;
pub mod wire;

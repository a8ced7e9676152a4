//! Image search with learned binary codes and exact Hamming ranking.
//!
//! Programs use [`client::Client`], with the messages of [`wire::v1`] and the errors of [`domain`].
//! `ARCHITECTURE.md` is the tour of the rest, and says which module may import which.

pub mod client;
pub mod domain;
pub mod picture;
pub mod wire;

// Public only for the binary and the tests.
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod duplicates;
#[doc(hidden)]
pub mod encoder;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod web;

mod blocking;
mod cluster;
#[cfg_attr(
    not(feature = "train"),
    expect(dead_code, unused_imports, reason = "training uses the rest")
)]
mod dataset;
mod eval;
mod exchange;
mod grpc;
mod hamming;
mod html;
mod index;
mod metrics;
mod router;
mod server;
mod status;
mod store;
mod table;
#[cfg(feature = "train")]
mod train;

//! Image search with learned binary codes and exact Hamming ranking.
//!
//! `ARCHITECTURE.md` is the tour. A module imports only from those listed above it.

pub mod domain;
pub mod encoder;
pub mod files;
pub mod model;
pub mod picture;
pub mod table;

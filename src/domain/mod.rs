//! The words that every other module speaks. Nothing here does I/O.

mod blobs;
mod code;
mod error;
pub mod filter;
mod item;
mod name;
mod progress;
mod shard;

pub use blobs::{BlobKind, Blobs};
pub use code::{Code, Width};
pub use error::{Context, Error, ErrorKind, Result, excerpt};
pub use filter::{Fields, Filter, SharedFilter};
pub use item::{Attributes, Id, Item, Value};
pub use name::Name;
pub use progress::{Progress, Silent, Unit};
pub use shard::Shard;

//! The words that every other module speaks. Nothing here does I/O.

mod code;
mod error;
mod progress;

pub use code::{Code, Width};
pub use error::{Context, Error, ErrorKind, Result};
pub use progress::{Progress, Silent, Unit};

//! Pictures to codes: ONNX Runtime, its sessions, and the pipeline that shares them among requests.

mod device;
mod import;
mod pipeline;
mod queue;
mod runtime;
mod session;
mod wheel;

pub use device::{Device, Options};
pub use import::Import;
pub use pipeline::{Encoded, Encoder};
pub use queue::Lane;
pub use runtime::runtime_library;
pub use session::Session;

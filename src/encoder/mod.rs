//! Pictures to codes: ONNX Runtime, its sessions, and the pipeline that shares them among requests.

mod cuda;
mod device;
mod import;
mod network;
mod pipeline;
mod queue;
mod runtime;
mod session;
mod wheel;

pub use cuda::Installation;
pub use device::{Device, Gpus, Options};
pub use import::Import;
pub use pipeline::{Encoded, Encoder};
pub use queue::Lane;
pub use runtime::runtime_library;
pub use session::Session;

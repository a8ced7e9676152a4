//! Models: what they are, where their weights come from, and how their ONNX files are written.

pub mod cache;
mod dinov2;
mod graph;
mod hub;
mod onnx;
mod projection;
mod tensor;

pub use cache::cache_folder;
pub use dinov2::{Dinov2, Tokens};
pub use graph::{Attribute, Graph, Value};
pub use hub::{Source, Weights};
pub use projection::projection;
pub use tensor::Tensor;

//! Models: what they are, where their weights come from, and how their ONNX files are written.

mod built_in;
pub mod cache;
mod card;
pub mod convnet;
mod dinov2;
mod file;
mod foreign;
mod gpu;
mod graph;
mod hub;
mod int8;
mod onnx;
pub mod pdq;
mod pooling;
mod projection;
mod split;
mod tensor;

pub use built_in::{BUILT_IN, DEFAULT, IMAGENET_DEVIATION, IMAGENET_MEAN};
pub use cache::cache_folder;
pub use card::{Card, Precision, Recipe};
pub use dinov2::{Dinov2, Tokens};
pub use file::Model;
pub use graph::{Attribute, Graph, Value};
pub use hub::{Source, Weights};
pub use pooling::{Level, Pooling};
pub use projection::projection;
pub use tensor::Tensor;

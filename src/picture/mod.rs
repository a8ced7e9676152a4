//! Bytes to upright sRGB pixels to a tensor: the one preprocessing that serving, training and
//! evaluation share.

mod budget;
mod decoder;
mod format;
mod pixels;
mod preprocess;
mod resample;
pub mod sketch;

pub use decoder::{Decoder, Limits};
pub use format::{HEAD_BYTES, has_picture_extension, starts_like_picture};
pub use pixels::Picture;
pub use preprocess::{Preprocess, Resize};

//! Bytes to upright sRGB pixels to a tensor: the one preprocessing that serving, training and
//! evaluation share.
//!
//! The [`Decoder`] names the `format` and hands a `job` to its `codec`. The codec reads the header,
//! has the job admitted against the limits and the memory `budget`, and decodes to a `raster`. The
//! job flattens that to sRGB, resizes it and turns it upright before the memory is given back.

mod budget;
mod codec;
mod colour;
mod decoder;
mod format;
mod job;
mod limits;
mod luma;
mod orientation;
mod pixels;
mod preprocess;
mod raster;
mod resample;
pub mod sketch;

pub use codec::{has_libheif, loss};
pub use decoder::Decoder;
pub use format::{HEAD_BYTES, has_picture_extension, starts_like_picture};
pub use limits::Limits;
pub use luma::{Luma, LumaReader};
pub use pixels::Picture;
pub use preprocess::{Preprocess, Resize};

//! Antialiased bicubic resampling of part of a grid of samples.

use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};

use crate::domain::{Error, Result};

/// A part of a picture, and the size at which it is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    /// Where the part starts and ends, as fractions of the picture's width.
    pub across: [f64; 2],
    /// The same, of its height.
    pub down: [f64; 2],
    pub width: u32,
    pub height: u32,
}

/// Resamples each channel on its own; none is taken for alpha.
pub fn bicubic(samples: &[u8], size: (u32, u32), pixel: PixelType, view: &View) -> Result<Vec<u8>> {
    let failed = |error: &dyn std::error::Error| Error::internal(format!("resizing: {error}"));
    let source = ImageRef::new(size.0, size.1, samples, pixel).map_err(|e| failed(&e))?;
    let [left, right] = view.across.map(|edge| edge * f64::from(size.0));
    let [top, bottom] = view.down.map(|edge| edge * f64::from(size.1));
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom))
        .use_alpha(false)
        .crop(left, top, right - left, bottom - top);
    let mut target = Image::new(view.width, view.height, pixel);
    Resizer::new().resize(&source, &mut target, &options).map_err(|e| failed(&e))?;
    Ok(target.into_vec())
}

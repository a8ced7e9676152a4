//! Antialiased bicubic resampling of part of an RGB picture.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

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

/// The memory that [`bicubic`] needs beside its input, at most.
pub fn working_bytes((width, height): (u32, u32), view: &View) -> u64 {
    let [width, height, to_width, to_height] =
        [width, height, view.width, view.height].map(u64::from);
    let half_done = width * height.min(to_height) + 4 * to_width * to_height;
    let weights = 64 * (width + height + to_width + to_height);
    3 * half_done + weights
}

pub fn bicubic(rgb: &[u8], size: (u32, u32), view: &View) -> Result<Vec<u8>> {
    // The library resizes columns first, which is faster. For a low picture that would stretch every
    // column of a long strip, and would clip overshoot in another order than Pillow does.
    if size.1 > 2 * view.height {
        return convolve(rgb, size, view);
    }
    let rows = convolve(rgb, size, &View { down: [0.0, 1.0], height: size.1, ..*view })?;
    convolve(&rows, (view.width, size.1), &View { across: [0.0, 1.0], ..*view })
}

fn convolve(rgb: &[u8], size: (u32, u32), view: &View) -> Result<Vec<u8>> {
    let failed = |error: &dyn std::error::Error| Error::internal(format!("resizing: {error}"));
    let source = TypedImageRef::<U8x3>::from_buffer(size.0, size.1, rgb).map_err(|e| failed(&e))?;
    let [left, right] = view.across.map(|edge| edge * f64::from(size.0));
    let [top, bottom] = view.down.map(|edge| edge * f64::from(size.1));
    let options = ResizeOptions::new()
        .resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom))
        .crop(left, top, right - left, bottom - top);
    let mut resized = vec![0; view.width as usize * view.height as usize * 3];
    let target = TypedImage::<U8x3>::from_buffer(view.width, view.height, &mut resized);
    // The untyped call would compile the library for every kind of pixel.
    let mut target = target.map_err(|e| failed(&e))?;
    Resizer::new().resize_typed(&source, &mut target, &options).map_err(|e| failed(&e))?;
    Ok(resized)
}

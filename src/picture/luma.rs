//! A picture's brightness as other programs' perceptual hashes read it: from the samples as they
//! are stored, with no regard to orientation, colour profile or transparency.

use super::colour::Converters;
use super::raster::{Alpha, Depth, Layout, Raster};
use crate::domain::Result;

/// Full HD. Above it, decoding every pixel of a JPEG costs many times what the rest of a hash does.
const EXACT_PIXELS: u64 = 1 << 21;

/// Runs while the decoder holds the picture's memory, and before it resizes. Until then, 96 bytes
/// a column, 64 a row and 3 a pixel of that memory are free for the reader.
pub type LumaReader<'a> = &'a dyn Fn(&Luma) -> Result<()>;

pub struct Luma<'a> {
    raster: &'a Raster<'a>,
    stored: (u32, u32),
}

impl<'a> Luma<'a> {
    pub(super) fn new(raster: &'a Raster<'a>, stored: (u32, u32)) -> Self {
        Self { raster, stored }
    }

    pub(super) fn is_never_reduced((width, height): (u32, u32)) -> bool {
        u64::from(width) * u64::from(height) <= EXACT_PIXELS
    }

    /// The width and height in the file.
    pub fn stored_size(&self) -> [usize; 2] {
        [self.stored.0 as usize, self.stored.1 as usize]
    }

    /// Each value is the mean of a square of pixels with this side. It is 1, except in a large JPEG.
    pub fn reduction(&self) -> usize {
        (f64::from(self.stored.0) / f64::from(self.raster.size.0)).round() as usize
    }

    /// Hands over each row from the top, as the luma of ITU-R BT.601 on a scale of 0 to 255.
    pub fn for_each_row(&self, mut take: impl FnMut(&[f32])) -> Result<()> {
        let Raster { size: (width, height), layout, samples, .. } = *self.raster;
        let depth = if layout.depth == Depth::Word { Depth::Byte } else { layout.depth };
        let plain = Layout { depth, alpha: Alpha::None, ..layout };
        let (converters, mut colours, mut levels) = (Converters::default(), Vec::new(), Vec::new());
        for row in samples.chunks_exact(samples.len() / height as usize) {
            let mut row = &row[..width as usize * layout.pixel_bytes()];
            if layout != plain {
                keep_colours(row, layout, &mut colours);
                row = &colours;
            }
            let row = Raster { size: (width, 1), layout: plain, samples: row, profile: None };
            levels.clear();
            levels.extend(row.flatten(&converters)?.as_chunks().0.iter().map(level));
            take(&levels);
        }
        Ok(())
    }
}

/// Drops a row's opacities, and the low byte of 16-bit samples, which Pillow does not round.
fn keep_colours(row: &[u8], layout: Layout, colours: &mut Vec<u8>) {
    let colour_bytes = Layout { alpha: Alpha::None, ..layout }.pixel_bytes();
    let high_byte = |word: &[u8; 2]| (u16::from_ne_bytes(*word) >> 8) as u8;
    colours.clear();
    for colour in row.chunks_exact(layout.pixel_bytes()).map(|pixel| &pixel[..colour_bytes]) {
        match layout.depth {
            Depth::Word => colours.extend(colour.as_chunks().0.iter().map(high_byte)),
            Depth::Byte | Depth::Float => colours.extend_from_slice(colour),
        }
    }
}

/// The sum is exact, so the result is rounded only once.
fn level(&[red, green, blue]: &[u8; 3]) -> f32 {
    (299 * i32::from(red) + 587 * i32::from(green) + 114 * i32::from(blue)) as f32 / 1000.0
}

//! A picture as a person sees it: upright, opaque, 8-bit sRGB.

use std::fmt;

use image::codecs::{jpeg::JpegEncoder, png::PngEncoder};
use image::{ExtendedColorType, ImageEncoder};

use super::{Resize, resample};

/// A picture is flat if no channel spans more than this many levels, which leaves room for the
/// noise that compression or a covered lens adds to one colour.
const FLAT_SPAN: u8 = 8;

#[derive(Clone, PartialEq, Eq)]
pub struct Picture {
    width: u32,
    height: u32,
    rgb: Vec<u8>,
}

impl Picture {
    /// # Panics
    /// If a side is zero, or `rgb` does not hold three bytes for each pixel.
    pub fn from_rgb(width: u32, height: u32, rgb: Vec<u8>) -> Self {
        assert!(width > 0 && height > 0, "a picture has at least one pixel");
        assert_eq!(rgb.len(), width as usize * height as usize * 3, "three bytes a pixel");
        Self { width, height, rgb }
    }

    /// The picture whose pixel in column `x` of row `y` is `pixel(x, y)`.
    pub fn from_fn(width: u32, height: u32, mut pixel: impl FnMut(u32, u32) -> [u8; 3]) -> Self {
        let places = (0..height).flat_map(|y| (0..width).map(move |x| (x, y)));
        Self::from_rgb(width, height, places.flat_map(|(x, y)| pixel(x, y)).collect())
    }

    pub fn width(&self) -> u32 {
        self.width
    }

    pub fn height(&self) -> u32 {
        self.height
    }

    /// Rows from the top, each pixel as red, green, blue.
    pub fn rgb(&self) -> &[u8] {
        &self.rgb
    }

    pub fn pixel(&self, x: u32, y: u32) -> [u8; 3] {
        self.rgb.as_chunks().0[y as usize * self.width as usize + x as usize]
    }

    /// Whether this is one colour throughout. Such pictures all match each other.
    pub fn is_flat(&self) -> bool {
        let (mut low, mut high) = ([u8::MAX; 3], [u8::MIN; 3]);
        self.rgb.as_chunks::<3>().0.iter().all(|pixel| {
            (0..3).all(|c| {
                low[c] = low[c].min(pixel[c]);
                high[c] = high[c].max(pixel[c]);
                high[c] - low[c] <= FLAT_SPAN
            })
        })
    }

    /// What decoding a lossless file of this picture under the same rule gives.
    ///
    /// # Panics
    /// If the rule fails [`Resize::validate`].
    pub fn resized(&self, resize: &Resize) -> Self {
        let view = resize.view(self.width, self.height);
        let rgb = resample::bicubic(&self.rgb, (self.width, self.height), &view);
        Self::from_rgb(view.width, view.height, rgb.expect("the view lies inside the picture"))
    }

    /// # Panics
    /// If a side is longer than the 65,535 pixels that JPEG allows.
    pub fn to_jpeg(&self, quality: u8) -> Vec<u8> {
        let mut file = Vec::new();
        self.write(JpegEncoder::new_with_quality(&mut file, quality));
        file
    }

    pub fn to_png(&self) -> Vec<u8> {
        let mut file = Vec::new();
        self.write(PngEncoder::new(&mut file));
        file
    }

    fn write(&self, encoder: impl ImageEncoder) {
        encoder
            .write_image(&self.rgb, self.width, self.height, ExtendedColorType::Rgb8)
            .expect("the picture fits the format");
    }
}

impl fmt::Debug for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Picture({}x{})", self.width, self.height)
    }
}

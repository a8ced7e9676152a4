//! One channel of a picture, and the few operations that comparing pictures needs.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;
use serde::{Deserialize, Serialize};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::picture::Picture;

#[derive(Clone, Serialize, Deserialize)]
pub struct Grey {
    pub width: usize,
    pub height: usize,
    /// Rows from the top.
    pub levels: Vec<u8>,
}

impl Grey {
    /// JPEG's Y.
    pub fn brightness(picture: &Picture) -> Self {
        let level = |&[r, g, b]: &[u8; 3]| {
            ((77 * u16::from(r) + 150 * u16::from(g) + 29 * u16::from(b) + 128) >> 8) as u8
        };
        let levels = picture.rgb().as_chunks().0.iter().map(level).collect();
        Self { width: picture.width() as usize, height: picture.height() as usize, levels }
    }

    /// The Y of a JPEG file that this program wrote.
    pub fn from_jpeg(file: &[u8]) -> Option<Self> {
        Self::decode(file, ColorSpace::Luma).map(|[brightness]| brightness)
    }

    /// Its Y, Cb and Cr.
    pub fn channels_of_jpeg(file: &[u8]) -> Option<[Self; 3]> {
        Self::decode(file, ColorSpace::YCbCr)
    }

    fn decode<const N: usize>(file: &[u8], space: ColorSpace) -> Option<[Self; N]> {
        let options = DecoderOptions::default().jpeg_set_out_colorspace(space);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
        let (samples, (width, height)) = (decoder.decode().ok()?, decoder.dimensions()?);
        let pixels = samples.as_chunks::<N>().0;
        let channel = |c| Self { width, height, levels: pixels.iter().map(|p| p[c]).collect() };
        (pixels.len() == width * height).then(|| std::array::from_fn(channel))
    }

    pub fn to_jpeg(&self, quality: u8) -> Vec<u8> {
        let mut file = Vec::new();
        JpegEncoder::new_with_quality(&mut file, quality)
            .encode(&self.levels, self.width as u32, self.height as u32, ExtendedColorType::L8)
            .expect("the picture fits the format");
        file
    }

    pub fn size(&self) -> (usize, usize) {
        (self.width, self.height)
    }

    pub fn row(&self, y: usize) -> &[u8] {
        &self.levels[y * self.width..][..self.width]
    }

    pub fn resized(&self, (width, height): (usize, usize)) -> Self {
        if self.size() == (width, height) {
            return self.clone();
        }
        let mut levels = vec![0; width * height];
        let source =
            TypedImageRef::<U8>::from_buffer(self.width as u32, self.height as u32, &self.levels);
        let target = TypedImage::<U8>::from_buffer(width as u32, height as u32, &mut levels);
        let (source, mut target) = source.ok().zip(target.ok()).expect("each pixel has a level");
        let options =
            ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom));
        Resizer::new().resize_typed(&source, &mut target, &options).expect("nothing is cropped");
        Self { width, height, levels }
    }

    /// As `resized`, by linear interpolation, which is quicker and will do for a small reduction.
    pub fn shrunk(&self, (width, height): (usize, usize)) -> Self {
        // The first of two neighbours, and the share of the second in 256ths.
        let taps = |from: usize, to: usize| {
            (0..to).map(move |at| {
                let place = ((2 * at + 1) * from * 128 / to).saturating_sub(128);
                (place / 256, (place % 256) as u16)
            })
        };
        let columns: Vec<_> = taps(self.width, width).collect();
        let (mut mixed, mut levels) = (vec![0; self.width + 1], Vec::with_capacity(width * height));
        let mix = |a: u8, b: u8, share: u16| {
            ((u16::from(a) * (256 - share) + u16::from(b) * share + 128) >> 8) as u8
        };
        for (y, share) in taps(self.height, height) {
            let rows = [self.row(y), self.row((y + 1).min(self.height - 1))];
            combine(&mut mixed[..self.width], rows, |[a, b]| mix(a, b, share));
            levels.extend(columns.iter().map(|&(x, share)| mix(mixed[x], mixed[x + 1], share)));
        }
        Self { width, height, levels }
    }

    /// The size at `scale` times this one's.
    pub fn scaled_size(&self, scale: f32) -> (usize, usize) {
        let scaled = |side: usize| ((side as f32 * scale).round() as usize).max(1);
        (scaled(self.width), scaled(self.height))
    }

    pub fn transposed(&self) -> Self {
        let mut levels = Vec::with_capacity(self.levels.len());
        (0..self.width).for_each(|x| levels.extend(self.levels[x..].iter().step_by(self.width)));
        Self { width: self.height, height: self.width, levels }
    }

    /// With `margin` more pixels on each side, which repeat the outermost.
    pub fn padded(&self, margin: usize) -> Self {
        let (width, height) = (self.width + 2 * margin, self.height + 2 * margin);
        let mut levels = Vec::with_capacity(width * height);
        for y in 0..height {
            let row = self.row(y.saturating_sub(margin).min(self.height - 1));
            levels.resize(levels.len() + margin, row[0]);
            levels.extend_from_slice(row);
            levels.resize(levels.len() + margin, row[self.width - 1]);
        }
        Self { width, height, levels }
    }

    /// Blurred by a binomial filter, with a deviation of one pixel.
    pub fn smoothed(&self) -> Self {
        let padded = self.padded(2);
        let (mut sums, mut levels) = (vec![0; padded.width], vec![0; self.levels.len()]);
        for (y, row) in levels.chunks_exact_mut(self.width).enumerate() {
            let rows = std::array::from_fn(|tap| padded.row(y + tap));
            combine(&mut sums, rows, binomial);
            let columns = std::array::from_fn(|tap| &sums[tap..]);
            combine(row, columns, |taps| ((binomial(taps) + 128) >> 8) as u8);
        }
        Self { levels, ..*self }
    }

    /// The level at a place where pixel (0, 0) covers 0 to 1, or `None` outside.
    #[inline]
    pub fn sample(&self, x: f32, y: f32) -> Option<f32> {
        let (x, y) = (x - 0.5, y - 0.5);
        let (right, bottom) = ((self.width - 1) as f32, (self.height - 1) as f32);
        if !(x >= 0.0 && y >= 0.0 && x < right && y < bottom) {
            return None;
        }
        let (column, row) = (x as u32, y as u32);
        let (across, down) = (x - column as f32, y - row as f32);
        let along = |at: usize| {
            let (left, right) = (f32::from(self.levels[at]), f32::from(self.levels[at + 1]));
            left + across * (right - left)
        };
        let at = row as usize * self.width + column as usize;
        let (upper, lower) = (along(at), along(at + self.width));
        Some(upper + down * (lower - upper))
    }
}

#[inline]
fn binomial<T: Into<u16>>([a, b, c, d, e]: [T; 5]) -> u16 {
    a.into() + 4 * (b.into() + d.into()) + 6 * c.into() + e.into()
}

/// Sets each of `out` from the values at its place in `inputs`, in a loop that compiles to vectors.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "with iterators, bounds are checked at every step")]
pub fn combine<T: Copy, U, const N: usize>(
    out: &mut [U],
    mut inputs: [&[T]; N],
    rule: impl Fn([T; N]) -> U,
) {
    let length = out.len();
    for input in &mut inputs {
        *input = &input[..length];
    }
    for at in 0..length {
        let mut values = [inputs[0][at]; N];
        for input in 1..N {
            values[input] = inputs[input][at];
        }
        out[at] = rule(values);
    }
}

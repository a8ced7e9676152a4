//! Turns a video codec's planes into RGB.
//!
//! libheif can do this too, but its versions disagree (older ones leave grey pictures in the limited
//! range), and it holds several more copies of the picture while it does.

use crate::domain::Result;
use crate::picture::format::unsupported;

/// One channel, perhaps at a lower resolution than its picture.
#[derive(Clone, Copy)]
pub struct Plane<'a> {
    pub size: (u32, u32),
    pub bits: u32,
    /// Padded rows, of two bytes a sample if it has more than 8 bits.
    pub samples: &'a [u8],
}

/// How samples stand for colours, in the code points of ITU-T H.273.
#[derive(Clone, Copy)]
pub struct Coding {
    pub primaries: u8,
    pub transfer: u8,
    pub matrix: u8,
    pub full_range: bool,
}

impl Coding {
    /// What a file that says nothing means.
    pub const UNSPECIFIED: Self = Self { primaries: 2, transfer: 2, matrix: 2, full_range: true };
    /// The matrix whose planes are green, blue and red themselves.
    pub const IDENTITY: u8 = 0;

    /// The share of each plane in red, in green and in blue.
    fn weights(self) -> Result<[[f32; 3]; 3]> {
        let (red, blue) = match self.matrix {
            Self::IDENTITY => return Ok([[0.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]),
            8 => return Ok([[1.0, -1.0, 1.0], [1.0, 1.0, 0.0], [1.0, -1.0, -1.0]]),
            1 => (0.2126, 0.0722),
            2 | 4..=6 => (0.299, 0.114),
            7 => (0.212, 0.087),
            9 | 10 => (0.2627, 0.0593),
            other => return Err(unsupported(format_args!("colour matrix {other}"))),
        };
        let (to_red, to_blue, green) = (2.0 * (1.0 - red), 2.0 * (1.0 - blue), 1.0 - red - blue);
        let from_green = [1.0, -to_blue * blue / green, -to_red * red / green];
        Ok([[1.0, 0.0, to_red], from_green, [1.0, to_blue, 0.0]])
    }
}

impl Plane<'_> {
    /// Fills `out` with row `y` of a picture of this height, as `(sample - zero) * gain`.
    fn read_row(&self, y: usize, height: usize, (zero, gain): (f32, f32), out: &mut [f32]) {
        let (columns, rows) = (self.size.0 as usize, self.size.1 as usize);
        let row = &self.samples[y * rows / height * (self.samples.len() / rows)..];
        let step = ((columns as u64) << 32).div_ceil(out.len() as u64);
        for (x, out) in out.iter_mut().enumerate() {
            let x = (((x as u64 * step) >> 32) as usize).min(columns - 1);
            let sample = match self.bits {
                ..=8 => row[x].into(),
                _ => u16::from_ne_bytes([row[2 * x], row[2 * x + 1]]),
            };
            *out = (f32::from(sample) - zero) * gain;
        }
    }

    /// The zero and the gain that put samples on a scale of 255.
    fn scale(&self, is_chroma: bool, full_range: bool) -> (f32, f32) {
        let unit = 2f32.powi(self.bits as i32 - 8);
        let (zero, span) = match (is_chroma, full_range) {
            (false, true) => (0.0, 256.0 * unit - 1.0),
            (true, true) => (128.0 * unit, 256.0 * unit - 1.0),
            (false, false) => (16.0 * unit, 219.0 * unit),
            (true, false) => (128.0 * unit, 224.0 * unit),
        };
        (zero, 255.0 / span)
    }
}

/// Bytes of RGB at the size of the first of one or three planes, and of opacity if there is any.
pub fn interleave(planes: &[Plane], opacity: Option<Plane>, coding: Coding) -> Result<Vec<u8>> {
    let weights = if planes.len() == 1 { [[1.0, 0.0, 0.0]; 3] } else { coding.weights()? };
    let (width, height) = (planes[0].size.0 as usize, planes[0].size.1 as usize);
    let channels = 3 + usize::from(opacity.is_some());
    let mut pixels = vec![0; width * height * channels];
    let mut rows = [(); 4].map(|()| vec![0.0; width]);
    for (y, out) in pixels.chunks_exact_mut(width * channels).enumerate() {
        for (i, (plane, row)) in planes.iter().zip(&mut rows).enumerate() {
            let is_chroma = i > 0 && coding.matrix != Coding::IDENTITY;
            plane.read_row(y, height, plane.scale(is_chroma, coding.full_range), row);
        }
        if let Some(plane) = opacity {
            plane.read_row(y, height, plane.scale(false, true), &mut rows[3]);
        }
        for (x, pixel) in out.chunks_exact_mut(channels).enumerate() {
            let [a, b, c, opacity] = rows.each_ref().map(|row| row[x]);
            let [red, green, blue] = weights.map(|w| w[0] * a + w[1] * b + w[2] * c);
            for (sample, level) in pixel.iter_mut().zip([red, green, blue, opacity]) {
                *sample = (level + 0.5) as u8;
            }
        }
    }
    Ok(pixels)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn colour(samples: &[u16], bits: u32, matrix: u8, full_range: bool) -> Vec<u8> {
        let bytes: Vec<_> = samples.iter().map(|sample| sample.to_le_bytes()).collect();
        let planes: Vec<_> =
            bytes.iter().map(|samples| Plane { size: (1, 1), bits, samples }).collect();
        interleave(&planes, None, Coding { matrix, full_range, ..Coding::UNSPECIFIED }).unwrap()
    }

    #[test]
    fn ranges_depths_and_matrices_give_their_colours() {
        assert_eq!(colour(&[16], 8, 2, false), [0; 3]);
        assert_eq!(colour(&[235], 8, 2, false), [255; 3]);
        assert_eq!(colour(&[1023], 10, 2, true), [255; 3]);
        assert_eq!(colour(&[2, 3, 1], 8, Coding::IDENTITY, true), [1, 2, 3]);
        // The red of the BT.709 and BT.601 colour bars.
        assert_eq!(colour(&[250, 409, 960], 10, 1, false), [255, 0, 0]);
        assert_eq!(colour(&[326, 361, 960], 10, 6, false), [255, 0, 0]);
    }
}

//! Samples as a codec leaves them, and their flattening to opaque 8-bit sRGB.

use std::borrow::Cow;

use super::colour::{Converters, Model, Profile};
use crate::domain::Result;

/// The grey that transparency is composited on. Black and white both show against it.
const GROUND: u32 = 128;

/// How a sample is stored, in the machine's byte order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Byte,
    Word,
    /// From 0 to 1.
    Float,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alpha {
    None,
    Straight,
    Premultiplied,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub model: Model,
    pub depth: Depth,
    /// The last sample of each pixel, if there is one.
    pub alpha: Alpha,
}

impl Layout {
    pub const fn opaque(model: Model) -> Self {
        Self { model, depth: Depth::Byte, alpha: Alpha::None }
    }

    pub fn channels(self) -> usize {
        self.model.channels() + usize::from(self.alpha != Alpha::None)
    }

    pub fn pixel_bytes(self) -> usize {
        match self.depth {
            Depth::Byte => self.channels(),
            Depth::Word => self.channels() * 2,
            Depth::Float => self.channels() * 4,
        }
    }
}

pub struct Raster<'a> {
    pub size: (u32, u32),
    pub layout: Layout,
    /// Rows of equal length, which may end in padding.
    pub samples: &'a [u8],
    pub profile: Option<Profile>,
}

impl Raster<'_> {
    /// The memory that [`flatten`](Self::flatten) needs, at most.
    pub fn working_bytes((width, height): (u32, u32)) -> u64 {
        u64::from(width) * (3 * u64::from(height) + 32)
    }

    pub fn flatten(&self, converters: &Converters) -> Result<Cow<'_, [u8]>> {
        let (width, height) = (self.size.0 as usize, self.size.1 as usize);
        let Layout { model, depth, alpha } = self.layout;
        let converter = converters.get(model, self.profile.as_ref());
        let (stride, row_bytes) = (self.samples.len() / height, width * self.layout.pixel_bytes());
        if self.layout == Layout::opaque(Model::Rgb) && converter.is_plain() && stride == row_bytes
        {
            return Ok(self.samples.into());
        }
        let mut rgb = vec![0; width * height * 3];
        let (mut bytes, mut colours, mut opacities) = (Vec::new(), Vec::new(), vec![0; width]);
        for (row, rgb) in self.samples.chunks(stride).zip(rgb.chunks_exact_mut(width * 3)) {
            let row = narrow(&row[..row_bytes], depth, &mut bytes);
            if alpha == Alpha::None {
                converter.convert(row, rgb)?;
                continue;
            }
            colours.resize(width * model.channels(), 0);
            match model.channels() {
                1 => split::<1>(row, alpha, &mut colours, &mut opacities),
                3 => split::<3>(row, alpha, &mut colours, &mut opacities),
                _ => split::<4>(row, alpha, &mut colours, &mut opacities),
            }
            converter.convert(&colours, rgb)?;
            composite(rgb, &opacities);
        }
        Ok(rgb.into())
    }
}

/// Scales a row's samples to bytes.
fn narrow<'a>(row: &'a [u8], depth: Depth, bytes: &'a mut Vec<u8>) -> &'a [u8] {
    let word = |word: &[u8; 2]| ((u32::from(u16::from_ne_bytes(*word)) + 128) / 257) as u8;
    let float = |float: &[u8; 4]| (f32::from_ne_bytes(*float) * 255.0 + 0.5) as u8;
    bytes.clear();
    match depth {
        Depth::Byte => return row,
        Depth::Word => bytes.extend(row.as_chunks().0.iter().map(word)),
        Depth::Float => bytes.extend(row.as_chunks().0.iter().map(float)),
    }
    bytes
}

/// Parts a row into straight colours of `N` channels and their opacities.
fn split<const N: usize>(row: &[u8], alpha: Alpha, colours: &mut [u8], opacities: &mut [u8]) {
    let outputs = colours.as_chunks_mut::<N>().0.iter_mut().zip(opacities);
    for (pixel, (colour, opacity)) in row.chunks_exact(N + 1).zip(outputs) {
        colour.copy_from_slice(&pixel[..N]);
        *opacity = pixel[N];
        if alpha == Alpha::Premultiplied {
            let opacity = u32::from(pixel[N]).max(1);
            *colour = colour.map(|v| ((u32::from(v) * 255 + opacity / 2) / opacity).min(255) as u8);
        }
    }
}

fn composite(rgb: &mut [u8], opacities: &[u8]) {
    for (pixel, &opacity) in rgb.as_chunks_mut::<3>().0.iter_mut().zip(opacities) {
        if opacity < u8::MAX {
            let opacity = u32::from(opacity);
            let ground = GROUND * (255 - opacity) + 127;
            *pixel = pixel.map(|v| ((u32::from(v) * opacity + ground) / 255) as u8);
        }
    }
}

//! JPEG, decoded at the smallest scale that still oversamples the size that is wanted.

mod eighth;
mod huffman;
mod segments;

use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use self::segments::Jpeg;
use crate::domain::{Error, Result};
use crate::picture::colour::{Model, Profile};
use crate::picture::format::{Format, unsupported};
use crate::picture::job::Job;
use crate::picture::raster::{Layout, Raster};
use crate::picture::resample::View;
use crate::picture::{Luma, Picture, orientation};

/// Scaled decoding averages boxes of pixels, which is a poorer filter than bicubic. Leaving this
/// much of the reduction to the bicubic filter hides the difference.
const OVERSAMPLING: f64 = 1.5;

pub fn decode(file: &[u8], job: &Job) -> Result<Picture> {
    let mut jpeg = Jpeg::parse(file)?;
    job.check(jpeg.size)?;
    jpeg.check_complete()?;
    let orientation = orientation::from_exif(jpeg.exif());
    let view = job.view(jpeg.size, orientation);
    let is_exact = job.luma_reader.is_some() && Luma::is_never_reduced(jpeg.size);
    let divisor = if jpeg.is_lossless() || is_exact { 1 } else { divisor(jpeg.size, &view) };
    let size = (jpeg.size.0.div_ceil(divisor), jpeg.size.1.div_ceil(divisor));
    let _memory = job.admit(size, working_bytes(&jpeg, size) + 2 * file.len() as u64)?;

    let model = match jpeg.components.len() {
        1 => Model::Grey,
        3 => Model::Rgb,
        4 => Model::Cmyk,
        count => return Err(unsupported(format_args!("JPEG with {count} components"))),
    };
    let mut quickly = None;
    if divisor == 8 {
        jpeg.drop_detail();
        quickly = eighth::decode(&jpeg);
    }
    let samples = quickly.map_or_else(|| decode_scaled(&jpeg, model, divisor), Ok)?;

    // The last reduced column and row reach past the picture unless the divisor divides its sides.
    let fit = |span: [f64; 2], side: u32, reduced: u32| {
        span.map(|edge| edge * f64::from(side) / f64::from(reduced * divisor))
    };
    let across = fit(view.across, jpeg.size.0, size.0);
    let down = fit(view.down, jpeg.size.1, size.1);
    let profile = jpeg.icc().map(Profile::Icc);
    let raster = Raster { size, layout: Layout::opaque(model), samples: &samples, profile };
    job.finish_view(&raster, jpeg.size, &View { across, down, ..view }, orientation)
}

/// The size in the header of a JPEG stream.
pub fn declared_size(stream: &[u8]) -> Option<(u32, u32)> {
    Jpeg::parse(stream).ok().map(|jpeg| jpeg.size)
}

/// The mean step of the first quantiser, which is that of brightness.
pub fn mean_step(file: &[u8]) -> Option<u8> {
    let jpeg = Jpeg::parse(file).ok()?;
    let (kind, steps) = jpeg.all(segments::QUANTISERS).next()?.body.split_first()?;
    // Steps take two bytes only where some are too large for one.
    let sum: u32 = steps.get(..64)?.iter().map(|&step| u32::from(step)).sum();
    Some(if kind >> 4 == 0 { (sum / 64) as u8 } else { u8::MAX })
}

fn divisor((width, height): (u32, u32), view: &View) -> u32 {
    let ratio =
        |[start, end]: [f64; 2], side, wanted| (end - start) * f64::from(side) / f64::from(wanted);
    let ratio = ratio(view.across, width, view.width).min(ratio(view.down, height, view.height));
    [8, 4, 2].into_iter().find(|&divisor| f64::from(divisor) * OVERSAMPLING <= ratio).unwrap_or(1)
}

fn working_bytes(jpeg: &Jpeg, reduced: (u32, u32)) -> u64 {
    let area = |(width, height): (u32, u32)| u64::from(width + 32) * u64::from(height + 32);
    let components = jpeg.components.len() as u64;
    // Two bytes a sample in planes, one in the result, and a few rows of blocks at full size.
    let samples = components * (3 * area(reduced) + 256 * u64::from(jpeg.size.0));
    if jpeg.is_sequential() {
        return samples;
    }
    // Every coefficient is kept until the last scan.
    let (across, down) = jpeg.blocks_per_unit();
    let blocks: usize = jpeg.components.iter().map(|c| c.across * c.down).sum();
    samples + 2 * area(jpeg.size) * blocks as u64 / (across * down) as u64
}

fn decode_scaled(jpeg: &Jpeg, model: Model, divisor: u32) -> Result<Vec<u8>> {
    let options = DecoderOptions::default()
        .set_strict_mode(true)
        .set_max_width(u16::MAX.into())
        .set_max_height(u16::MAX.into())
        .jpeg_set_out_colorspace(match model {
            Model::Grey => ColorSpace::Luma,
            Model::Rgb => ColorSpace::RGB,
            Model::Cmyk => ColorSpace::CMYK,
        })
        .jpeg_set_scale(match divisor {
            8 => Some(JpegScale::Eighth),
            4 => Some(JpegScale::Quarter),
            2 => Some(JpegScale::Half),
            _ => None,
        });
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(jpeg.essentials()), options);
    let mut samples = decoder.decode().map_err(|error| refusal(error, jpeg))?;
    if model == Model::Cmyk {
        // Adobe stores inks inverted, and every other writer and viewer has followed.
        samples.iter_mut().for_each(|ink| *ink = !*ink);
    }
    Ok(samples)
}

fn refusal(error: DecodeErrors, jpeg: &Jpeg) -> Error {
    match error {
        DecodeErrors::Unsupported(scheme) => {
            unsupported(format_args!("this JPEG file ({scheme:?})"))
        }
        _ if !jpeg.has_end || error.is_recoverable_eof() => Format::Jpeg.truncated(),
        _ => Format::Jpeg.corrupt(error.to_string().replace('"', "")),
    }
}

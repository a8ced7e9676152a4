//! PNG, WebP, GIF, BMP and PNM, through the `image` crate.

use std::io::Cursor;

use image::codecs::{bmp::BmpDecoder, gif::GifDecoder, png::PngDecoder};
use image::codecs::{pnm::PnmDecoder, webp::WebPDecoder};
use image::{ColorType, ImageDecoder, ImageError, ImageResult, Rgba};

use crate::domain::{Error, Result};
use crate::picture::colour::{Model, Profile};
use crate::picture::format::{Format, unsupported};
use crate::picture::job::Job;
use crate::picture::raster::{Alpha, Depth, Layout, Raster};
use crate::picture::{Picture, orientation};

/// The most that Deflate expands its input.
const INFLATION: u64 = 1032;
const MAX_PNG_METADATA_BYTES: u64 = 64 << 20;

pub fn decode(file: &[u8], job: &Job) -> Result<Picture> {
    let format = job.format;
    // The lossy WebP decoder makes up the data that is missing.
    if format == Format::WebP && is_cut_short(file, format) {
        return Err(format.truncated());
    }
    let refuse = |error| refusal(error, file, format);

    let metadata =
        if format == Format::Png { png_header_bytes(file, job)? } else { file.len() as u64 };
    let (size, layout) = {
        let _memory = job.reserve(2 * metadata)?;
        let header = open(file, format, metadata).map_err(refuse)?;
        (header.dimensions(), layout(header.color_type()))
    };

    let pixels = job.check(size)?;
    let bytes = pixels * layout.pixel_bytes() as u64;
    let scratch = match format {
        // An animation's frame and canvas, and the planes of a lossy frame.
        Format::WebP => pixels * 11,
        // A frame that is smaller than the screen, and its palette indices.
        Format::Gif => pixels * 5,
        _ => u64::from(size.0) * 256,
    };
    let _memory = job.admit(size, bytes + scratch + 2 * metadata)?;

    let mut decoder = open(file, format, metadata).map_err(refuse)?;
    decoder.set_limits(allowance(scratch)).map_err(refuse)?;
    let profile = decoder.icc_profile().ok().flatten().map(Profile::Icc);
    let orientation = orientation::from_exif(decoder.exif_metadata().ok().flatten().as_deref());
    let mut samples = vec![0; bytes as usize];
    decoder.read_image_boxed(&mut samples).map_err(refuse)?;
    job.finish(&Raster { size, layout, samples: &samples, profile }, orientation)
}

/// What opening a PNG may take: a row, and its metadata once that is decompressed.
fn png_header_bytes(file: &[u8], job: &Job) -> Result<u64> {
    let [_, _, _, _, width, height, ..] = *file.as_chunks().0 else {
        return Err(Format::Png.truncated());
    };
    let size = (u32::from_be_bytes(width), u32::from_be_bytes(height));
    job.check(size)?;
    let allowed = MAX_PNG_METADATA_BYTES.min(job.limits.memory_bytes / 8);
    Ok(allowed.min(file.len() as u64 * INFLATION) + 8 * u64::from(size.0))
}

fn open(file: &[u8], format: Format, metadata: u64) -> ImageResult<Box<dyn ImageDecoder + '_>> {
    let file = Cursor::new(file);
    Ok(match format {
        Format::Png => Box::new(PngDecoder::with_limits(file, allowance(metadata))?),
        Format::Gif => Box::new(GifDecoder::new(file)?),
        Format::Bmp => Box::new(BmpDecoder::new(file)?),
        Format::WebP => {
            let mut decoder = WebPDecoder::new(file)?;
            // Browsers ignore the background that an animation suggests.
            if decoder.has_animation() {
                decoder.set_background_color(Rgba([0; 4]))?;
            }
            Box::new(decoder)
        }
        _ => Box::new(PnmDecoder::new(file)?),
    })
}

fn allowance(bytes: u64) -> image::Limits {
    let mut limits = image::Limits::no_limits();
    limits.max_alloc = Some(bytes);
    limits
}

fn layout(colour: ColorType) -> Layout {
    Layout {
        model: if colour.has_color() { Model::Rgb } else { Model::Grey },
        depth: match colour.bytes_per_pixel() / colour.channel_count() {
            1 => Depth::Byte,
            2 => Depth::Word,
            _ => Depth::Float,
        },
        alpha: if colour.has_alpha() { Alpha::Straight } else { Alpha::None },
    }
}

/// Whether the file lacks the ending that its format prescribes, where it prescribes one.
fn is_cut_short(file: &[u8], format: Format) -> bool {
    match (format, file) {
        (Format::Png, _) => memchr::memmem::rfind(file, b"IEND\xAE\x42\x60\x82").is_none(),
        (Format::Gif, _) => !file.ends_with(b"\0;"),
        (Format::WebP, &[_, _, _, _, a, b, c, d, ref rest @ ..]) => {
            // Some writers count a byte of padding that they leave out.
            rest.len().next_multiple_of(2) < u32::from_le_bytes([a, b, c, d]) as usize
        }
        _ => false,
    }
}

fn refusal(error: ImageError, file: &[u8], format: Format) -> Error {
    match error {
        ImageError::Unsupported(error) => unsupported(format_args!("this {format} file ({error})")),
        ImageError::Limits(_) => format.corrupt("a part of it is larger than its picture warrants"),
        // Reading from memory fails only at the end.
        ImageError::IoError(_) => format.truncated(),
        _ if is_cut_short(file, format) => format.truncated(),
        error => format.corrupt(std::error::Error::source(&error).unwrap_or(&error)),
    }
}

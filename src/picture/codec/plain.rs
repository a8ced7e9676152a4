//! PNG, WebP, GIF, BMP and PNM, through the `image` crate.

use std::io::Cursor;

use image::codecs::{bmp::BmpDecoder, gif::GifDecoder, png::PngDecoder};
use image::codecs::{pnm::PnmDecoder, webp::WebPDecoder};
use image::{AnimationDecoder, ColorType, Frames, ImageDecoder, ImageError, ImageResult, Rgba};

use super::MAX_FRAMES;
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

    let metadata = metadata_bytes(file, job)?;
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

pub fn later_frames(file: &[u8], job: &Job, take: &mut dyn FnMut(Picture) -> bool) -> Result<bool> {
    let format = job.format;
    let refuse = |error| refusal(error, file, format);
    let metadata = metadata_bytes(file, job)?;
    let (size, profile, orientation) = {
        let _memory = job.reserve(2 * metadata)?;
        if animation(file, format, metadata, 0).map_err(refuse)?.is_none() {
            return Ok(true);
        }
        let mut header = open(file, format, metadata).map_err(refuse)?;
        let exif = header.exif_metadata().ok().flatten();
        let profile = header.icc_profile().ok().flatten();
        (header.dimensions(), profile, orientation::from_exif(exif.as_deref()))
    };

    let pixels = job.check(size)?;
    // The canvas, what it held before, the frame as it is stored, and the finished frame.
    let scratch = pixels * 24;
    let _memory = job.admit(size, scratch + 2 * metadata)?;
    let frames = animation(file, format, metadata, scratch).map_err(refuse)?;
    let most = MAX_FRAMES.min((job.limits.max_pixels / pixels) as usize);
    for (index, frame) in frames.into_iter().flatten().enumerate() {
        let frame = frame.map_err(refuse)?.into_buffer();
        let (layout, profile) = (layout(ColorType::Rgba8), profile.clone().map(Profile::Icc));
        let raster = Raster { size, layout, samples: &frame, profile };
        if index >= most || (index > 0 && !take(job.finish(&raster, orientation)?)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `None` if the file cannot hold more than one frame.
fn animation(
    file: &[u8],
    format: Format,
    metadata: u64,
    scratch: u64,
) -> ImageResult<Option<Frames<'_>>> {
    let file = Cursor::new(file);
    Ok(match format {
        Format::Gif => {
            let mut decoder = GifDecoder::new(file)?;
            if scratch > 0 {
                decoder.set_limits(allowance(scratch))?;
            }
            Some(decoder.into_frames())
        }
        Format::Png => {
            let decoder = PngDecoder::with_limits(file, allowance(metadata + scratch))?;
            if decoder.is_apng()? { Some(decoder.apng()?.into_frames()) } else { None }
        }
        Format::WebP => {
            Some(open_webp(file)?).filter(WebPDecoder::has_animation).map(|webp| webp.into_frames())
        }
        _ => None,
    })
}

pub fn is_lossy_webp(file: &[u8]) -> bool {
    let mut chunks = file.get(12..).unwrap_or_default();
    while let [a, b, c, d, w, x, y, z, ref rest @ ..] = *chunks {
        let length = u32::from_le_bytes([w, x, y, z]) as usize;
        let skipped = match &[a, b, c, d] {
            b"VP8 " => return true,
            b"VP8L" => return false,
            // A frame of an animation holds chunks of its own, after its place and duration.
            b"ANMF" => 16,
            _ => length.next_multiple_of(2),
        };
        chunks = rest.get(skipped..).unwrap_or_default();
    }
    false
}

fn metadata_bytes(file: &[u8], job: &Job) -> Result<u64> {
    if job.format == Format::Png { png_header_bytes(file, job) } else { Ok(file.len() as u64) }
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
        Format::WebP => Box::new(open_webp(file)?),
        _ => Box::new(PnmDecoder::new(file)?),
    })
}

fn open_webp(file: Cursor<&[u8]>) -> ImageResult<WebPDecoder<Cursor<&[u8]>>> {
    let mut decoder = WebPDecoder::new(file)?;
    // Browsers ignore the background that an animation suggests.
    if decoder.has_animation() {
        decoder.set_background_color(Rgba([0; 4]))?;
    }
    Ok(decoder)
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

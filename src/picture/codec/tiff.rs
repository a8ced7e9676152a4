//! The pages of a TIFF file, through the `tiff` crate.

use std::io::Cursor;

use image::metadata::Orientation;
use tiff::decoder::{BufferLayoutPreference, ChunkType};
use tiff::tags::{SampleFormat, Tag};
use tiff::{ColorType, TiffError, TiffResult};

use super::{MAX_FRAMES, jpeg};
use crate::domain::{Error, Result};
use crate::picture::Picture;
use crate::picture::colour::{Model, Profile, ycbcr_to_rgb};
use crate::picture::format::{Format, unsupported};
use crate::picture::job::Job;
use crate::picture::raster::{Alpha, Depth, Layout, Raster};

const DNG_VERSION: u16 = 50_706;
const PHOTOMETRIC: u16 = 262;
const PHOTOMETRIC_GREY: u16 = 1;
const PHOTOMETRIC_PALETTE: u16 = 3;
const COMPRESSION_JPEG: u32 = 7;
const ASSOCIATED_ALPHA: u32 = 1;
/// The bit of a page's kind that marks a smaller version of another page.
const REDUCED: u32 = 1;

type Tiff<'a> = tiff::decoder::Decoder<Cursor<&'a [u8]>>;

pub fn decode(file: &[u8], job: &Job) -> Result<Picture> {
    let mut tiff = Tiff::new(Cursor::new(file)).map_err(refusal)?;
    // A raw file is a TIFF whose first page is a thumbnail, with the sensor's data in a sub-page.
    let is_preview = number(&mut tiff, Tag::NewSubfileType) == Some(REDUCED);
    if has(&mut tiff, Tag::Unknown(DNG_VERSION)) || (is_preview && has(&mut tiff, Tag::SubIfd)) {
        return Err(unsupported("camera raw"));
    }
    decode_page(tiff, file, job)
}

pub fn later_pages(file: &[u8], job: &Job, take: &mut dyn FnMut(Picture) -> bool) -> Result<bool> {
    let open = || Tiff::new(Cursor::new(file)).map_err(refusal);
    let (mut pages, mut pixels) = (open()?, 0);
    for index in 1..MAX_FRAMES {
        if !pages.more_images() {
            return Ok(true);
        }
        pages.next_image().map_err(refusal)?;
        if number(&mut pages, Tag::NewSubfileType).is_some_and(|kind| kind & REDUCED != 0) {
            continue;
        }
        pixels += job.check(pages.dimensions().map_err(refusal)?)?;
        // Only the first page's palette can be read.
        if pixels > job.limits.max_pixels || has_palette(&mut pages) {
            break;
        }
        let mut page = open()?;
        page.seek_to_image(index).map_err(refusal)?;
        if !take(decode_page(page, file, job)?) {
            break;
        }
    }
    Ok(false)
}

pub fn is_lossy(file: &[u8]) -> bool {
    let compression = |mut tiff| number(&mut tiff, Tag::Compression);
    Tiff::new(Cursor::new(file)).ok().and_then(compression) == Some(COMPRESSION_JPEG)
}

fn has_palette(tiff: &mut Tiff) -> bool {
    number(tiff, Tag::PhotometricInterpretation) == Some(PHOTOMETRIC_PALETTE.into())
}

fn decode_page(mut tiff: Tiff, file: &[u8], job: &Job) -> Result<Picture> {
    let size = tiff.dimensions().map_err(refusal)?;
    let pixels = job.check(size)?;
    let chunk_bytes = check_chunks(&mut tiff, file, job)?;

    if !has_palette(&mut tiff) {
        let page = Page::read(tiff)?;
        let copies = if page.is_packed() { 1 } else { 2 };
        let bytes = pixels * page.layout.pixel_bytes() as u64 * copies;
        let _memory = job.admit(size, bytes.max(page.stored.complete_len as u64) + chunk_bytes)?;
        return page.decode(size, None, job);
    }

    let _memory = job.admit(size, pixels * 4 + file.len() as u64 + chunk_bytes)?;
    let palette = tiff.get_tag_u16_vec(Tag::ColorMap).map_err(refusal)?;
    let grey = palette_as_grey(file).ok_or_else(|| unsupported("BigTIFF with a palette"))?;
    Page::read(Tiff::new(Cursor::new(&grey)).map_err(refusal)?)?.decode(size, Some(&palette), job)
}

struct Page<'a> {
    tiff: Tiff<'a>,
    stored: BufferLayoutPreference,
    bits: u8,
    is_ycbcr: bool,
    /// Once planes are interleaved and small samples widened.
    layout: Layout,
}

impl<'a> Page<'a> {
    fn read(mut tiff: Tiff<'a>) -> Result<Self> {
        let colour = tiff.colortype().map_err(refusal)?;
        let stored = tiff.image_buffer_layout().map_err(refusal)?;
        let unknown = || unsupported(format_args!("TIFF of {:?} {colour:?}", stored.sample_format));
        let alpha = match number(&mut tiff, Tag::ExtraSamples) {
            Some(ASSOCIATED_ALPHA) => Alpha::Premultiplied,
            _ => Alpha::Straight,
        };
        let (model, alpha) = match colour {
            ColorType::Gray(_) => (Model::Grey, Alpha::None),
            ColorType::Multiband { num_samples: 2, .. } => (Model::Grey, alpha),
            ColorType::RGB(_) | ColorType::YCbCr(8) => (Model::Rgb, Alpha::None),
            ColorType::RGBA(_) => (Model::Rgb, alpha),
            ColorType::CMYK(_) => (Model::Cmyk, Alpha::None),
            ColorType::CMYKA(_) => (Model::Cmyk, alpha),
            _ => return Err(unknown()),
        };
        let depth = match (stored.sample_format, colour) {
            (SampleFormat::Uint, ColorType::Gray(1 | 2 | 4)) => Depth::Byte,
            (SampleFormat::Uint, _) if colour.bit_depth() == 8 => Depth::Byte,
            (SampleFormat::Uint, _) if colour.bit_depth() == 16 => Depth::Word,
            (SampleFormat::IEEEFP, _) if colour.bit_depth() == 32 => Depth::Float,
            _ => return Err(unknown()),
        };
        let (bits, is_ycbcr) = (colour.bit_depth(), colour == ColorType::YCbCr(8));
        Ok(Self { tiff, stored, bits, is_ycbcr, layout: Layout { model, depth, alpha } })
    }

    /// Whether the samples are stored as `layout` has them.
    fn is_packed(&self) -> bool {
        self.stored.planes == 1 && self.bits >= 8
    }

    fn decode(mut self, size: (u32, u32), palette: Option<&[u16]>, job: &Job) -> Result<Picture> {
        let mut samples = vec![0; self.stored.complete_len];
        self.tiff.read_image_bytes(&mut samples).map_err(refusal)?;
        if self.bits < 8 {
            samples = widen(&samples, size, self.bits);
        } else if self.stored.planes > 1 {
            samples = interleave(&samples, size, self.layout);
        }
        if self.is_ycbcr {
            ycbcr_to_rgb(samples.as_chunks_mut().0);
        }
        if let Some(palette) = palette {
            if self.layout != Layout::opaque(Model::Grey) || palette.len() != 3 << self.bits {
                return Err(unsupported("TIFF with this kind of palette"));
            }
            samples = look_up(&samples, palette, self.bits);
            self.layout.model = Model::Rgb;
        }
        let profile = self.tiff.get_tag_u8_vec(Tag::IccProfile).ok().map(Profile::Icc);
        let orientation = number(&mut self.tiff, Tag::Orientation)
            .and_then(|exif| Orientation::from_exif(exif.try_into().ok()?))
            .unwrap_or(Orientation::NoTransforms);
        job.finish(&Raster { size, layout: self.layout, samples: &samples, profile }, orientation)
    }
}

/// Checks that every strip or tile is all there, and returns the memory that decoding one takes.
fn check_chunks(tiff: &mut Tiff, file: &[u8], job: &Job) -> Result<u64> {
    let (width, height) = tiff.chunk_dimensions();
    let (offsets, lengths, height) = match tiff.get_chunk_type() {
        ChunkType::Tile => (Tag::TileOffsets, Tag::TileByteCounts, height),
        ChunkType::Strip => {
            let rows = height.min(tiff.dimensions().map_err(refusal)?.1);
            (Tag::StripOffsets, Tag::StripByteCounts, rows)
        }
    };
    job.check((width, height))?;
    let is_jpeg = number(tiff, Tag::Compression) == Some(COMPRESSION_JPEG);
    let [offsets, lengths] =
        [offsets, lengths].map(|tag| tiff.get_tag_u64_vec(tag).map_err(refusal));
    let mut scratch = 0;
    for (offset, length) in offsets?.into_iter().zip(lengths?) {
        let chunk = file.get(offset as usize..).and_then(|rest| rest.get(..length as usize));
        let chunk = chunk.ok_or_else(|| Format::Tiff.truncated())?;
        if is_jpeg {
            // The library trusts the size that each of these declares, and buffers all of it.
            let pixels = job.check(jpeg::declared_size(chunk).unwrap_or_default())?;
            if pixels > (u64::from(width) + 16) * (u64::from(height) + 16) {
                return Err(Format::Tiff.corrupt("a strip or tile is larger than declared"));
            }
            scratch = scratch.max(pixels * 20 + length * 2);
        }
    }
    Ok(scratch + u64::from(width) * 64)
}

/// The library refuses palettes, but reads their indices if it is told that they are greys.
fn palette_as_grey(file: &[u8]) -> Option<Vec<u8>> {
    let big_endian = file.starts_with(b"MM");
    let ordered = |value: u16| if big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
    let start = *file.get(4..)?.first_chunk().filter(|_| file[2..4] == ordered(42))?;
    let start = if big_endian { u32::from_be_bytes(start) } else { u32::from_le_bytes(start) };
    let mut copy = file.to_vec();
    let entries = copy.get_mut(start as usize + 2..)?.as_chunks_mut::<12>().0;
    let entry = entries.iter_mut().find(|entry| entry[..2] == ordered(PHOTOMETRIC))?;
    entry[8..10].copy_from_slice(&ordered(PHOTOMETRIC_GREY));
    Some(copy)
}

/// Scales samples of 1, 2 or 4 bits to bytes.
fn widen(packed: &[u8], (width, height): (u32, u32), bits: u8) -> Vec<u8> {
    let (bits, top) = (usize::from(bits), (1u8 << bits) - 1);
    let mut wide = Vec::with_capacity(width as usize * height as usize);
    for row in packed.chunks(packed.len() / height as usize) {
        let sample = |x: usize| row[x * bits / 8] >> (8 - bits - x * bits % 8) & top;
        wide.extend((0..width as usize).map(|x| sample(x) * (255 / top)));
    }
    wide
}

fn interleave(planes: &[u8], (width, height): (u32, u32), layout: Layout) -> Vec<u8> {
    let (pixels, pixel_bytes) = (width as usize * height as usize, layout.pixel_bytes());
    let sample_bytes = pixel_bytes / layout.channels();
    let mut packed = vec![0; pixels * pixel_bytes];
    for (channel, plane) in planes.chunks(pixels * sample_bytes).take(layout.channels()).enumerate()
    {
        for (pixel, sample) in packed.chunks_mut(pixel_bytes).zip(plane.chunks(sample_bytes)) {
            pixel[channel * sample_bytes..][..sample_bytes].copy_from_slice(sample);
        }
    }
    packed
}

/// The palette holds every red, then every green, then every blue.
fn look_up(widened: &[u8], palette: &[u16], bits: u8) -> Vec<u8> {
    let colour = |index: usize| [0, 1, 2].map(|c| (palette[(c << bits) + index] >> 8) as u8);
    widened.iter().flat_map(|&sample| colour(usize::from(sample >> (8 - bits)))).collect()
}

fn has(tiff: &mut Tiff, tag: Tag) -> bool {
    tiff.image_ifd().find_entry(tag).is_some()
}

fn number(tiff: &mut Tiff, tag: Tag) -> Option<u32> {
    let values: TiffResult<Option<Vec<u32>>> = tiff.find_tag_unsigned_vec(tag);
    values.ok()??.first().copied()
}

fn refusal(error: TiffError) -> Error {
    match error {
        TiffError::UnsupportedError(what) => unsupported(format_args!("this TIFF file ({what})")),
        TiffError::IoError(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
            Format::Tiff.truncated()
        }
        error => Format::Tiff.corrupt(error),
    }
}

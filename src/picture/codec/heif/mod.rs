//! HEIC and AVIF, through the system's libheif, which also applies their rotation and cropping.

mod libheif;
mod planes;

use std::borrow::Cow;

use image::metadata::Orientation;

use self::libheif::{Channel, Container, Failure, Image, Library};
use self::planes::{Coding, Plane};
use crate::domain::{Error, Result};
use crate::picture::Picture;
use crate::picture::colour::{Model, Profile};
use crate::picture::format::{Format, unsupported};
use crate::picture::job::Job;
use crate::picture::raster::{Alpha, Layout, Raster};

pub fn has_libheif() -> bool {
    Library::get().is_some()
}

pub fn decode(file: &[u8], job: &Job) -> Result<Picture> {
    let format = job.format;
    if is_cut_short(file) {
        return Err(format.truncated());
    }
    let library = Library::get().ok_or_else(|| missing(format, "libheif", "libheif1"))?;
    let refuse = |failure| refusal(failure, format);
    let file = as_still(file);
    let container = Container::open(library, &file).map_err(refuse)?;
    let size = container.size();
    // The samples held for each pixel: the codec's frames, libheif's copy, and that copy turned. They
    // cover the peaks measured with full-resolution chroma under libde265, dav1d and libaom.
    let samples = match (format, container.has_alpha()) {
        (Format::Avif, false) => 18,
        (Format::Avif, true) => 24,
        (_, false) => 7,
        (_, true) => 10,
    };
    let sample_bytes = if container.is_deep() { 2 } else { 1 };
    let bytes = job.check(size)? * samples * sample_bytes + 2 * file.len() as u64;
    let _memory = job.admit(size, bytes)?;

    let image = container.decode().map_err(refuse)?;
    let (colours, coding) = colours(&image).ok_or_else(|| format.corrupt("it lacks a plane"))?;
    let size = colours[0].size;
    job.check(size)?;
    let opacity = image.plane(Channel::Opacity);
    let alpha = match opacity {
        None => Alpha::None,
        Some(_) if container.is_premultiplied() => Alpha::Premultiplied,
        Some(_) => Alpha::Straight,
    };
    let samples = planes::interleave(&colours, opacity, coding)?;
    drop(image);

    let Coding { primaries, transfer, .. } = coding;
    let profile = container.icc().map_or(Profile::Cicp { primaries, transfer }, Profile::Icc);
    let layout = Layout { alpha, ..Layout::opaque(Model::Rgb) };
    let raster = Raster { size, layout, samples: &samples, profile: Some(profile) };
    job.finish(&raster, Orientation::NoTransforms)
}

/// An animation also holds its first frame as a still, which older versions of libheif look for only
/// if the file claims a still's brand. Early writers did not.
fn as_still(file: &[u8]) -> Cow<'_, [u8]> {
    let mut file = Cow::from(file);
    if file.get(16..24) == Some(b"avismsf1") {
        file.to_mut()[16..24].copy_from_slice(b"avifmif1");
    }
    file
}

fn colours(image: &Image) -> Option<(Vec<Plane<'_>>, Coding)> {
    use Channel::{Blue, BlueChroma, Green, Luma, Red, RedChroma};
    let planes = |channels: &[Channel]| -> Option<Vec<_>> {
        channels.iter().map(|&channel| image.plane(channel)).collect()
    };
    let coding = image.coding().unwrap_or(Coding::UNSPECIFIED);
    // Older versions of libheif put a grid of tiles together in RGB.
    if let Some(rgb) = planes(&[Green, Blue, Red]) {
        return Some((rgb, Coding { matrix: Coding::IDENTITY, full_range: true, ..coding }));
    }
    Some((planes(&[Luma, BlueChroma, RedChroma]).or_else(|| planes(&[Luma]))?, coding))
}

/// Whether the file ends inside a box that the picture needs. What trails the boxes is not judged.
fn is_cut_short(mut file: &[u8]) -> bool {
    let mut has_data = false;
    while let Some(&[a, b, c, d, ref kind @ ..]) = file.first_chunk::<8>() {
        let length = match u32::from_be_bytes([a, b, c, d]) {
            0 => return false,
            1 => file[8..].first_chunk().map_or(u64::MAX, |long| u64::from_be_bytes(*long)),
            length => length.into(),
        };
        match file.get(length.max(8) as usize..) {
            Some(rest) => file = rest,
            None => return !has_data || kind == b"mdat" || kind == b"meta",
        }
        has_data |= kind == b"mdat";
    }
    !has_data && !file.is_empty()
}

fn refusal(failure: Failure, format: Format) -> Error {
    match (failure, format) {
        (Failure::NoCodec, Format::Avif) => {
            missing(format, "libheif's AV1 decoder", "libheif-plugin-dav1d")
        }
        (Failure::NoCodec, _) => {
            missing(format, "libheif's HEVC decoder", "libheif-plugin-libde265")
        }
        (Failure::Unsupported(what), _) => unsupported(format_args!("this {format} file ({what})")),
        (Failure::Invalid(cause), _) => format.corrupt(cause),
    }
}

fn missing(format: Format, what: &str, package: &str) -> Error {
    Error::precondition(format!(
        "reading {format} needs {what}, which is not installed; install it (Debian and Ubuntu: \
         `apt install {package}`; macOS: `brew install libheif`) and start again, or convert the \
         picture to JPEG"
    ))
}

//! A file for each decoding library. Each refuses from the header where it can, and is admitted for
//! the most memory that its library will take.

mod heif;
mod jpeg;
mod plain;
mod tiff;

pub use heif::has_libheif;

use super::Picture;
use super::format::{Format, has_brand};
use super::job::Job;
use crate::domain::Result;

/// The most frames or pages of one file that are looked at.
const MAX_FRAMES: usize = 512;

/// The loss of a format that does not say how much it dropped: that of JPEG at quality 80.
const USUAL_LOSS: u8 = 23;
/// The loss of a palette, which leaves a photo 256 colours.
const PALETTE_LOSS: u8 = 40;

pub fn decode(file: &[u8], job: &Job) -> Result<Picture> {
    match job.format {
        Format::Jpeg => jpeg::decode(file, job),
        Format::Tiff => tiff::decode(file, job),
        Format::Avif | Format::Heic => heif::decode(file, job),
        Format::Png | Format::WebP | Format::Gif | Format::Bmp | Format::Pnm => {
            plain::decode(file, job)
        }
    }
}

/// Gives `take` each frame or page after the first while it returns true. Says whether it took all.
pub fn later_frames(file: &[u8], job: &Job, take: &mut dyn FnMut(Picture) -> bool) -> Result<bool> {
    match job.format {
        Format::Jpeg | Format::Bmp | Format::Pnm => Ok(true),
        Format::Tiff => tiff::later_pages(file, job, take),
        Format::Avif | Format::Heic => Ok(!has_brand(file, &[b"avis", b"msf1"])),
        Format::Png | Format::WebP | Format::Gif => plain::later_frames(file, job, take),
    }
}

/// How much the file's compression dropped, as JPEG's mean quantiser step. Lossless is 0.
pub fn loss(file: &[u8]) -> u8 {
    const PNG_COLOUR_TYPE: usize = 25;
    match Format::of(file) {
        Ok(Format::Jpeg) => jpeg::mean_step(file).unwrap_or(0),
        Ok(Format::Gif) => PALETTE_LOSS,
        Ok(Format::Png) if file.get(PNG_COLOUR_TYPE) == Some(&3) => PALETTE_LOSS,
        Ok(Format::WebP) if plain::is_lossy_webp(file) => USUAL_LOSS,
        Ok(Format::Tiff) if tiff::is_lossy(file) => USUAL_LOSS,
        Ok(Format::Avif | Format::Heic) => USUAL_LOSS,
        _ => 0,
    }
}

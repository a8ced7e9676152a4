//! A file for each decoding library. Each refuses from the header where it can, and is admitted for
//! the most memory that its library will take.

mod heif;
mod jpeg;
mod plain;
mod tiff;

pub use heif::has_libheif;

use super::Picture;
use super::format::Format;
use super::job::Job;
use crate::domain::Result;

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

//! The way from a file's bytes to a [`Picture`], within limits.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use image::{DynamicImage, ImageDecoder, ImageReader};

use super::budget::Budget;
use super::format::Format;
use super::{Picture, Resize};
use crate::domain::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The largest file.
    pub max_bytes: u64,
    /// The largest width times height.
    pub max_pixels: u64,
    /// The memory that all running decodes may hold between them, apart from the files themselves.
    pub memory_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_bytes: 128 << 20, max_pixels: 268_435_456, memory_bytes: 2 << 30 }
    }
}

impl Limits {
    pub fn check_bytes(&self, size: u64) -> Result<()> {
        if size <= self.max_bytes {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the file has {size} bytes and the limit is {}; shrink it or raise --max-image-bytes",
            self.max_bytes
        )))
    }
}

/// Decodes on the caller's thread. Share one, since it holds the memory budget.
pub struct Decoder {
    limits: Limits,
    budget: Budget,
}

impl Decoder {
    pub fn new(limits: Limits) -> Self {
        Self { limits, budget: Budget::new(limits.memory_bytes) }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Blocks until the budget has room.
    pub fn decode(&self, bytes: &[u8], resize: &Resize) -> Result<Picture> {
        resize.validate()?;
        self.limits.check_bytes(bytes.len() as u64)?;
        let format = Format::of(bytes)?;
        let decode = || -> image::ImageResult<Option<Picture>> {
            let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
            let mut decoder = reader.into_decoder()?;
            let Some(_held) = self.budget.reserve(decoder.total_bytes()) else { return Ok(None) };
            let orientation = decoder.orientation()?;
            let mut image = DynamicImage::from_decoder(decoder)?;
            image.apply_orientation(orientation);
            let (width, height) = (image.width(), image.height());
            Ok(Some(Picture::from_rgb(width, height, image.into_rgb8().into_raw()).resized(resize)))
        };
        match catch_unwind(AssertUnwindSafe(decode)) {
            Ok(Ok(picture)) => picture.ok_or_else(|| Error::invalid("the picture is too large")),
            Ok(Err(error)) => Err(Error::invalid(format!("corrupt {format} file: {error}"))),
            Err(_) => Err(Error::invalid(format!("corrupt {format} file"))),
        }
    }
}

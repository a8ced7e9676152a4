//! How large a picture may be, and the refusals of larger ones.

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
    /// Room for the photos of a 200-megapixel phone.
    fn default() -> Self {
        Self { max_bytes: 128 << 20, max_pixels: 16_384 * 16_384, memory_bytes: 2 << 30 }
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

    pub(super) fn check_pixels(&self, (width, height): (u32, u32)) -> Result<()> {
        if u64::from(width) * u64::from(height) <= self.max_pixels {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the picture has {width}x{height} pixels and the limit is {} in all; shrink it or raise \
             --max-pixels",
            self.max_pixels
        )))
    }

    pub(super) fn beyond_memory(&self, bytes: u64) -> Error {
        Error::invalid(format!(
            "the picture needs {} MiB to decode and the limit is {} MiB; shrink it or raise \
             --decode-memory",
            bytes.div_ceil(1 << 20),
            self.memory_bytes >> 20
        ))
    }
}

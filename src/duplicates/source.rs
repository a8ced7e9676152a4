//! What is known of the file that an item was made from, and which of two files is the better.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::domain::{BlobKind, Blobs};
use crate::picture::{self, Picture};

/// A picture is in colour if some pixel's channels are further apart than this.
const GREY_SPAN: u8 = 6;

/// Stored with postcard, so fields may only be added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// Of the upright picture.
    pub width: u32,
    pub height: u32,
    pub bytes: u64,
    pub sha256: [u8; 32],
    /// As [`picture::loss`] gives it.
    pub(super) loss: u8,
    in_colour: bool,
}

/// Orders files from best to worst. It owes nothing to their names, and only equal files tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pixels: Reverse<u64>,
    is_grey: bool,
    loss: u8,
    bytes: Reverse<u64>,
    digest: u64,
}

impl Source {
    /// `picture` is what `file` shows, at any size.
    pub(super) fn new(file: &[u8], picture: &Picture, (width, height): (u32, u32)) -> Self {
        let is_coloured = |&[r, g, b]: &[u8; 3]| r.max(g).max(b) - r.min(g).min(b) > GREY_SPAN;
        Self {
            width,
            height,
            bytes: file.len() as u64,
            sha256: Sha256::digest(file).into(),
            loss: picture::loss(file),
            in_colour: picture.rgb().as_chunks().0.iter().any(is_coloured),
        }
    }

    /// `None` for a bare code, and for a picture that was stored in format 1.
    pub fn of(blobs: &Blobs) -> Option<Self> {
        postcard::from_bytes(blobs.get(BlobKind::SOURCE)?).ok()
    }

    pub(super) fn to_blob(self) -> Vec<u8> {
        postcard::to_vec(&self).expect("it is plain data")
    }

    pub fn rank(&self) -> Rank {
        Rank {
            pixels: Reverse(u64::from(self.width) * u64::from(self.height)),
            is_grey: !self.in_colour,
            loss: self.loss,
            bytes: Reverse(self.bytes),
            digest: u64::from_be_bytes(self.sha256.as_chunks().0[0]),
        }
    }
}

impl Rank {
    /// For a file of which only a thumbnail is known, and perhaps the length.
    pub(super) fn guessed(thumbnail: &[u8], (width, height): (u32, u32), bytes: u64) -> Self {
        /// Of a photo in a usual JPEG file.
        const PIXELS_A_BYTE: u64 = 4;
        let least = u64::from(width) * u64::from(height);
        Self {
            pixels: Reverse(least.max(bytes.saturating_mul(PIXELS_A_BYTE))),
            is_grey: false,
            loss: u8::MAX,
            bytes: Reverse(bytes.max(thumbnail.len() as u64)),
            digest: xxhash_rust::xxh3::xxh3_64(thumbnail),
        }
    }
}

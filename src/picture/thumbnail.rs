//! What a collection keeps of a picture: a small JPEG to show, and a likeness to compare.

use super::likeness::Likeness;
use super::{Picture, Resize};

const LONG_SIDE: u32 = 224;
const QUALITY: u8 = 70;

/// A view of the stored bytes, which are the likeness and then the JPEG.
#[derive(Clone, Copy)]
pub struct Thumbnail<'a> {
    likeness: &'a Likeness,
    pub jpeg: &'a [u8],
}

impl<'a> Thumbnail<'a> {
    /// The size for a picture of this shape. A small picture is not enlarged.
    pub(super) fn size((width, height): (u32, u32)) -> (u32, u32) {
        let scale = (f64::from(LONG_SIDE) / f64::from(width.max(height))).min(1.0);
        let scaled = |side: u32| ((f64::from(side) * scale).round() as u32).max(1);
        (scaled(width), scaled(height))
    }

    /// The bytes to store, from the whole picture, however it is stretched. They are made of its
    /// pixels alone, so none of the file's metadata survives.
    pub(super) fn write(picture: &Picture, (width, height): (u32, u32)) -> Vec<u8> {
        let jpeg = picture.resized(&Resize::Squeeze { width, height }).to_jpeg(QUALITY);
        [bytemuck::bytes_of(&Likeness::of(picture)), &jpeg].concat()
    }

    /// `None` for an item that has none, whose bytes are empty.
    pub fn read(stored: &'a [u8]) -> Option<Self> {
        let (likeness, jpeg) = stored.split_at_checked(size_of::<Likeness>())?;
        Some(Self { likeness: bytemuck::from_bytes(likeness), jpeg })
    }

    /// Stored bytes, less what only people need.
    pub fn for_comparing(stored: &[u8]) -> &[u8] {
        stored.get(..size_of::<Likeness>()).unwrap_or_default()
    }

    /// Whether two items both have thumbnails, whose pixels say that they are one picture.
    pub fn are_copies(stored: &[u8], other: &[u8]) -> bool {
        let both = Thumbnail::read(stored).zip(Thumbnail::read(other));
        both.is_some_and(|(ours, theirs)| ours.likeness.agrees_with(theirs.likeness))
    }
}

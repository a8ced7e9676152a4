//! An item's large values, which no search reads and which are stored apart from its code.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// What a blob holds. The numbers are stored, so none is ever given another meaning. A kind that a
/// release does not know is kept and passed on as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobKind(pub u8);

impl BlobKind {
    /// A JPEG file of up to 224 pixels a side.
    pub const THUMBNAIL: Self = Self(1);
    /// 8x8 cells of brightness and colour, which only format 1 has and nothing reads.
    pub const LIKENESS: Self = Self(2);
    /// The size, digest and loss of the file.
    pub const SOURCE: Self = Self(3);
    /// A grey JPEG file of up to 1,024 pixels a side, for a picture that may hold small print.
    pub const DETAIL: Self = Self(4);
    /// The thumbnail and detail of each frame or page after the first.
    pub const FRAMES: Self = Self(5);
    /// The brightness of a picture that is being matched, uncompressed. It is never stored.
    pub const CLOSE_UP: Self = Self(6);
    /// A picture that lies within one that is being matched. It is never stored.
    pub const INSET: Self = Self(7);
}

/// At most one blob of each kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blobs(Vec<(BlobKind, Bytes)>);

impl Blobs {
    pub fn get(&self, wanted: BlobKind) -> Option<&Bytes> {
        self.0.iter().find(|(kind, _)| *kind == wanted).map(|(_, bytes)| bytes)
    }

    /// The same blobs, less those of the kinds that `keep` refuses.
    pub fn only(mut self, keep: impl Fn(BlobKind) -> bool) -> Self {
        self.0.retain(|&(kind, _)| keep(kind));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (BlobKind, &Bytes)> {
        self.0.iter().map(|(kind, bytes)| (*kind, bytes))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes of all of them together.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, bytes)| bytes.len()).sum()
    }
}

/// Of two blobs of one kind, the later is kept.
impl<B: Into<Bytes>> FromIterator<(BlobKind, B)> for Blobs {
    fn from_iter<I: IntoIterator<Item = (BlobKind, B)>>(blobs: I) -> Self {
        let mut all = Self::default();
        for (kind, bytes) in blobs {
            all.0.retain(|&(other, _)| other != kind);
            all.0.push((kind, bytes.into()));
        }
        all
    }
}

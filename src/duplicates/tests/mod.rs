//! The verdicts on drawn pictures, from their files.

mod copies;
mod edits;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::domain::{BlobKind, Blobs};
use crate::picture::{Decoder, Picture, Resize};

fn blobs(file: &[u8], keep: Keep) -> Blobs {
    let decoder = Decoder::new(Default::default());
    examine(&decoder, file, &Resize::Fit { side: 224 }, keep, None).unwrap().1
}

fn stored(file: &[u8]) -> Evidence {
    Evidence::new(blobs(file, Keep::Pixels)).unwrap()
}

/// As format 1 has it.
fn stored_long_ago(file: &[u8]) -> Evidence {
    Evidence::new(blobs(file, Keep::Pixels).only(|kind| kind == BlobKind::THUMBNAIL)).unwrap()
}

fn uploaded(file: &[u8]) -> Query {
    Query::new(Evidence::new(blobs(file, Keep::CloseUp)).unwrap())
}

fn chance(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

fn at_width(picture: &Picture, width: u32) -> Picture {
    let height = (picture.height() * width + picture.width() / 2) / picture.width();
    picture.resized(&Resize::Squeeze { width, height })
}

/// `part` on `ground`, with its corner at a place.
fn pasted(ground: &Picture, part: &Picture, (left, top): (u32, u32)) -> Picture {
    Picture::from_fn(ground.width(), ground.height(), |x, y| {
        let (u, v) = (x.wrapping_sub(left), y.wrapping_sub(top));
        if u < part.width() && v < part.height() { part.pixel(u, v) } else { ground.pixel(x, y) }
    })
}

fn plain(width: u32, height: u32, colour: [u8; 3]) -> Picture {
    Picture::from_fn(width, height, |_, _| colour)
}

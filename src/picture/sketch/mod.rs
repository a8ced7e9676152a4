//! Seeded synthetic pictures and edited copies of them, for the demo and for tests.

mod canvas;
mod scenes;

use canvas::Canvas;
use scenes::{SCENES, Scene};

use super::{Picture, Resize};

/// A picture of 384x288. Twelve seeds in a row give twelve different subjects; further seeds give
/// each subject again with other colours and another layout.
pub fn draw(seed: u64) -> Picture {
    let mut canvas = Canvas::new(seed);
    scene(seed).1(&mut canvas);
    canvas.finish()
}

/// A word for what [`draw`] shows, fit for a file name.
pub fn subject(seed: u64) -> &'static str {
    scene(seed).0
}

fn scene(seed: u64) -> Scene {
    SCENES[(seed % SCENES.len() as u64) as usize]
}

/// What happens to a picture as it is passed around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Half the size, and saved as a JPEG of low quality.
    Halved,
    /// The middle 80% of each side.
    Cropped,
    Mirrored,
    Grey,
    /// A dark bar with a line of marks over the bottom eighth.
    Captioned,
}

impl Edit {
    pub const ALL: [Self; 5] =
        [Self::Halved, Self::Cropped, Self::Mirrored, Self::Grey, Self::Captioned];

    pub fn name(self) -> &'static str {
        match self {
            Self::Halved => "halved",
            Self::Cropped => "cropped",
            Self::Mirrored => "mirrored",
            Self::Grey => "grey",
            Self::Captioned => "captioned",
        }
    }

    pub fn apply(self, picture: &Picture) -> Picture {
        let (width, height) = (picture.width(), picture.height());
        match self {
            Self::Halved => {
                let half = Resize::Squeeze { width: width.div_ceil(2), height: height.div_ceil(2) };
                let file = picture.resized(&half).to_jpeg(40);
                let decoded = super::Decoder::new(Default::default()).decode(&file, &half);
                decoded.expect("a JPEG that was just written can be read")
            }
            Self::Cropped => {
                let (left, top) = (width / 10, height / 10);
                let pixel = |x, y| picture.pixel(left + x, top + y);
                Picture::from_fn(width - 2 * left, height - 2 * top, pixel)
            }
            Self::Mirrored => {
                Picture::from_fn(width, height, |x, y| picture.pixel(width - 1 - x, y))
            }
            Self::Grey => Picture::from_fn(width, height, |x, y| {
                let [r, g, b] = picture.pixel(x, y).map(f32::from);
                [(0.299 * r + 0.587 * g + 0.114 * b).round() as u8; 3]
            }),
            Self::Captioned => Picture::from_fn(width, height, |x, y| {
                let (column, row) = (x * 96 / width, y * 64 / height);
                let mark = (20..76).contains(&column) && column % 11 != 0 && column % 7 != 0;
                match row {
                    ..56 => picture.pixel(x, y),
                    59..61 if mark => [240; 3],
                    _ => [24; 3],
                }
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_one_picture_and_no_other_seed_or_edit_gives_it() {
        let mut pictures: Vec<_> = (0..24).map(draw).collect();
        assert_eq!(pictures[5], draw(5));
        pictures.extend(Edit::ALL.map(|edit| edit.apply(&pictures[1])));
        for (i, picture) in pictures.iter().enumerate() {
            assert!(!picture.is_flat() && !pictures[..i].contains(picture), "picture {i}");
        }
    }
}

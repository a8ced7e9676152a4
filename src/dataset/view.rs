//! The alterations that training shows a network, so that its codes learn to ignore them.
//!
//! None mirrors the picture, which would change what a digit or a word means.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::picture::Picture;

/// Cached features are filed under a view's [`View::key`]: if what a view does ever changes, its key
/// must too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Plain,
    /// Turned about the centre by this many steps of five degrees.
    Rotated(i8),
    /// Moved by up to a sixteenth of its size, as this seed decides.
    Shifted(u64),
    /// Cropped, and changed in brightness, contrast and saturation, as this seed decides.
    Perturbed(u64),
}

impl View {
    pub(super) fn key(self) -> [[u8; 8]; 2] {
        match self {
            Self::Plain => [0, 0],
            Self::Rotated(steps) => [1, steps as u64],
            Self::Shifted(seed) => [2, seed],
            Self::Perturbed(seed) => [3, seed],
        }
        .map(u64::to_le_bytes)
    }

    /// The result has the size of `picture`.
    pub fn apply(self, picture: &Picture) -> Picture {
        let size = [picture.width() as f32, picture.height() as f32];
        match self {
            Self::Plain => picture.clone(),
            Self::Rotated(steps) => {
                let (sin, cos) = (5.0 * f32::from(steps)).to_radians().sin_cos();
                warp(picture, |x, y| [cos * x + sin * y, cos * y - sin * x], |colour| colour)
            }
            Self::Shifted(seed) => {
                let mut random = ChaCha8Rng::seed_from_u64(seed);
                let reach = size.map(|side| side as i32 / 16);
                let [right, down] = reach.map(|most| random.random_range(-most..=most) as f32);
                warp(picture, |x, y| [x + right, y + down], |colour| colour)
            }
            Self::Perturbed(seed) => perturb(picture, size, ChaCha8Rng::seed_from_u64(seed)),
        }
    }
}

fn perturb(picture: &Picture, size: [f32; 2], mut random: ChaCha8Rng) -> Picture {
    let [(across, right), (tall, down)] = size.map(|side| {
        let kept: f32 = random.random_range(0.65..1.0);
        (kept, (1.0 - kept) * side * random.random_range(-0.5..0.5))
    });
    let [brightness, contrast, saturation]: [f32; 3] =
        std::array::from_fn(|_| random.random_range(0.7..1.3));
    let recolour = |[r, g, b]: [f32; 3]| {
        let grey = 0.299 * r + 0.587 * g + 0.114 * b;
        [r, g, b]
            .map(|c| brightness * (128.0 + contrast * (grey + saturation * (c - grey) - 128.0)))
    };
    warp(picture, |x, y| [across * x + right, tall * y + down], recolour)
}

/// Resamples bilinearly. `source` maps a place in the result to one in `picture`, both measured
/// from the centre; past an edge, the picture is reflected.
fn warp(
    picture: &Picture,
    source: impl Fn(f32, f32) -> [f32; 2],
    recolour: impl Fn([f32; 3]) -> [f32; 3],
) -> Picture {
    let (width, height) = (picture.width(), picture.height());
    let centre = [width, height].map(|side| (side - 1) as f32 / 2.0);
    let neighbours = |offset: f32, centre: f32| {
        let last = 2.0 * centre;
        let at = (last - (last - (centre + offset).abs()).abs()).max(0.0);
        let share = at - (at as u32) as f32;
        [(at as u32, 1.0 - share), ((at as u32 + 1).min(last as u32), share)]
    };
    Picture::from_fn(width, height, |x, y| {
        let [x, y] = source(x as f32 - centre[0], y as f32 - centre[1]);
        let mut colour = [0.0; 3];
        for (row, row_share) in neighbours(y, centre[1]) {
            for (column, share) in neighbours(x, centre[0]) {
                for (sum, level) in colour.iter_mut().zip(picture.pixel(column, row)) {
                    *sum += row_share * share * f32::from(level);
                }
            }
        }
        recolour(colour).map(|level| (level + 0.5) as u8)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ramp(side: u32) -> Picture {
        Picture::from_fn(side, side, |x, y| [4 * x as u8, 4 * y as u8, 99])
    }

    #[test]
    fn eighteen_steps_are_a_quarter_turn() {
        let turned = Picture::from_fn(9, 9, |x, y| ramp(9).pixel(y, 8 - x));
        assert_eq!(View::Rotated(18).apply(&ramp(9)).rgb(), turned.rgb());
    }

    #[test]
    fn a_rotation_leaves_no_empty_corners() {
        let grey = Picture::from_fn(40, 3, |_, _| [77; 3]);
        assert_eq!(View::Rotated(-2).apply(&grey).rgb(), grey.rgb());
    }

    #[test]
    fn a_seed_decides_a_view() {
        for view in [View::Shifted, View::Perturbed] {
            let [a, again, b] = [1, 1, 2].map(|seed| view(seed).apply(&ramp(64)));
            assert!(a == again && a != b && a != ramp(64));
        }
    }
}

//! The check that tells a copy from a picture that only looks similar.
//!
//! A picture is reduced to 8x8 cells, each with 6x6 levels of brightness and one colour. Cells are
//! compared by the correlation of their levels, which resizing, recompression and changes of tone
//! leave alone, while another shot of the same thing does not. A caption may cover two rows of cells.

use bytemuck::{Pod, Zeroable};

use super::{Picture, Resize};

const GRID: usize = 8;
const CELL: usize = 6;
const LEVELS: usize = CELL * CELL;

/// A cell's variance below this may be all noise.
const NOISE: f32 = 12.0;
const LEAST_CORRELATION: f32 = 0.85;

/// How far a cell's mean brightness, or either of its colour differences, may move.
const TONE: f32 = 48.0;
const COLOUR: u8 = 14;

/// A picture is grey if no cell is further from grey than this.
const GREY: u8 = 2;

const CAPTION_ROWS: usize = 2;
/// Other cells that may differ, as under a small logo.
const STRAY_CELLS: usize = 2;

/// With fewer cells that show the same detail, a match may be chance, or only a plain background.
const LEAST_DETAILED: usize = 12;
/// Then nothing may differ by more than this many levels.
const PLAIN: u8 = 8;

/// Stores keep this as it lies in memory, so its layout and meaning are part of their format.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Likeness([[Cell; GRID]; GRID]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Cell {
    /// JPEG's Y, row by row.
    levels: [[u8; CELL]; CELL],
    /// The means of JPEG's Cb and Cr.
    colour: [u8; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Differs,
    Plain,
    SameDetail,
}

impl Likeness {
    pub fn of(picture: &Picture) -> Self {
        let side = (GRID * CELL) as u32;
        let small = picture.resized(&Resize::Squeeze { width: side, height: side });
        let cell = |top: usize, left: usize| {
            let mut colour = [128.5; 2];
            let levels = std::array::from_fn(|y| {
                std::array::from_fn(|x| {
                    let [r, g, b] = small.pixel((left + x) as u32, (top + y) as u32).map(f32::from);
                    let level = 0.299 * r + 0.587 * g + 0.114 * b;
                    colour[0] += 0.564 * (b - level) / LEVELS as f32;
                    colour[1] += 0.713 * (r - level) / LEVELS as f32;
                    level.round() as u8
                })
            });
            Cell { levels, colour: colour.map(|mean| mean as u8) }
        };
        Self(std::array::from_fn(|row| {
            std::array::from_fn(|column| cell(row * CELL, column * CELL))
        }))
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.matches(other, |row, column| other.0[row][column])
            || self.matches(other, |row, column| other.0[row][GRID - 1 - column].mirrored())
    }

    fn matches(&self, other: &Self, theirs: impl Fn(usize, usize) -> Cell) -> bool {
        let in_colour = !self.is_grey() && !other.is_grey();
        let (mut differing, mut detailed) = ([0; GRID], 0);
        for row in 0..GRID {
            for (column, ours) in self.0[row].iter().enumerate() {
                let verdict = ours.compare(&theirs(row, column), in_colour);
                differing[row] += usize::from(verdict == Verdict::Differs);
                detailed += usize::from(verdict == Verdict::SameDetail);
            }
            let mut worst_first = differing;
            worst_first.sort_unstable_by(|a, b| b.cmp(a));
            if worst_first[CAPTION_ROWS..].iter().sum::<usize>() > STRAY_CELLS {
                return false;
            }
        }
        let mut cells = self.0.as_flattened().iter().enumerate();
        detailed >= LEAST_DETAILED
            || cells.all(|(at, ours)| ours.is_within(&theirs(at / GRID, at % GRID), PLAIN))
    }

    fn is_grey(&self) -> bool {
        self.0.as_flattened().iter().flat_map(|cell| cell.colour).all(|c| c.abs_diff(128) <= GREY)
    }
}

impl Cell {
    fn mirrored(mut self) -> Self {
        self.levels.iter_mut().for_each(|row| row.reverse());
        self
    }

    fn is_within(&self, other: &Self, levels: u8) -> bool {
        let pairs = bytemuck::bytes_of(self).iter().zip(bytemuck::bytes_of(other));
        pairs.into_iter().all(|(a, &b)| a.abs_diff(b) <= levels)
    }

    fn compare(&self, other: &Self, in_colour: bool) -> Verdict {
        if in_colour && (0..2).any(|c| self.colour[c].abs_diff(other.colour[c]) > COLOUR) {
            return Verdict::Differs;
        }
        let mean = |term: fn(u32, u32) -> u32| {
            let pairs = self.levels.as_flattened().iter().zip(other.levels.as_flattened());
            pairs.map(|(&a, &b)| term(a.into(), b.into())).sum::<u32>() as f32 / LEVELS as f32
        };
        let (a, b) = (mean(|a, _| a), mean(|_, b| b));
        let variances = [mean(|a, _| a * a) - a * a, mean(|_, b| b * b) - b * b];
        let covariance = mean(|a, b| a * b) - a * b;
        // As in SSIM, but with one term for contrast and structure together.
        let correlation =
            (2.0 * covariance + 2.0 * NOISE) / (variances[0] + variances[1] + 2.0 * NOISE);
        if correlation < LEAST_CORRELATION || (a - b).abs() > TONE {
            Verdict::Differs
        } else if covariance > NOISE {
            Verdict::SameDetail
        } else {
            Verdict::Plain
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::picture::sketch::{Edit, draw};

    fn same(a: &Picture, b: &Picture) -> bool {
        let (a, b) = (Likeness::of(a), Likeness::of(b));
        assert_eq!(a.agrees_with(&b), b.agrees_with(&a));
        a.agrees_with(&b)
    }

    #[test]
    fn edited_copies_agree_and_other_drawings_of_the_subject_do_not() {
        for seed in 0..12 {
            let original = draw(seed);
            for edit in Edit::ALL {
                let is_copy = edit != Edit::Cropped;
                assert_eq!(same(&original, &edit.apply(&original)), is_copy, "{seed}, {edit:?}");
            }
            assert!(!same(&original, &draw(seed + 12)), "{seed}");
        }
    }

    #[test]
    fn the_same_shape_in_another_colour_is_no_copy() {
        let shirt = |colour: [u8; 3]| {
            Picture::from_fn(96, 96, |x, y| {
                let inside = (16..80).contains(&x) && (16..80).contains(&y);
                if inside { colour.map(|c| c + (x / 3 % 2 * 30) as u8) } else { [255; 3] }
            })
        };
        assert!(same(&shirt([200, 60, 60]), &shirt([202, 61, 60])));
        assert!(!same(&shirt([200, 60, 60]), &shirt([60, 110, 200])));
    }

    #[test]
    fn a_plain_background_makes_no_copies() {
        let line_of_text = |period: u32, ground: u8| {
            Picture::from_fn(96, 96, |x, y| {
                [if y / 6 == 8 && x % period < 3 { 0 } else { ground }; 3]
            })
        };
        assert!(same(&line_of_text(7, 250), &line_of_text(7, 252)));
        assert!(!same(&line_of_text(7, 250), &line_of_text(11, 250)));
        let flat = |level| Picture::from_fn(9, 9, |_, _| [level; 3]);
        assert!(same(&flat(9), &flat(9)) && !same(&flat(9), &flat(40)));
    }
}

//! Finds a picture that was pasted into another, by its four straight seams.
//!
//! The code of the whole says little of a small inset, so the inset is looked up by a code of its own.

use bytes::Bytes;
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use super::Region;
use super::grey::{Grey, combine};
use crate::domain::{BlobKind, Blobs};
use crate::picture::Picture;

/// The least step in brightness across a seam.
const STEP: u8 = 4;
/// The most promising rows, and columns, that are tried as seams.
const LINES: usize = 12;
/// The least share of each side, and of the sides together, along which there must be a step. By
/// chance there is one along about a quarter.
const EACH_SIDE: f32 = 0.45;
const ALL_SIDES: f32 = 0.65;
/// The least share of each side of the whole that an inset takes.
const LEAST_SIDE: f32 = 0.2;
/// With a larger share of the area, the code of the whole finds it.
const MOST_AREA: f32 = 0.6;
const QUALITY: u8 = 90;

#[derive(Serialize, Deserialize)]
pub struct Inset {
    pub region: Region,
    /// That part, as a picture file.
    pub file: Bytes,
}

impl Inset {
    pub fn of(blobs: &Blobs) -> Option<Self> {
        postcard::from_bytes(blobs.get(BlobKind::INSET)?).ok()
    }

    pub(super) fn find(picture: &Picture, brightness: &Grey) -> Option<Self> {
        let (width, height) = brightness.size();
        let (rows, columns) = (Seams::new(brightness)?, Seams::new(&brightness.transposed())?);
        let rectangles = iproduct!(rows.pairs(), columns.pairs()).filter_map(|(down, across)| {
            let area = (down[1] - down[0]) * (across[1] - across[0]);
            (area as f32 <= MOST_AREA * (width * height) as f32).then_some(())?;
            let sides = [
                rows.share(down[0], across),
                rows.share(down[1], across),
                columns.share(across[0], down),
                columns.share(across[1], down),
            ];
            // One side may lie on the edge of the whole, where no seam shows.
            let (seams, sum) =
                sides.iter().flatten().fold((0, 0.0), |(n, sum), s| (n + 1, sum + s));
            let is_seam = sides.iter().flatten().all(|&share| share >= EACH_SIDE);
            let lengths = [across, across, down, down].map(|[from, to]| (to - from) as f32);
            let surplus =
                |(share, length): (&Option<f32>, f32)| Some(((*share)? - EACH_SIDE) * length);
            let strength: f32 = sides.iter().zip(lengths).filter_map(surplus).sum();
            let is_inset = seams >= 3 && is_seam && sum >= ALL_SIDES * seams as f32;
            is_inset.then_some((strength, down, across))
        });
        let (_, [top, bottom], [left, right]) = rectangles.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let pixel = |x, y| picture.pixel(left as u32 + x, top as u32 + y);
        let part = Picture::from_fn((right - left) as u32, (bottom - top) as u32, pixel);
        let [left, right] = [left, right].map(|x| x as f32 / width as f32);
        let [top, bottom] = [top, bottom].map(|y| y as f32 / height as f32);
        Some(Self {
            region: Region { left, top, right, bottom },
            file: part.to_jpeg(QUALITY).into(),
        })
    }
}

/// The rows that may be seams, each with the number of its steps up to each column.
struct Seams {
    rows: Vec<(usize, Vec<u16>)>,
    height: usize,
}

impl Seams {
    fn new(picture: &Grey) -> Option<Self> {
        let (width, height) = picture.size();
        let stretch = (LEAST_SIDE * width as f32) as usize + 1;
        let mut steps = vec![false; width];
        let mut rows = Vec::new();
        for y in 3..height.checked_sub(3)? {
            let around = [y - 3, y - 1, y + 1, y + 3].map(|y| picture.row(y));
            combine(&mut steps, around, |[a, b, c, d]| {
                b.abs_diff(c) >= STEP && b.abs_diff(c) > a.abs_diff(b).max(c.abs_diff(d))
            });
            let mut sums = vec![0; width + 1];
            (0..width).for_each(|x| sums[x + 1] = sums[x] + u16::from(steps[x]));
            let best = |length: usize| {
                let counts = sums.iter().zip(sums.get(length..)?).map(|(from, to)| to - from);
                counts.max()
            };
            rows.push((best(stretch)? + best(2 * stretch)?, y, sums));
        }
        rows.sort_by_key(|row| std::cmp::Reverse(row.0));
        let mut chosen: Vec<(usize, Vec<u16>)> = Vec::new();
        for (_, y, sums) in rows {
            if chosen.len() < LINES && chosen.iter().all(|(other, _)| other.abs_diff(y) > 2) {
                chosen.push((y, sums));
            }
        }
        Some(Self { rows: chosen, height })
    }

    /// Those far enough apart to be an inset's top and bottom, among these rows and the two edges.
    fn pairs(&self) -> Vec<[usize; 2]> {
        let places = self.rows.iter().map(|row| row.0).chain([0, self.height]).sorted();
        let is_apart =
            |[top, bottom]: &[usize; 2]| (bottom - top) as f32 >= LEAST_SIDE * self.height as f32;
        places.array_combinations().filter(is_apart).collect()
    }

    /// The share of row `y` between two columns that has a step. `None` for an edge.
    fn share(&self, y: usize, [left, right]: [usize; 2]) -> Option<f32> {
        let (_, sums) = self.rows.iter().find(|row| row.0 == y)?;
        Some(f32::from(sums[right] - sums[left]) / (right - left) as f32)
    }
}

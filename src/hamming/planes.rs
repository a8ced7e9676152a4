//! The bit-plane layout, and the way in and out of it.
//!
//! For codes of `b` bits there are `b` code planes, then the planes of each code's count of zero
//! bits, lowest bit first. Every plane has the same odd number of lines: with an even stride, the
//! lines of one tile would fight over a few cache sets.

use std::io;

use super::line::{Line, TILE};
use crate::domain::{Code, Width};

#[derive(Clone, Copy)]
pub struct Planes<'a> {
    lines: &'a [Line],
    width: Width,
    rows: usize,
}

impl<'a> Planes<'a> {
    /// A view of what [`Planes::write`] wrote, or `None` if the length is not that.
    pub fn new(lines: &'a [Line], width: Width, rows: usize) -> Option<Self> {
        (lines.len() == plane_count(width) * stride(rows)).then_some(Self { lines, width, rows })
    }

    /// Writes the planes of `rows` packed codes, holding only 64 planes in memory at a time.
    pub fn write<'c>(
        width: Width,
        rows: usize,
        code_of: impl Fn(usize) -> &'c [u8],
        out: &mut impl io::Write,
    ) -> io::Result<()> {
        let mut buffer = vec![Line::ZERO; width.bits().min(64) * stride(rows)];
        let mut zeros = vec![width.bits() as u16; rows];
        for first in (0..width.bits()).step_by(64) {
            let planes = &mut buffer[..(width.bits() - first).min(64) * stride(rows)];
            slice(planes, rows, |row| {
                let word = leading_word(&code_of(row)[first / 8..]);
                zeros[row] -= word.count_ones() as u16;
                word
            });
            out.write_all(bytemuck::cast_slice(planes))?;
        }
        let planes = &mut buffer[..count_planes(width) * stride(rows)];
        slice(planes, rows, |row| u64::from(zeros[row]).reverse_bits());
        out.write_all(bytemuck::cast_slice(planes))
    }

    /// Writes the planes of `rows` codes, given those of each `block` of them in turn. A block is a
    /// whole number of tiles.
    pub fn join(
        blocks: &[Line],
        width: Width,
        block: usize,
        rows: usize,
        out: &mut impl io::Write,
    ) -> io::Result<()> {
        for plane in 0..plane_count(width) {
            for (number, lines) in blocks.chunks(plane_count(width) * stride(block)).enumerate() {
                let piece = Planes { lines, width, rows: block.min(rows - number * block) };
                out.write_all(bytemuck::cast_slice(&piece.plane(plane)[..piece.tiles()]))?;
            }
            if stride(rows) > rows.div_ceil(TILE) {
                out.write_all(bytemuck::bytes_of(&Line::ZERO))?;
            }
        }
        Ok(())
    }

    /// The bytes that the planes of so many codes take.
    pub fn size(width: Width, rows: usize) -> usize {
        plane_count(width) * stride(rows) * size_of::<Line>()
    }

    /// The planes of packed codes that lie one after another.
    pub fn lines_of(width: Width, codes: &[u8]) -> Vec<Line> {
        let rows = codes.len() / width.bytes();
        let mut lines = vec![Line::ZERO; plane_count(width) * stride(rows)];
        let code_of = |row| &codes[row * width.bytes()..][..width.bytes()];
        Self::write(width, rows, code_of, &mut bytemuck::cast_slice_mut::<_, u8>(&mut lines))
            .expect("there is room for every plane");
        lines
    }

    pub fn width(&self) -> Width {
        self.width
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn tiles(&self) -> usize {
        self.rows.div_ceil(TILE)
    }

    /// Gathers one code. It touches every plane: to read many, use [`Planes::for_each_word`].
    pub fn code(&self, row: u32) -> Code {
        let (word, bit) = (row as usize / 64, row % 64);
        Code::from_bits((0..self.width.bits()).map(|plane| self.words(plane)[word] >> bit & 1 != 0))
    }

    /// Calls `visit(row, offset, bytes)` with each code, up to eight bytes at a time. The rows come in
    /// groups of 64, and `is_wanted` is asked about each group's number.
    pub fn for_each_word(
        &self,
        is_wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(usize, usize, &[u8]),
    ) {
        for first in (0..self.width.bits()).step_by(64) {
            let planes: Vec<_> =
                (first..self.width.bits().min(first + 64)).map(|plane| self.words(plane)).collect();
            for group in (0..self.rows.div_ceil(64)).filter(|&group| is_wanted(group)) {
                let mut square = [0; 64];
                for (index, plane) in planes.iter().enumerate() {
                    square[63 - index] = plane[group];
                }
                transpose(&mut square);
                for (row, word) in (group * 64..self.rows).zip(square) {
                    visit(row, first / 8, &word.to_be_bytes()[..planes.len().div_ceil(8)]);
                }
            }
        }
    }

    /// The number of code planes and count planes together.
    pub(super) fn count(&self) -> usize {
        plane_count(self.width)
    }

    pub(super) fn plane(&self, index: usize) -> &'a [Line] {
        &self.lines[index * stride(self.rows)..][..stride(self.rows)]
    }

    /// One tile's line of every plane.
    pub(super) fn tile(&self, tile: usize) -> impl Iterator<Item = &'a Line> + use<'a> {
        self.lines[tile..].iter().step_by(stride(self.rows))
    }

    fn words(&self, plane: usize) -> &'a [u64] {
        bytemuck::cast_slice(self.plane(plane))
    }
}

fn stride(rows: usize) -> usize {
    rows.div_ceil(TILE) | 1
}

fn count_planes(width: Width) -> usize {
    width.bits().ilog2() as usize + 1
}

pub(super) fn plane_count(width: Width) -> usize {
    width.bits() + count_planes(width)
}

/// The first eight bytes, or all if there are fewer, with the first bit highest.
fn leading_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(&chunk) => u64::from_be_bytes(chunk),
        None => bytes.iter().rev().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
    }
}

/// Fills each plane with one bit of every row's word, the highest bit in the first plane.
fn slice(planes: &mut [Line], rows: usize, mut word_of: impl FnMut(usize) -> u64) {
    let words: &mut [u64] = bytemuck::cast_slice_mut(planes);
    for group in 0..rows.div_ceil(64) {
        let mut square = [0; 64];
        for (word, row) in square.iter_mut().zip(group * 64..rows) {
            *word = word_of(row);
        }
        transpose(&mut square);
        for (plane, word) in words.chunks_exact_mut(stride(rows) * 8).zip(square.iter().rev()) {
            plane[group] = *word;
        }
    }
}

/// Swaps bit `j` of word `i` with bit `i` of word `j`, by exchanging ever smaller blocks.
fn transpose(square: &mut [u64; 64]) {
    fn exchange<const SIDE: usize>(square: &mut [u64; 64]) {
        let low_halves = u64::MAX / ((1 << SIDE) + 1);
        for pair in square.chunks_exact_mut(2 * SIDE) {
            let (upper, lower) = pair.split_at_mut(SIDE);
            for (a, b) in upper.iter_mut().zip(lower) {
                let differing = (*a >> SIDE ^ *b) & low_halves;
                *a ^= differing << SIDE;
                *b ^= differing;
            }
        }
    }
    exchange::<32>(square);
    exchange::<16>(square);
    exchange::<8>(square);
    exchange::<4>(square);
    exchange::<2>(square);
    exchange::<1>(square);
}

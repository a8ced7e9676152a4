//! The scan: add planes with carry-save adders, compare the totals with a bound while they are
//! still planes, and unpack only the rows that pass.
//!
//! The arithmetic is the same for one query and for many, but the order of the loops is not. One
//! query is limited by memory, so it *streams* long runs of a few planes, and leaves each part
//! of a run once no row in it can pass. Many are limited by arithmetic, so they share one *tile*
//! copied into the cache.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::line::{Line, RowSet, ones, rows_in_word};
use super::pattern::{Bar, PASS, Pattern, TOTAL_BITS};
use super::planes::Planes;
use super::vector::{InstructionSet, Job, Vector};

/// The tiles streamed at a time.
const RUN: usize = 128;

/// How many tiles ahead a stream prefetches.
const AHEAD: usize = 8;

/// From this many queries on, copying each tile once beats streaming for each query.
const SHARED_FROM: usize = 3;

static ZEROS: [Line; RUN] = [Line::ZERO; RUN];

/// Receives the rows that a scan finds, and tells it how near they must be.
pub trait Collector {
    /// The greatest distance still wanted. It never grows.
    fn bound(&self) -> u32;

    /// The same for one tile, of which the collector may want less, or nothing.
    fn bound_in(&self, _tile: usize) -> Option<u32> {
        Some(self.bound())
    }

    /// Takes a row that was within the bound a moment ago.
    fn offer(&mut self, row: u32, distance: u32);
}

/// One query's part in a scan.
pub struct Probe<'a> {
    pattern: &'a Pattern,
    mask: Option<&'a [Line]>,
    collector: &'a mut dyn Collector,
    bar: Bar,
}

impl<'a> Probe<'a> {
    /// With `rows`, only those are offered.
    pub fn new(
        pattern: &'a Pattern,
        rows: Option<&'a RowSet>,
        collector: &'a mut dyn Collector,
    ) -> Self {
        let bar = pattern.bar(collector.bound());
        Self { pattern, mask: rows.map(RowSet::lines), collector, bar }
    }

    /// Offers the rows that pass among those of the planes' `index`-th vector.
    #[inline(always)]
    fn judge<V: Vector, const BITS: usize>(&mut self, total: [V; BITS], index: usize, rows: usize) {
        let mut lanes = passing(&total, &self.bar);
        if let Some(mask) = self.mask {
            lanes = lanes.and(cast_slice(mask)[index]);
        }
        if lanes.is_zero() {
            return;
        }
        let Some(bound) = self.collector.bound_in(index / V::PER_LINE) else { return };
        if bound < self.bar.distance {
            lanes = lanes.and(passing(&total, &self.pattern.bar(bound)));
        }
        if !lanes.is_zero() {
            // Copies, so that the totals themselves can stay in registers.
            let (lanes, total) = ([lanes], total);
            self.unpack(cast_slice(&lanes), cast_slice(&total), index * V::WORDS, rows);
        }
        if self.collector.bound() < self.bar.distance {
            self.bar = self.pattern.bar(self.collector.bound());
        }
    }

    #[inline(never)]
    fn unpack(&mut self, passing: &[u64], total: &[u64], first_word: usize, rows: usize) {
        for (word, &lanes) in passing.iter().enumerate() {
            for lane in ones(lanes & rows_in_word(rows, first_word + word)) {
                let planes = total.chunks_exact(passing.len()).rev();
                let total = planes.fold(0, |sum, plane| sum << 1 | plane[word] >> lane & 1);
                let row = (first_word + word) * 64 + lane;
                self.collector.offer(row as u32, self.pattern.distance(total as u32));
            }
        }
    }
}

/// A kernel and its working memory. Each thread has its own.
pub struct Scanner {
    instructions: InstructionSet,
    scratch: Vec<Line>,
}

impl Scanner {
    pub fn new(instructions: InstructionSet) -> Self {
        Self { instructions, scratch: Vec::new() }
    }

    /// One like this, for another thread.
    pub fn another(&self) -> Self {
        Self::new(self.instructions)
    }

    /// Offers each probe's collector every row of `tiles` that is within its bound, in row order.
    pub fn scan(&mut self, planes: Planes<'_>, tiles: Range<usize>, probes: &mut [Probe<'_>]) {
        assert!(probes.iter().all(|probe| probe.pattern.width() == planes.width()));
        self.instructions.run(Scan { planes, tiles, probes, scratch: &mut self.scratch });
    }
}

struct Scan<'s, 'p> {
    planes: Planes<'s>,
    tiles: Range<usize>,
    probes: &'s mut [Probe<'p>],
    scratch: &'s mut Vec<Line>,
}

impl Job for Scan<'_, '_> {
    /// Picks the fewest counter bits that hold every total and every cut.
    #[inline(always)]
    fn run<V: Vector>(self) {
        match self.planes.width().bits() * 3 / 2 + 1 {
            ..128 => self.count::<V, 7>(),
            128..512 => self.count::<V, 9>(),
            _ => self.count::<V, TOTAL_BITS>(),
        }
    }
}

impl Scan<'_, '_> {
    #[inline(always)]
    fn count<V: Vector, const BITS: usize>(mut self) {
        if self.probes.len() >= SHARED_FROM {
            return self.share::<V, BITS>();
        }
        for start in self.tiles.clone().step_by(RUN) {
            for probe in 0..self.probes.len() {
                self.stream::<V, BITS>(probe, start..self.tiles.end.min(start + RUN));
            }
        }
    }

    #[inline(always)]
    fn stream<V: Vector, const BITS: usize>(&mut self, probe: usize, tiles: Range<usize>) {
        let (planes, probe) = (self.planes, &mut self.probes[probe]);
        let length = tiles.len() * V::PER_LINE;
        let run = |plane: usize| -> &[V] {
            let real = plane < planes.count();
            &cast_slice(if real { &planes.plane(plane)[tiles.clone()] } else { &ZEROS })[..length]
        };
        let zero_counts: [&[V]; BITS] = std::array::from_fn(|bit| run(planes.width().bits() + bit));
        let totals = reserve::<V>(self.scratch, tiles.len() * BITS).as_chunks_mut::<BITS>().0;

        // The vectors in which some row may still pass. Only their lines of later planes are read.
        let mut hopeful: [u16; RUN * 8] = std::array::from_fn(|index| index as u16);
        let (passes, mut count) = (probe.pattern.passes(), length);
        for (number, pass) in passes.iter().enumerate() {
            let is_last = number + 1 == passes.len();
            let runs = pass.map(|plane| run(plane.into()));
            let next_runs = passes.get(number + 1).unwrap_or(pass).map(|plane| run(plane.into()));
            let so_far = probe.pattern.bar_after(number + 1, probe.bar.distance);
            let (ahead, mut kept) = (count.min(AHEAD * V::PER_LINE), 0);

            for place in 0..count {
                let coming = match (place + ahead).checked_sub(count) {
                    None => Some((&runs, usize::from(hopeful[place + ahead]))),
                    Some(past) => (past < kept).then_some((&next_runs, hopeful[past].into())),
                };
                if let Some((runs, at)) = coming
                    && (at % V::PER_LINE == 0 || count < length)
                {
                    runs.iter().for_each(|run| V::prefetch(run.as_ptr().wrapping_add(at)));
                }
                let index = usize::from(hopeful[place]);
                let saved = &mut totals[..length][index];
                // SAFETY: every run is `length` long, and the line above checked that `index` is less.
                let at = |run: &[V]| unsafe { *run.get_unchecked(index) };
                let mut total = if number == 0 { gather(&zero_counts, at) } else { *saved };
                add(&mut total, gather(&runs, at));
                if is_last {
                    probe.judge(total, tiles.start * V::PER_LINE + index, planes.rows());
                    continue;
                }
                (*saved, hopeful[kept]) = (total, index as u16);
                kept += match &so_far {
                    Some(bar) => usize::from(!passing(&total, bar).is_zero()),
                    None => 1,
                };
            }
            count = kept;
            if count == 0 {
                return;
            }
        }
    }

    #[inline(always)]
    fn share<V: Vector, const BITS: usize>(&mut self) {
        let planes = self.planes;
        let copy = reserve::<Line>(self.scratch, planes.count() + TOTAL_BITS);
        copy[planes.count()..].fill(Line::ZERO);
        let prefetches = planes.count().div_ceil(self.probes.len());
        // In tiles: far enough ahead to hide the wait for memory, and still in the L1 cache.
        let lead = (512 / planes.count()).clamp(1, 4);

        for tile in self.tiles.clone() {
            copy.iter_mut().zip(planes.tile(tile)).for_each(|(to, from)| *to = *from);
            let vectors: &[V] = cast_slice(copy);
            // No hardware prefetcher follows so many planes, so each query asks for a few lines.
            let mut ahead = planes.tile((tile + lead).min(self.tiles.end - 1));
            for probe in self.probes.iter_mut() {
                ahead.by_ref().take(prefetches).for_each(|line| V::prefetch(line));
                for part in 0..V::PER_LINE {
                    // SAFETY: `scan` checked that the pattern has the planes' width, so no plane
                    // that it or the zero count names is past the lines reserved above.
                    let at = |plane: usize| unsafe {
                        *vectors.get_unchecked(plane * V::PER_LINE + part)
                    };
                    let mut total: [V; BITS] =
                        std::array::from_fn(|bit| at(planes.width().bits() + bit));
                    for pass in probe.pattern.passes() {
                        add(&mut total, gather(pass, |plane| at(plane.into())));
                    }
                    probe.judge(total, tile * V::PER_LINE + part, planes.rows());
                }
            }
        }
    }
}

#[inline(always)]
fn reserve<V: bytemuck::Pod>(scratch: &mut Vec<Line>, lines: usize) -> &mut [V] {
    scratch.resize(lines.max(scratch.len()), Line::ZERO);
    cast_slice_mut(&mut scratch[..lines])
}

/// `array::map`, but sure to be inlined.
#[inline(always)]
fn gather<T: Copy, V: Vector, const N: usize>(from: &[T; N], load: impl Fn(T) -> V) -> [V; N] {
    let mut vectors = [V::zeroed(); N];
    for index in 0..N {
        vectors[index] = load(from[index]);
    }
    vectors
}

/// Adds twice each plane to the totals: a tree of full adders, each of which folds two values of
/// one weight into the total's bit of that weight and leaves one carry of the next.
#[inline(always)]
fn add<V: Vector, const BITS: usize>(total: &mut [V; BITS], planes: [V; PASS]) {
    #[inline(always)]
    fn fold<V: Vector>(bit: &mut V, a: V, b: V) -> V {
        let carry = V::majority(a, b, *bit);
        *bit = V::parity(a, b, *bit);
        carry
    }
    #[inline(always)]
    fn fold_four<V: Vector>(total: &mut [V], values: [V; 4]) -> V {
        let first = fold(&mut total[0], values[0], values[1]);
        let second = fold(&mut total[0], values[2], values[3]);
        fold(&mut total[1], first, second)
    }

    let fours = planes.as_chunks::<4>().0;
    let carries = [
        fold_four(&mut total[1..], fours[0]),
        fold_four(&mut total[1..], fours[1]),
        fold_four(&mut total[1..], fours[2]),
        fold_four(&mut total[1..], fours[3]),
    ];
    let mut carry = fold_four(&mut total[3..], carries);
    for bit in &mut total[5..] {
        (*bit, carry) = (bit.xor(carry), bit.and(carry));
    }
}

#[inline(always)]
fn passing<V: Vector, const BITS: usize>(total: &[V; BITS], bar: &Bar) -> V {
    let mut carry = V::splat(u64::MAX);
    for (&bit, &complement) in total.iter().zip(&bar.complement) {
        carry = V::majority(bit, V::splat(complement), carry);
    }
    carry.xor(V::splat(bar.invert))
}

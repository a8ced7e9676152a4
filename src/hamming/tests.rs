//! The kernel against a naive scan, on every instruction set that this CPU has.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::domain::{Code, Width};

/// Keeps the `k` nearest, tightening its bound as a search does.
struct Nearest {
    k: usize,
    radius: u32,
    found: Vec<(u32, u32)>,
}

impl Collector for Nearest {
    fn bound(&self) -> u32 {
        self.found.get(self.k - 1).map_or(self.radius, |&(distance, _)| distance)
    }

    fn offer(&mut self, row: u32, distance: u32) {
        let place = self.found.partition_point(|&other| other < (distance, row));
        self.found.insert(place, (distance, row));
        self.found.truncate(self.k);
    }
}

fn random_code(rng: &mut ChaCha8Rng, bits: usize, density: f64) -> Code {
    Code::from_bits((0..bits).map(|_| rng.random_bool(density)))
}

/// All zeros, all ones, exactly half of each, and random codes of several densities.
fn awkward_codes(rng: &mut ChaCha8Rng, bits: usize) -> Vec<Code> {
    let mut codes = Vec::from([0.0, 1.0, 0.1, 0.5, 0.9].map(|p| random_code(rng, bits, p)));
    codes.extend([0, 1].map(|side| Code::from_bits((0..bits).map(|bit| bit % 2 == side))));
    codes
}

fn lines_of(codes: &[Code], width: Width) -> Vec<Line> {
    Planes::lines_of(width, &codes.iter().flat_map(Code::as_bytes).copied().collect::<Vec<_>>())
}

fn check(
    bits: usize,
    codes: &[Code],
    queries: &[Code],
    k: usize,
    radius: u32,
    mask: Option<&RowSet>,
) {
    let width = Width::new(bits).unwrap();
    let lines = lines_of(codes, width);
    let planes = Planes::new(&lines, width, codes.len()).unwrap();
    let patterns: Vec<_> = queries.iter().map(|query| Pattern::new(query, width)).collect();
    let naive = |query: &Code| {
        let mut all: Vec<_> = codes.iter().map(|code| code.distance(query)).zip(0..).collect();
        all.retain(|&(distance, row)| distance <= radius && mask.is_none_or(|m| m.contains(row)));
        all.sort();
        all.truncate(k);
        all
    };
    let expected: Vec<_> = queries.iter().map(naive).collect();

    for instructions in InstructionSet::available() {
        let mut scanner = Scanner::new(instructions);
        for together in [1, queries.len()] {
            let mut nearest: Vec<_> =
                queries.iter().map(|_| Nearest { k, radius, found: Vec::new() }).collect();
            let mut probes: Vec<_> =
                patterns.iter().zip(&mut nearest).map(|(p, n)| Probe::new(p, mask, n)).collect();
            for probes in probes.chunks_mut(together) {
                scanner.scan(planes, 0..planes.tiles(), probes);
            }
            let found: Vec<_> = nearest.into_iter().map(|nearest| nearest.found).collect();
            let rows = codes.len();
            assert_eq!(
                found, expected,
                "{instructions}, {bits} bits, {rows} rows, {together} at once"
            );
        }
    }
}

#[test]
fn every_width_gives_the_naive_distances() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for bits in 1..=Width::MAX_BITS {
        let codes = awkward_codes(&mut rng, bits);
        check(bits, &codes, &codes, codes.len(), u32::MAX, None);
    }
}

#[test]
fn every_tail_length_gives_the_naive_order() {
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    let codes: Vec<_> = (0..2 * TILE + 1).map(|_| random_code(&mut rng, 40, 0.5)).collect();
    let queries = awkward_codes(&mut rng, 40);
    for rows in 1..=codes.len() {
        check(40, &codes[..rows], &queries, 5, u32::MAX, None);
    }
}

#[test]
fn bounds_radii_and_masks_cut_exactly() {
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    for bits in [1, 2, 12, 31, 48, 64, 84, 85, 86, 128, 256, 340, 341, 342, 1024, 4095, 4096] {
        let mut codes = awkward_codes(&mut rng, bits);
        let queries = codes.clone();
        codes.extend((0..700).map(|row| random_code(&mut rng, bits, f64::from(row) / 700.0)));
        let mut mask = RowSet::empty(codes.len());
        mask.extend((0..codes.len() as u32).filter(|_| rng.random_bool(0.3)));
        for radius in [0, 1, bits / 3, bits / 2, bits - 1, bits] {
            check(bits, &codes, &queries, codes.len(), radius as u32, None);
            check(bits, &codes, &queries, 10, radius as u32, Some(&mask));
        }
    }
}

#[test]
fn massive_ties_over_several_runs_keep_the_first_rows() {
    let mut rng = ChaCha8Rng::seed_from_u64(4);
    let few = awkward_codes(&mut rng, 48);
    let codes: Vec<_> = (0..70_000).map(|_| few[rng.random_range(0..3)].clone()).collect();
    check(48, &codes, &few, 10, u32::MAX, None);
    let codes: Vec<_> = (0..70_000).map(|_| random_code(&mut rng, 48, 0.5)).collect();
    check(48, &codes, &few, 100, u32::MAX, None);
}

#[test]
fn codes_come_back_out_of_planes() {
    let mut rng = ChaCha8Rng::seed_from_u64(5);
    for (bits, rows) in [(1, 3), (12, 64), (64, 513), (65, 1025), (250, 130), (4096, 70)] {
        let width = Width::new(bits).unwrap();
        let codes: Vec<_> = (0..rows).map(|_| random_code(&mut rng, bits, 0.5)).collect();
        let lines = lines_of(&codes, width);
        let planes = Planes::new(&lines, width, rows).unwrap();
        let mut unpacked = vec![vec![0; width.bytes()]; rows];
        planes.for_each_word(
            |_| true,
            |row, at, bytes| unpacked[row][at..][..bytes.len()].copy_from_slice(bytes),
        );
        for (row, code) in codes.iter().enumerate() {
            assert_eq!(&planes.code(row as u32), code);
            assert_eq!(unpacked[row], code.as_bytes());
        }
    }
}

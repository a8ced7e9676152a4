//! A Bloom filter of ids, so that an insert passes over most segments with one read each.
//!
//! An id sets one bit in each word of one line. At 16 bits an id, about one stranger in a thousand
//! gets through.

use crate::hamming::Line;

const IDS_PER_LINE: usize = 32;

#[derive(Clone, Copy)]
pub struct IdHash(u64);

impl IdHash {
    pub fn of(id: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(id))
    }

    pub(super) fn add_to(self, filter: &mut [Line]) {
        let line = &mut filter[self.line(filter.len())];
        line.0.iter_mut().zip(self.bits()).for_each(|(word, bit)| *word |= 1 << bit);
    }

    pub(super) fn may_be_in(self, filter: &[Line]) -> bool {
        let line = &filter[self.line(filter.len())];
        line.0.iter().zip(self.bits()).fold(1, |all, (word, bit)| all & word >> bit) != 0
    }

    fn line(self, lines: usize) -> usize {
        (((self.0 >> 32) * lines as u64) >> 32) as usize
    }

    fn bits(self) -> impl Iterator<Item = u64> {
        let mixed = self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16;
        (0..8).map(move |word| mixed >> (6 * word) & 63)
    }
}

pub(super) fn empty(ids: usize) -> Vec<Line> {
    vec![Line::ZERO; ids.div_ceil(IDS_PER_LINE)]
}

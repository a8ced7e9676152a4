//! One bit for each row, in cache lines.

use bytemuck::{Pod, Zeroable};

/// The rows in a tile: as many as a cache line has bits.
pub const TILE: usize = 512;

/// One bit for each row of a tile. Row `r` is bit `r % 64` of word `r / 64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [u64; 8]);

impl Line {
    pub const ZERO: Self = Self([0; 8]);
}

/// The positions of a word's set bits, lowest first.
pub(super) fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        position
    })
}

/// A set of rows, laid out like a plane so that the kernel applies it with one AND.
#[derive(Clone, Debug)]
pub struct RowSet {
    lines: Vec<Line>,
    rows: usize,
}

impl RowSet {
    pub fn empty(rows: usize) -> Self {
        Self { lines: vec![Line::ZERO; rows.div_ceil(TILE)], rows }
    }

    pub fn extend(&mut self, rows: impl IntoIterator<Item = u32>) {
        let words = self.words_mut();
        for row in rows {
            words[row as usize / 64] |= 1 << (row % 64);
        }
    }

    pub fn remove(&mut self, row: u32) {
        self.words_mut()[row as usize / 64] &= !(1 << (row % 64));
    }

    pub fn contains(&self, row: u32) -> bool {
        self.words()[row as usize / 64] >> (row % 64) & 1 != 0
    }

    pub fn count(&self) -> usize {
        self.words().iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let words = self.words().iter().enumerate();
        words.flat_map(|(index, &word)| ones(word).map(move |bit| (index * 64 + bit) as u32))
    }

    /// The tiles that hold any row of the set.
    pub fn tiles(&self) -> impl Iterator<Item = usize> {
        (0..self.lines.len()).filter(|&tile| self.touches(tile))
    }

    pub fn touches(&self, tile: usize) -> bool {
        self.lines[tile].0.iter().fold(0, |any, word| any | word) != 0
    }

    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        for (index, word) in self.words_mut().iter_mut().enumerate() {
            for bit in ones(*word).filter(|bit| !keep((index * 64 + bit) as u32)) {
                *word &= !(1 << bit);
            }
        }
    }

    pub fn intersect(&mut self, other: &Self) {
        self.words_mut().iter_mut().zip(other.words()).for_each(|(ours, theirs)| *ours &= theirs);
    }

    pub fn unite(&mut self, other: &Self) {
        self.words_mut().iter_mut().zip(other.words()).for_each(|(ours, theirs)| *ours |= theirs);
    }

    pub fn invert(&mut self) {
        let rows = self.rows;
        for (index, word) in self.words_mut().iter_mut().enumerate() {
            *word = !*word & rows_in_word(rows, index);
        }
    }

    pub(super) fn lines(&self) -> &[Line] {
        &self.lines
    }

    fn words(&self) -> &[u64] {
        bytemuck::cast_slice(&self.lines)
    }

    fn words_mut(&mut self) -> &mut [u64] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }
}

/// The bits of a plane's `index`-th word that stand for rows, not for padding.
pub(super) fn rows_in_word(rows: usize, index: usize) -> u64 {
    match rows.saturating_sub(index * 64) {
        64.. => u64::MAX,
        few => (1 << few) - 1,
    }
}

//! Which items a node holds.
//!
//! Shards are equal ranges of the ids' hashes, so one shard of any count overlaps only a few of
//! another. Checkpoints depend on the hash: it never changes.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Unlike the seed of the segments' Bloom filters, which would otherwise be used only in part.
const SEED: u64 = 0x73_6861_7264;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// `None` for a node that knows the collections but holds no items.
    pub index: Option<u32>,
    pub count: u32,
}

impl Shard {
    pub const WHOLE: Self = Self { index: Some(0), count: 1 };
    pub const EMPTY: Self = Self { index: None, count: 1 };
    pub const MAX_COUNT: u32 = 1024;

    pub fn hash(id: &str) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(id.as_bytes(), SEED) >> 32
    }

    /// The index of the shard, out of `count`, that holds an id.
    pub fn of(id: &str, count: u32) -> u32 {
        if count == 1 { 0 } else { ((Self::hash(id) * u64::from(count)) >> 32) as u32 }
    }

    pub fn holds(self, id: &str) -> bool {
        self.index.is_some_and(|index| index == Self::of(id, self.count))
    }

    pub fn hashes(self) -> Range<u64> {
        let edge = |index: u32| (u64::from(index) << 32).div_ceil(self.count.into());
        self.index.map_or(0..0, |index| edge(index)..edge(index + 1))
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self::WHOLE
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{index}/{}", self.count),
            None => write!(f, "none/{}", self.count),
        }
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(index, count): (&str, &str)| {
            let count = count.parse().ok().filter(|count| (1..=Self::MAX_COUNT).contains(count))?;
            let index = match index {
                "none" => None,
                number => Some(number.parse().ok().filter(|&index| index < count)?),
            };
            Some(Self { index, count })
        };
        text.split_once('/').and_then(parse).ok_or_else(|| {
            let most = Self::MAX_COUNT;
            format!(
                "write I/N, with I from 0 to N-1 and N up to {most}, or none/N to hold no items"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_in_the_one_shard_whose_range_has_its_hash() {
        for (count, id) in itertools::iproduct!([1, 2, 3, 7, 1024], 0..200) {
            let id = id.to_string();
            for shard in (0..count).map(|index| Shard { index: Some(index), count }) {
                assert_eq!(shard.holds(&id), shard.hashes().contains(&Shard::hash(&id)));
            }
        }
        assert_eq!(Shard::hash("cat"), 0x7a62_bffd);
    }
}

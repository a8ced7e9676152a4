//! A table of distinct byte strings in order, each stored as its difference from the one before.
//!
//! An entry is the length of the prefix that it shares, the length of the rest, and the rest. A
//! length is one byte, or 255 and then two. Every 16th entry shares nothing and has its offset listed.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::sections::{Draft, Section};
use crate::domain::Result;
use crate::store::spool::{Scratch, Spool};

const RESTART: usize = 16;

pub(super) struct SortedWriter<'a> {
    entries: Spool<'a>,
    restarts: Spool<'a>,
    pub len: usize,
    last: Vec<u8>,
}

impl<'a> SortedWriter<'a> {
    pub fn new(scratch: &'a Scratch) -> Self {
        Self { entries: scratch.spool(), restarts: scratch.spool(), len: 0, last: Vec::new() }
    }

    pub fn finish(self, draft: &mut Draft<'_>, [entries, restarts]: [Section; 2]) -> Result<()> {
        draft.own(entries, self.entries.finish()?);
        draft.own(restarts, self.restarts.finish()?);
        Ok(())
    }

    /// Adds a key, under 64 KiB long and not less than the last, and returns its index.
    pub fn push(&mut self, key: &[u8]) -> u32 {
        if self.len > 0 && self.last == key {
            return self.len as u32 - 1;
        }
        if self.len.is_multiple_of(RESTART) {
            self.restarts.push(self.entries.len() as u64);
            self.last.clear();
        }
        let shared = self.last.iter().zip(key).take_while(|(a, b)| a == b).count();
        for length in [shared, key.len() - shared] {
            if length < 255 {
                self.entries.push(length as u8);
            } else {
                self.entries.extend(&[255, length as u8, (length >> 8) as u8]);
            }
        }
        self.entries.extend(&key[shared..]);
        self.last.truncate(shared);
        self.last.extend_from_slice(&key[shared..]);
        self.len += 1;
        self.len as u32 - 1
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sorted<'a> {
    pub entries: &'a [u8],
    pub restarts: &'a [u64],
}

impl<'a> Sorted<'a> {
    pub fn get(&self, index: u32) -> Vec<u8> {
        let mut cursor = self.cursor(index as usize / RESTART);
        while cursor.advance().is_some_and(|at| at < index) {}
        cursor.key
    }

    /// The key's index, or else the number of keys that are less.
    pub fn search(&self, key: &[u8]) -> Result<u32, u32> {
        let first_of = |&offset: &u64| entry(&mut &self.entries[offset as usize..]).1;
        let after = self.restarts.partition_point(|offset| first_of(offset) <= key);
        let mut cursor = self.cursor(after.saturating_sub(1));
        while let Some(index) = cursor.advance() {
            match cursor.key.as_slice().cmp(key) {
                Ordering::Less => {}
                Ordering::Equal => return Ok(index),
                Ordering::Greater => return Err(index),
            }
        }
        Err(cursor.next)
    }

    /// The number of keys that are less than `key`.
    pub fn below(&self, key: &[u8]) -> u32 {
        self.search(key).unwrap_or_else(|index| index)
    }

    /// The number of keys that are not greater than `key`.
    pub fn up_to(&self, key: &[u8]) -> u32 {
        self.search(key).map_or_else(|index| index, |index| index + 1)
    }

    /// Calls `visit(key, table, index)` with the keys of all the tables, in order.
    pub fn merge(
        tables: impl Iterator<Item = Self>,
        mut visit: impl FnMut(&[u8], usize, u32) -> Result<()>,
    ) -> Result<()> {
        let cursors = tables.enumerate().map(|(table, sorted)| Head(sorted.cursor(0), table));
        let mut heads: BinaryHeap<_> =
            cursors.filter_map(|mut head| head.0.advance().map(|_| head)).collect();
        while let Some(mut head) = heads.peek_mut() {
            visit(&head.0.key, head.1, head.0.next - 1)?;
            if head.0.advance().is_none() {
                PeekMut::pop(head);
            }
        }
        Ok(())
    }

    fn cursor(&self, restart: usize) -> Cursor<'a> {
        let offset = self.restarts.get(restart).map_or(0, |&offset| offset as usize);
        let key = Vec::with_capacity(64);
        Cursor { rest: &self.entries[offset..], key, next: (restart * RESTART) as u32 }
    }
}

/// Takes one entry off the front: the shared length, and the bytes that follow it.
fn entry<'a>(bytes: &mut &'a [u8]) -> (usize, &'a [u8]) {
    let mut length = || {
        let (length, size) = match bytes[0] {
            255 => (u16::from_le_bytes([bytes[1], bytes[2]]).into(), 3),
            short => (usize::from(short), 1),
        };
        *bytes = &bytes[size..];
        length
    };
    let (shared, own) = (length(), length());
    let (suffix, rest) = bytes.split_at(own);
    *bytes = rest;
    (shared, suffix)
}

struct Cursor<'a> {
    rest: &'a [u8],
    key: Vec<u8>,
    next: u32,
}

impl Cursor<'_> {
    /// Moves to the next key, and returns its index.
    fn advance(&mut self) -> Option<u32> {
        let (shared, suffix) = (!self.rest.is_empty()).then(|| entry(&mut self.rest))?;
        self.key.truncate(shared);
        self.key.extend_from_slice(suffix);
        self.next += 1;
        Some(self.next - 1)
    }
}

/// A cursor and its table's number, ordered so that the least key tops a heap.
struct Head<'a>(Cursor<'a>, usize);

impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.key.cmp(&self.0.key)
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for Head<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookups_agree_with_a_sorted_vector() {
        let key = |n: usize| format!("{}{n}", "x".repeat(n * 37 % 600)).into_bytes();
        let scratch = &Scratch::MEMORY;
        for count in [0, 1, 16, 17, 200] {
            let mut keys: Vec<_> = (0..count).map(key).collect();
            keys.sort();
            let mut writer = SortedWriter::new(scratch);
            keys.iter().for_each(|key| _ = writer.push(key));
            let [entries, restarts] =
                [writer.entries, writer.restarts].map(|s| s.finish().unwrap());
            let table = Sorted { entries: &entries, restarts: bytemuck::cast_slice(&restarts) };
            for probe in (0..250).map(key).chain([vec![], vec![255]]) {
                let expected = keys.binary_search(&probe).map(|i| i as u32).map_err(|i| i as u32);
                assert_eq!(table.search(&probe), expected);
                assert!(expected.map_or(true, |index| table.get(index) == probe));
            }
        }
    }
}

//! The self-join: every pair of a collection's items, compared once on the batch kernel.
//!
//! Items are taken in id order. One that is in no group yet *leads* a group of the later ones near
//! it. Each member is thus near the leader itself, the groups do not depend on how the items are
//! stored, and a crowd of equal codes drops out of the scan as soon as its leader has been seen.

use std::ops::Range;

use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::{Pool, list};
use crate::domain::{Blobs, Code, Error, Filter, Id, Result, Width};
use crate::hamming::{
    Collector, InstructionSet, Line, Pattern, Planes, Probe, RowSet, Scanner, TILE,
};
use crate::picture::Thumbnail;
use crate::store::{Collection, Segment};

/// The leaders that share one scan.
const ROUND: usize = 256;

/// The memory for the join's copy of the codes, and for where each item is.
const MAX_BYTES: usize = 1 << 30;

/// How far from its leader a member of each kind may be.
#[derive(Clone, Copy)]
pub struct Radii {
    pub copy: u32,
    pub similar: u32,
}

impl Radii {
    /// A copy has its pixels to vouch for it, so by default it is sought much further out.
    pub fn new(max_distance: Option<u32>, width: Width) -> Self {
        let share = |parts| max_distance.unwrap_or(width.bits() as u32 * 5 / parts);
        Self { copy: share(16), similar: share(32) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kinship {
    Copy,
    Similar,
}

/// Rows of a [`Join`], which [`Join::describe`] turns into ids.
pub struct Group {
    pub kinship: Kinship,
    pub leader: u32,
    pub members: Vec<u32>,
}

pub struct Join<'a> {
    collection: &'a Collection,
    /// The rows are the items in id order.
    items: Vec<(&'a Segment, u32)>,
    width: Width,
    codes: Vec<u8>,
    lines: Vec<Line>,
    radii: Radii,
    /// The rows that may yet lead or join a group.
    open: RowSet,
    /// Rows in a group of similar pictures. Those with thumbnails stay open, to find their copies.
    similar: RowSet,
    next: usize,
}

impl<'a> Join<'a> {
    pub fn new(
        collection: &'a Collection,
        filter: Option<&'a Filter>,
        radii: Radii,
    ) -> Result<Self> {
        let width = collection.width;
        Self::check_size(if filter.is_none() { collection.count() } else { 0 }, width)?;
        let items: Vec<_> =
            list(collection, filter, "", None).take(most_items(width) + 1).collect();
        Self::check_size(items.len() as u64, width)?;

        let mut codes = vec![0; items.len() * width.bytes()];
        for (code, (segment, rank)) in codes.chunks_exact_mut(width.bytes()).zip(&items) {
            code.copy_from_slice(segment.code(*rank).as_bytes());
        }
        let lines = Planes::lines_of(width, &codes);
        let (mut open, similar) = (RowSet::empty(items.len()), RowSet::empty(items.len()));
        open.invert();
        Ok(Self { collection, items, width, codes, lines, radii, open, similar, next: 0 })
    }

    pub fn check_size(items: u64, width: Width) -> Result<()> {
        if items <= most_items(width) as u64 {
            return Ok(());
        }
        Err(Error::precondition(format!(
            "at most {} items of {width} bits can be compared at once; narrow them with a filter",
            most_items(width)
        )))
    }

    /// About the share of the pairs that have been compared, and always less than 1.
    pub fn progress(&self) -> f64 {
        let left = (self.items.len() - self.next) as f64 / self.items.len().max(1) as f64;
        (1.0 - left * left).min(0.999)
    }

    /// The groups of the next few leaders, or `None` at the end. Searches get their turns between rounds.
    pub fn next_round(&mut self, pool: &Pool) -> Option<Vec<Group>> {
        let rest =
            (self.next as u32..self.items.len() as u32).filter(|&row| self.open.contains(row));
        let leaders: Vec<_> = rest.take(ROUND).collect();
        self.next = leaders.last().map_or(self.items.len(), |&last| last as usize + 1);
        let first_tile = *leaders.first()? as usize / TILE;
        let near = pool.run(|instructions| self.scan(&leaders, first_tile, instructions));
        Some(
            leaders
                .into_iter()
                .zip(near)
                .flat_map(|(leader, near)| self.lead(leader, &near))
                .collect(),
        )
    }

    /// A row's id, and its distance from a leader.
    pub fn describe(&self, row: u32, leader: u32) -> (Id, u32) {
        let (segment, rank) = self.items[row as usize];
        (segment.id(rank), self.distance(row, leader))
    }

    /// For each leader, the later open rows that are within reach.
    fn scan(
        &self,
        leaders: &[u32],
        first_tile: usize,
        instructions: InstructionSet,
    ) -> Vec<RoaringBitmap> {
        let planes = Planes::new(&self.lines, self.width, self.items.len())
            .expect("they were made for these rows");
        let pattern = |&row: &u32| {
            let code = Code::new(self.code(row).to_vec(), self.width).expect("it was stored");
            Pattern::new(&code, self.width)
        };
        let patterns: Vec<_> = leaders.par_iter().with_min_len(32).map(pattern).collect();
        let reach = |row: u32| {
            let (segment, rank) = self.items[row as usize];
            if segment.has_blobs(rank) { self.radii.copy } else { self.radii.similar }
        };
        let scan = |tiles: Range<usize>| {
            let mut near: Vec<_> = (leaders.iter())
                .map(|&leader| Near { leader, radius: reach(leader), rows: RoaringBitmap::new() })
                .collect();
            let probes = patterns.iter().zip(&mut near);
            let mut probes: Vec<_> =
                probes.map(|(pattern, near)| Probe::new(pattern, Some(&self.open), near)).collect();
            Scanner::new(instructions).scan(planes, tiles, &mut probes);
            near.into_iter().map(|near| near.rows).collect()
        };
        let shard = (planes.tiles() - first_tile).div_ceil(8 * rayon::current_num_threads()).max(8);
        let starts = (first_tile..planes.tiles()).into_par_iter().step_by(shard);
        let unite = |a: Vec<_>, b: Vec<_>| {
            a.into_iter().zip(b).map(|(a, b): (RoaringBitmap, RoaringBitmap)| a | b).collect()
        };
        starts
            .map(|start| scan(start..planes.tiles().min(start + shard)))
            .reduce_with(unite)
            .unwrap_or_default()
    }

    /// Forms a leader's groups, unless an earlier leader of its round has taken it.
    fn lead(&mut self, leader: u32, near: &RoaringBitmap) -> Vec<Group> {
        if !self.open.contains(leader) || near.is_empty() {
            return Vec::new();
        }
        let (mut copies, mut similar) = (Vec::new(), Vec::new());
        let (pixels, is_free) = (self.thumbnail(leader), !self.similar.contains(leader));
        for row in near {
            if !self.open.contains(row) {
                continue;
            }
            let theirs = self.thumbnail(row);
            if Thumbnail::are_copies(&pixels, &theirs) {
                copies.push(row);
                self.open.remove(row);
            } else if is_free
                && !self.similar.contains(row)
                && self.distance(row, leader) <= self.radii.similar
            {
                similar.push(row);
                self.similar.extend([row]);
                if theirs.is_empty() {
                    self.open.remove(row);
                }
            }
        }
        let groups = [(Kinship::Copy, copies), (Kinship::Similar, similar)].into_iter();
        groups
            .filter(|(_, members)| !members.is_empty())
            .map(|(kinship, members)| Group { kinship, leader, members })
            .collect()
    }

    fn code(&self, row: u32) -> &[u8] {
        &self.codes[row as usize * self.width.bytes()..][..self.width.bytes()]
    }

    fn distance(&self, a: u32, b: u32) -> u32 {
        Code::distance_between(self.code(a), self.code(b))
    }

    fn thumbnail(&self, row: u32) -> Blobs {
        let (segment, rank) = self.items[row as usize];
        self.collection.blobs(segment, rank)
    }
}

fn most_items(width: Width) -> usize {
    MAX_BYTES / (2 * width.bytes() + 32)
}

struct Near {
    leader: u32,
    radius: u32,
    rows: RoaringBitmap,
}

impl Collector for Near {
    fn bound(&self) -> u32 {
        self.radius
    }

    fn offer(&mut self, row: u32, _: u32) {
        if row > self.leader {
            self.rows.insert(row);
        }
    }
}

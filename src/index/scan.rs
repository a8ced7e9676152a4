//! Runs a batch of queries over a collection, in chunks, on all the pool's threads.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;

use super::plan;
use super::shortlist::{Scope, Search, Shortlist};
use super::{Match, Query};
use crate::hamming::{InstructionSet, Probe, Scanner, TILE};
use crate::store::Collection;

/// The tiles in a chunk: small enough to share out evenly, long enough to stream.
const CHUNK: usize = 128;

/// Waking a thread pays once there are about this many bits of code to compare.
const WORTH_A_THREAD: usize = 16 << 20;

/// Some tiles of one part, for the queries that sweep them.
struct Chunk {
    part: usize,
    tiles: Range<usize>,
}

/// Each query's matches, nearest first. Call it on a thread of the pool. Once `is_wanted` says no,
/// it ends soon with matches that mean nothing.
pub(super) fn search(
    collection: &Collection,
    queries: &[&Query],
    instructions: InstructionSet,
    is_wanted: &(dyn Fn() -> bool + Sync),
) -> Vec<Vec<Match>> {
    let (parts, scanner) = (&collection.parts, || Scanner::new(instructions));
    let searches: Vec<_> = queries.iter().map(|q| Search::new(q, collection.width)).collect();

    // Scopes are by part, then by query. Planning is split only if there is some to do.
    let plain = queries.iter().all(|query| query.filter.is_none())
        && parts.iter().all(|part| part.segment.cells().is_none());
    let grain = if plain { usize::MAX } else { 4 };
    let scopes: Option<Vec<_>> = (0..parts.len() * searches.len())
        .into_par_iter()
        .with_min_len(grain)
        .map_init(scanner, |scanner, index| {
            (plain || is_wanted()).then(|| {
                let mut scope =
                    Scope::new(&searches[index % searches.len()], parts, index / searches.len());
                plan::glance(&mut scope, scanner);
                scope
            })
        })
        .collect();
    let Some(scopes) = scopes else { return Vec::new() };
    let sharing = queries.len().min(4);
    let sweeps_from: Vec<_> = (scopes.par_iter().with_min_len(grain))
        .map_init(scanner, |scanner, scope| plan::visit_or_defer(scope, sharing, scanner))
        .collect();

    let sweep = Sweep::new(collection, &scopes, &sweeps_from);
    let bits = sweep.chunks.iter().map(|chunk| chunk.tiles.len()).sum::<usize>()
        * (TILE * collection.width.bits() * queries.len());
    let threads = (bits / WORTH_A_THREAD).min(sweep.chunks.len()).min(rayon::current_num_threads());
    rayon::scope(|helpers| {
        (1..threads).for_each(|_| helpers.spawn(|_| sweep.work(scanner(), is_wanted)));
        sweep.work(scanner(), is_wanted);
    });

    searches.par_iter().with_min_len(16).map(|search| search.matches(parts)).collect()
}

struct Sweep<'a> {
    collection: &'a Collection,
    scopes: &'a [Scope<'a>],
    sweeps_from: &'a [usize],
    chunks: Vec<Chunk>,
    next: AtomicUsize,
}

impl<'a> Sweep<'a> {
    fn new(collection: &'a Collection, scopes: &'a [Scope<'a>], sweeps_from: &'a [usize]) -> Self {
        let mut sweep =
            Self { collection, scopes, sweeps_from, chunks: Vec::new(), next: AtomicUsize::new(0) };
        // The largest part gives the tightest bound, so it goes first.
        let mut order = Vec::from_iter(0..collection.parts.len());
        order.sort_by_key(|&part| std::cmp::Reverse(collection.parts[part].segment.rows()));
        for part in order {
            // No chunk straddles a tile at which a query joins the sweep.
            let mut edges = sweeps_from[sweep.scopes_of(part)].to_vec();
            edges.push(collection.parts[part].segment.planes().tiles());
            edges.sort_unstable();
            for span in edges.windows(2) {
                let chunk = |start| Chunk { part, tiles: start..span[1].min(start + CHUNK) };
                sweep.chunks.extend((span[0]..span[1]).step_by(CHUNK).map(chunk));
            }
        }
        sweep
    }

    fn scopes_of(&self, part: usize) -> Range<usize> {
        let queries = self.scopes.len() / self.collection.parts.len();
        part * queries..(part + 1) * queries
    }

    /// Takes chunks until there are none left, keeping its shortlists for as long as the part lasts.
    fn work(&self, mut scanner: Scanner, is_wanted: &dyn Fn() -> bool) {
        let (mut part, mut shortlists) = (None, Vec::new());
        while let Some(chunk) = self.chunks.get(self.next.fetch_add(1, Relaxed))
            && is_wanted()
        {
            let scopes = self.scopes_of(chunk.part);
            if part.replace(chunk.part) != Some(chunk.part) {
                shortlists = self.scopes[scopes.clone()].iter().map(Shortlist::new).collect();
            }
            let mut probes: Vec<_> = (shortlists.iter_mut().zip(&self.sweeps_from[scopes]))
                .filter(|&(_, &from)| from <= chunk.tiles.start)
                .map(|(shortlist, _)| {
                    let scope = shortlist.scope;
                    Probe::new(&scope.search.pattern, scope.mask(), shortlist)
                })
                .collect();
            let planes = self.collection.parts[chunk.part].segment.planes();
            scanner.scan(planes, chunk.tiles.clone(), &mut probes);
        }
    }
}

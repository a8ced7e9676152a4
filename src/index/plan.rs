//! Which tiles of a segment a query has to read.
//!
//! Cells and narrow filters each rule tiles out. If few are left the query visits them by itself;
//! otherwise it joins the *sweep* of the whole segment, which is faster for each tile.

use std::ops::Range;

use rayon::prelude::*;

use super::shortlist::{Scope, Shortlist};
use crate::hamming::{Probe, Scanner};

/// A tile read out of order costs about as much as this many in a lone query's sweep.
const VISIT_COST: usize = 3;

/// More tiles than this, scattered over one segment, are shared among the threads.
const VISITS_A_THREAD: usize = 128;

/// A first look at the nearest cell reads no more tiles than this.
const GLANCE: usize = 16;

/// Scans the nearest cell, if there are cells, since that gives the bound that rules others out.
pub(super) fn glance(scope: &mut Scope<'_>, scanner: &mut Scanner) {
    if let Some(cells) = scope.part.segment.cells() {
        let nearest = cells.nearest(&scope.search.pattern, scanner);
        let tiles = nearest.start..nearest.end.min(nearest.start + GLANCE);
        visit(scope, [tiles.clone()], scanner);
        scope.visited = tiles;
    }
}

/// Visits the scope's tiles if they are few, and returns the tile from which it needs the sweep.
/// `sharing` is how many times cheaper the sweep is for being shared.
pub(super) fn visit_or_defer(scope: &Scope<'_>, sharing: usize, scanner: &mut Scanner) -> usize {
    let segment = &scope.part.segment;
    let all = segment.planes().tiles();
    let is_few = |tiles: usize, of: usize| tiles * VISIT_COST * sharing <= of;

    if let Some(mask) = scope.mask() {
        let tiles: Vec<_> = mask.tiles().map(|tile| tile..tile + 1).collect();
        if is_few(tiles.len(), all) {
            if tiles.len() <= VISITS_A_THREAD {
                visit(scope, tiles, scanner);
            } else {
                tiles.par_chunks(VISITS_A_THREAD).for_each_init(
                    || scanner.another(),
                    |scanner, tiles| visit(scope, tiles.iter().cloned(), scanner),
                );
            }
            return all;
        }
    }
    let Some(cells) = segment.cells() else { return 0 };
    let end = cells.end_tile();
    let mut runs = cells.within(&scope.search.pattern, scope.search.bound(), scanner);
    // Neighbouring cells share a tile, and the last may share one with the loose rows.
    let mut covered = 0;
    for run in &mut runs {
        *run = run.start.max(covered).min(end)..run.end.min(end);
        covered = run.end;
    }
    if !is_few(runs.iter().map(Range::len).sum(), end) {
        return 0;
    }
    visit(scope, runs, scanner);
    end
}

fn visit(scope: &Scope<'_>, runs: impl IntoIterator<Item = Range<usize>>, scanner: &mut Scanner) {
    let planes = scope.part.segment.planes();
    let mut shortlist = Shortlist::new(scope);
    let mut probe = [Probe::new(&scope.search.pattern, scope.mask(), &mut shortlist)];
    for tiles in runs {
        if tiles.start < scope.visited.start || tiles.end > scope.visited.end {
            scanner.scan(planes, tiles, &mut probe);
        }
    }
}

//! Parts a collection into groups of copies, of edits and of similar pictures, or finds what each of
//! its items has in another collection.
//!
//! Copies come first, and from then on the best file of a group of copies stands for them all. A
//! group forms around one item that the others are compared with, so chains do not merge.

mod edits;
mod rows;

use std::collections::HashMap;

use itertools::Itertools;
use rayon::prelude::*;

use self::rows::Rows;
use super::{CANDIDATES, Kind, Query, Radii, Source, are_copies};
use crate::blocking;
use crate::domain::{Filter, Id, Result};
use crate::hamming::RowSet;
use crate::index::Pool;
use crate::store::Collection;

/// The rows that share one scan.
const ROUND: usize = 256;
/// The comparisons of pixels, for each thread, between two reports of progress.
const COMPARED_AT_ONCE: usize = 8;

#[derive(Clone, Copy)]
pub struct Set<'a> {
    pub collection: &'a Collection,
    pub filter: Option<&'a Filter>,
}

pub struct Group<'a> {
    pub kind: Kind,
    /// At least two. They are read as they are taken.
    pub members: &'a mut dyn Iterator<Item = Member>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: Id,
    /// From the first member.
    pub distance: u32,
    /// Of the comparison that put it in the group: 1 for a copy, and 0 if it is only similar.
    pub score: f32,
    pub source: Option<Source>,
}

/// Takes the results. An error stops the work.
pub trait Report {
    fn group(&mut self, group: Group) -> Result<()>;

    /// Called often, with a share that never falls and stays below 1.
    fn progress(&mut self, share: f64) -> Result<()>;
}

/// Pixels are compared on `threads` threads of a low priority.
pub fn find_groups(
    set: Set,
    against: Option<Set>,
    radii: Radii,
    (pool, threads): (&Pool, usize),
    report: &mut dyn Report,
) -> Result<()> {
    let threads = blocking::thread_pool("duplicates", threads)?;
    let sets = [set].into_iter().chain(against).collect_vec();
    let rows = &Rows::new(&sets, pool, &threads, report)?;
    let mut job = Job { rows, radii, threads: &threads, report, stage: [0.0; 2], done: 0.0 };
    if against.is_some() {
        return job.across();
    }
    let mut distinct = rows.of_set(0);
    let mut pictures = rows.pictures(&distinct);
    // Aligning takes nearly all the time where there are pictures.
    let weight = f64::from(pictures.count() > 0);
    job.begin(0.1 * weight);
    job.copies(&mut distinct, &mut pictures)?;
    job.begin(0.95 * weight);
    let edit_groups = job.edits(&pictures)?;
    job.begin(1.0);
    job.similar(distinct, &edit_groups)
}

struct Job<'a> {
    rows: &'a Rows<'a>,
    radii: Radii,
    threads: &'a rayon::ThreadPool,
    report: &'a mut dyn Report,
    /// The shares of the whole at which this stage begins and ends, and how much of it is done.
    stage: [f64; 2],
    done: f64,
}

impl Job<'_> {
    fn begin(&mut self, end: f64) {
        (self.stage, self.done) = ([self.stage[1], end], 0.0);
    }

    /// Fails once nobody waits for the result.
    fn tick(&mut self) -> Result<()> {
        let [start, end] = self.stage;
        self.report.progress((start + (end - start) * self.done).min(0.999))
    }

    fn send(&mut self, kind: Kind, members: impl IntoIterator<Item = (u32, f32)>) -> Result<()> {
        let (rows, mut members) = (self.rows, members.into_iter().peekable());
        let &(first, _) = members.peek().expect("a group has members");
        let members = &mut members.map(|(row, score)| rows.member(row, first, score));
        self.report.group(Group { kind, members })
    }

    /// The results of comparisons that are made in parallel, in order.
    fn compare<T: Sync, U: Send>(
        &mut self,
        inputs: &[T],
        compare: impl Fn(&T) -> U + Sync,
    ) -> Result<Vec<U>> {
        let mut results = Vec::with_capacity(inputs.len());
        for some in inputs.chunks(COMPARED_AT_ONCE * self.threads.current_num_threads()) {
            self.threads.install(|| results.par_extend(some.par_iter().map(&compare)));
            self.tick()?;
        }
        Ok(results)
    }

    /// Each open row in turn leads a group of the later ones within `radius` that `choose` takes,
    /// which closes them. A crowd of equal codes thus leaves the scan once its leader has been seen.
    fn lead(
        &mut self,
        kind: Kind,
        open: &mut RowSet,
        radius: u32,
        mut choose: impl FnMut(&mut Self, u32, Vec<u32>) -> Result<Vec<u32>>,
    ) -> Result<()> {
        let (score, all) = (f32::from(kind == Kind::Copy), open.iter().collect_vec());
        let mut rest = all.iter().copied();
        while rest.len() > 0 {
            let leaders = rest.by_ref().filter(|&row| open.contains(row)).take(ROUND).collect_vec();
            let near = self.rows.join.later_within(&leaders, open, radius);
            for (leader, near) in leaders.into_iter().zip(near) {
                if near.is_empty() || !open.contains(leader) {
                    continue;
                }
                let near = near.into_iter().filter(|&row| open.contains(row)).collect();
                let members = choose(self, leader, near)?;
                if !members.is_empty() {
                    members.iter().for_each(|&row| open.remove(row));
                    self.send(kind, [leader].into_iter().chain(members).map(|row| (row, score)))?;
                }
            }
            self.done = 1.0 - (rest.len() as f64 / all.len() as f64).powi(2);
            self.tick()?;
        }
        Ok(())
    }

    /// Takes all but the best of each group out of both sets.
    fn copies(&mut self, distinct: &mut RowSet, pictures: &mut RowSet) -> Result<()> {
        let rows = self.rows;
        self.lead(Kind::Copy, pictures, self.radii.copy, |job, leader, mut near| {
            near.retain(|&row| rows.may_be_copies(leader, row));
            near.sort_by_cached_key(|&row| rows.join.distance(leader, row));
            let mut copies = Vec::new();
            let Some(ours) = near.first().and_then(|_| rows.evidence(leader)) else {
                return Ok(copies);
            };
            // Pages of one form all look alike, so the search ends once it stops finding.
            for some in near.chunks(CANDIDATES) {
                let is_copy =
                    |&row: &u32| rows.evidence(row).is_some_and(|e| are_copies(&ours, &e));
                let (verdicts, before) = (job.compare(some, is_copy)?, copies.len());
                copies.extend(some.iter().zip(verdicts).filter(|pair| pair.1).map(|pair| pair.0));
                if copies.len() == before {
                    break;
                }
            }
            copies.iter().for_each(|&row| distinct.remove(row));
            copies.sort_unstable();
            Ok(copies)
        })
    }

    fn similar(&mut self, mut open: RowSet, edit_groups: &HashMap<u32, u32>) -> Result<()> {
        self.lead(Kind::Similar, &mut open, self.radii.similar, |_, leader, mut near| {
            if let Some(group) = edit_groups.get(&leader) {
                near.retain(|row| edit_groups.get(row) != Some(group));
            }
            Ok(near)
        })
    }

    /// For each row of the first set, a group of each kind that it has in the second.
    fn across(&mut self) -> Result<()> {
        let (rows, Radii { edit, similar, .. }) = (self.rows, self.radii);
        let (ours, theirs) = (rows.of_set(0), rows.of_set(1));
        let (pictures, all) = (rows.pictures(&theirs), ours.iter().collect_vec());
        self.begin(1.0);
        for (number, round) in all.chunks(ROUND).enumerate() {
            self.done = (number * ROUND) as f64 / all.len() as f64;
            let nearest = rows.join.nearest(round, &pictures, edit, CANDIDATES);
            let verified =
                self.compare(&round.iter().zip(nearest).collect_vec(), |(row, near)| {
                    let Some(query) = rows.evidence(**row).map(Query::new) else {
                        return Vec::new();
                    };
                    let verdict = |&other| Some((other, query.verdict(&rows.evidence(other)?)?));
                    near.iter().sorted().filter_map(verdict).collect()
                })?;
            let within = rows.join.later_within(round, &theirs, similar);
            for (&row, verified, mut within) in itertools::izip!(round, verified, within) {
                for kind in [Kind::Copy, Kind::Edit] {
                    let of_kind = verified.iter().filter(|(_, verdict)| verdict.0 == kind);
                    let members =
                        of_kind.map(|&(row, (_, shared))| (row, shared.score)).collect_vec();
                    if !members.is_empty() {
                        members.iter().for_each(|&(row, _)| _ = within.remove(row));
                        self.send(kind, [(row, 1.0)].into_iter().chain(members))?;
                    }
                }
                if !within.is_empty() {
                    self.send(
                        Kind::Similar,
                        [row].into_iter().chain(within).map(|row| (row, 0.0)),
                    )?;
                }
            }
        }
        Ok(())
    }
}

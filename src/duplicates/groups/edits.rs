//! Groups of edits.
//!
//! Being an edit is not transitive: two crops of a photo may share nothing. So each picture is first
//! aligned with its nearest, and the one with the most edits, usually the original, becomes a centre.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::{Job, ROUND};
use crate::domain::Result;
use crate::duplicates::{Kind, Query};
use crate::hamming::RowSet;

/// The nearest pictures that each is aligned with. A pair has two chances, one from either side.
const NEIGHBOURS: usize = 12;

/// For each row, those that it has been aligned with, and the scores.
type Links = BTreeMap<u32, BTreeMap<u32, f32>>;

impl Job<'_> {
    /// Returns the centre of each member's group.
    pub(super) fn edits(&mut self, pictures: &RowSet) -> Result<HashMap<u32, u32>> {
        let links = self.links(pictures)?;
        let (mut centres, mut groups) = (HashMap::new(), Links::new());
        for (&centre, near) in links.iter().sorted_by_key(|(_, near)| Reverse(near.len())) {
            if !centres.contains_key(&centre) && near.keys().any(|row| !centres.contains_key(row)) {
                let members = self.around(centre, &links, &centres)?;
                centres.extend(members.keys().map(|&row| (row, centre)));
                groups.insert(centre, members);
            }
        }
        // What is left is linked only to members of groups, and joins that of its best link.
        for (&row, near) in &links {
            if !centres.contains_key(&row) {
                let (other, &score) =
                    near.iter().max_by(|a, b| a.1.total_cmp(b.1)).expect("it has one");
                let centre = centres[other];
                groups.entry(centre).or_default().insert(row, score);
                centres.insert(row, centre);
            }
        }
        for members in groups.into_values().sorted_by_key(|members| members.keys().next().copied())
        {
            self.send(Kind::Edit, members)?;
        }
        Ok(centres)
    }

    fn links(&mut self, pictures: &RowSet) -> Result<Links> {
        let (rows, all, mut links) = (self.rows, pictures.iter().collect_vec(), Links::new());
        // Short rounds spare more of the pairs that have been aligned from the other side.
        const SHORT_ROUND: usize = ROUND / 8;
        for (number, round) in all.chunks(SHORT_ROUND).enumerate() {
            self.done = (number * SHORT_ROUND) as f64 / all.len() as f64;
            let nearest = rows.join.nearest(round, pictures, self.radii.edit, NEIGHBOURS);
            let found =
                self.compare(&round.iter().zip(nearest).collect_vec(), |&(row, ref near)| {
                    let Some(query) = rows.evidence(*row).map(Query::new) else {
                        return Vec::new();
                    };
                    let is_new =
                        |other: &&u32| links.get(row).is_none_or(|l| !l.contains_key(other));
                    let align =
                        |&other| Some((*row, other, query.overlap(&rows.evidence(other)?)?.score));
                    near.iter().filter(is_new).filter_map(align).collect()
                })?;
            for (a, b, score) in found.into_iter().flatten() {
                links.entry(a).or_default().insert(b, score);
                links.entry(b).or_default().insert(a, score);
            }
        }
        Ok(links)
    }

    /// A centre, and the free rows that align with it. Its own nearest are few, so those that are
    /// linked to a member are tried too.
    fn around(
        &mut self,
        centre: u32,
        links: &Links,
        taken: &HashMap<u32, u32>,
    ) -> Result<BTreeMap<u32, f32>> {
        let (rows, mut members) = (self.rows, links[&centre].clone());
        members.retain(|row, _| !taken.contains_key(row));
        let mut newest = members.keys().copied().collect_vec();
        members.insert(centre, 1.0);
        let mut tried: HashSet<_> = members.keys().copied().collect();
        let query = rows.evidence(centre).map(Query::new);
        while !newest.is_empty() {
            let next = newest.iter().flat_map(|row| links[row].keys().copied());
            let next =
                next.filter(|row| !taken.contains_key(row) && tried.insert(*row)).collect_vec();
            let align = |&row: &u32| {
                let (query, theirs) = (query.as_ref()?, rows.evidence(row)?);
                let reversed = || Query::new(rows.evidence(row)?).overlap(&query.evidence);
                Some((row, query.overlap(&theirs).or_else(reversed)?.score))
            };
            let found = self.compare(&next, align)?.into_iter().flatten().collect_vec();
            newest = found.iter().map(|&(row, _)| row).collect();
            members.extend(found);
        }
        Ok(members)
    }
}

//! Ranks a database for each query and scores the rankings.
//!
//! A hit is right if it shares a label with the query. Equal distances keep the database's order,
//! and a query never finds its own file.

use rayon::prelude::*;
use serde::Serialize;

use crate::dataset::Labels;
use crate::domain::{Code, Progress, Unit};

/// How many of the nearest codes reranking reorders.
pub const RERANKED: usize = 1000;
/// The precision-recall curve has a point at each multiple of one over this.
const RECALL_STEPS: usize = 20;

#[derive(Clone, Debug)]
pub struct Entry {
    pub code: Code,
    pub labels: Labels,
    /// Of the picture's file.
    pub digest: [u8; 32],
}

#[derive(Clone, Debug)]
pub struct Query {
    pub entry: Entry,
    pub outputs: Vec<f32>,
}

#[derive(Debug, Serialize)]
pub struct Retrieval {
    pub queries: usize,
    pub database: usize,
    /// The queries for which the database holds no right answer. Each scores 0.
    pub unanswerable: usize,
    /// The share of the database that is right for a query: the precision of a random ranking.
    pub chance: f64,
    pub hamming: Scores,
    /// With the nearest codes reordered by their agreement with the query's real outputs.
    pub reranked: Scores,
    /// The average precision of each query, by Hamming distance.
    #[serde(skip)]
    pub by_query: Vec<f64>,
}

/// Of one ranking, or the mean of several.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Scores {
    pub map: f64,
    pub top: Vec<TopScores>,
    /// At a recall of 5%, 10% and so on.
    pub precision_by_recall: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TopScores {
    pub k: usize,
    /// Averaged over the right hits within the top `k`.
    pub map: f64,
    pub precision: f64,
}

impl Query {
    /// The places of the database's entries, nearest first.
    pub fn rank(&self, database: &[&Entry]) -> Vec<usize> {
        let mut by_distance = vec![Vec::new(); self.outputs.len() + 1];
        for (place, entry) in database.iter().enumerate() {
            if entry.digest != self.entry.digest {
                by_distance[self.entry.code.distance(&entry.code) as usize].push(place);
            }
        }
        by_distance.concat()
    }

    fn rerank(&self, ranking: &mut [usize], database: &[&Entry]) {
        let score = |&place: &usize| (database[place].code.agreement(&self.outputs), place);
        let mut scored: Vec<_> = ranking.iter().take(RERANKED).map(score).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranking.iter_mut().zip(scored).for_each(|(slot, (_, place))| *slot = place);
    }
}

impl Retrieval {
    /// The name of each score, its value by Hamming distance, and its value after reranking.
    pub fn rows(&self) -> impl Iterator<Item = (String, f64, f64)> {
        let both = self.hamming.named().zip(self.reranked.named());
        both.map(|((name, hamming), (_, reranked))| (name, hamming, reranked))
    }

    /// There must be at least one query.
    pub fn measure(
        queries: &[&Query],
        database: &[&Entry],
        depths: &[usize],
        progress: &dyn Progress,
    ) -> Self {
        progress.start("Ranking", Some(queries.len() as u64), Unit::Items);
        let score = |query: &&Query| {
            let right: Vec<_> =
                database.iter().map(|entry| entry.labels.similar(&query.entry.labels)).collect();
            let judge = |ranking: &[usize]| Vec::from_iter(ranking.iter().map(|&at| right[at]));
            let mut ranking = query.rank(database);
            let hits = judge(&ranking);
            let chance = hits.iter().filter(|&&hit| hit).count() as f64 / hits.len().max(1) as f64;
            query.rerank(&mut ranking, database);
            progress.advance(1);
            (chance, (Scores::of(&hits, depths), Scores::of(&judge(&ranking), depths)))
        };
        let (chances, (hamming, reranked)): (Vec<_>, (Vec<_>, Vec<_>)) =
            queries.par_iter().map(score).unzip();
        progress.finish();
        Self {
            queries: queries.len(),
            database: database.len(),
            unanswerable: chances.iter().filter(|&&chance| chance == 0.0).count(),
            chance: chances.iter().sum::<f64>() / queries.len() as f64,
            by_query: hamming.iter().map(|scores| scores.map).collect(),
            hamming: Scores::mean(&hamming),
            reranked: Scores::mean(&reranked),
        }
    }
}

impl Scores {
    /// Each single score with its usual name.
    fn named(&self) -> impl Iterator<Item = (String, f64)> {
        let maps = self.top.iter().map(|top| (format!("mAP@{}", top.k), top.map));
        let precisions = self.top.iter().map(|top| (format!("precision@{}", top.k), top.precision));
        [("mAP".into(), self.map)].into_iter().chain(maps).chain(precisions)
    }

    /// `hits` says, for each place of a ranking, whether what stands there is right.
    fn of(hits: &[bool], depths: &[usize]) -> Self {
        let ranks: Vec<_> = (1..).zip(hits).filter_map(|(rank, hit)| hit.then_some(rank)).collect();
        let precision = |index: usize| (index + 1) as f64 / ranks[index] as f64;
        let average =
            |count| (0..count).fold(0.0, |sum, i| sum + precision(i)) / count.max(1) as f64;
        let top = |&k: &usize| {
            let found = ranks.partition_point(|&rank: &usize| rank <= k);
            TopScores {
                k,
                map: average(found),
                precision: found as f64 / k.min(hits.len()).max(1) as f64,
            }
        };
        let at_recall = |step: usize| {
            (step * ranks.len()).div_ceil(RECALL_STEPS).checked_sub(1).map_or(0.0, precision)
        };
        Self {
            map: average(ranks.len()),
            top: depths.iter().map(top).collect(),
            precision_by_recall: (1..=RECALL_STEPS).map(at_recall).collect(),
        }
    }

    fn mean(all: &[Self]) -> Self {
        let mean =
            |part: &dyn Fn(&Self) -> f64| all.iter().map(part).sum::<f64>() / all.len() as f64;
        let top = |(index, first): (usize, &TopScores)| TopScores {
            k: first.k,
            map: mean(&|scores| scores.top[index].map),
            precision: mean(&|scores| scores.top[index].precision),
        };
        let at_recall = |step: usize| mean(&|scores| scores.precision_by_recall[step]);
        Self {
            map: mean(&|scores| scores.map),
            top: all[0].top.iter().enumerate().map(top).collect(),
            precision_by_recall: (0..RECALL_STEPS).map(at_recall).collect(),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::domain::Silent;

    pub fn entry(outputs: &[f32], labels: &[usize], file: u8) -> Entry {
        Entry {
            code: Code::from_outputs(outputs),
            labels: Labels(labels.into()),
            digest: [file; 32],
        }
    }

    #[test]
    fn scores_match_a_worked_example() {
        let scores = Scores::of(&[true, false, true, false, false, true], &[2, 4, 99]);
        let whole = (1.0 + 2.0 / 3.0 + 0.5) / 3.0;
        assert_eq!(scores.map, whole);
        let top = scores.top.iter().map(|top| (top.map, top.precision));
        assert_eq!(Vec::from_iter(top), [(1.0, 0.5), ((1.0 + 2.0 / 3.0) / 2.0, 0.5), (whole, 0.5)]);
        assert_eq!([5, 6, 19].map(|step| scores.precision_by_recall[step]), [1.0, 2.0 / 3.0, 0.5]);
    }

    #[test]
    fn a_query_skips_its_own_file_and_reranking_trusts_its_surer_bits() {
        let outputs = vec![0.1, 2.0];
        let query = Query { entry: entry(&outputs, &[0, 5], 1), outputs };
        let database = [
            entry(&[1.0, 1.0], &[0], 1),
            entry(&[1.0, -1.0], &[1], 2),
            entry(&[-1.0, 1.0], &[5], 3),
        ];
        let measured = Retrieval::measure(&[&query], &database.each_ref(), &[], &Silent);
        assert_eq!((measured.hamming.map, measured.reranked.map, measured.chance), (0.5, 1.0, 0.5));
    }

    #[test]
    fn a_query_with_no_right_answer_scores_zero_and_is_counted() {
        let query = |label| Query { entry: entry(&[1.0], &[label], 0), outputs: vec![1.0] };
        let measured =
            Retrieval::measure(&[&query(0), &query(9)], &[&entry(&[1.0], &[0], 1)], &[1], &Silent);
        assert_eq!((measured.hamming.map, measured.hamming.top[0].map), (0.5, 0.5));
        assert_eq!(measured.unanswerable, 1);
    }
}

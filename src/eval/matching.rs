//! Pair matching: the false positives of the distance threshold that finds 95% of similar pairs.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

const RECALL: f64 = 0.95;

#[derive(Debug, PartialEq, Serialize)]
pub struct Matching {
    pub similar: usize,
    pub dissimilar: usize,
    /// The least distance within which 95% of the similar pairs lie.
    pub threshold: u32,
    /// The share of dissimilar pairs accepted. Of the pairs at the threshold itself, only as large
    /// a share counts as the recall needs, so that short codes do not pay for their ties.
    pub false_positives_at_95_recall: f64,
}

impl Matching {
    /// From the distance of each pair and whether it is similar. Both kinds must occur.
    pub fn of(pairs: impl Iterator<Item = (u32, bool)>) -> Self {
        let mut counts = BTreeMap::<u32, [usize; 2]>::new();
        for (distance, similar) in pairs {
            counts.entry(distance).or_default()[usize::from(similar)] += 1;
        }
        let [dissimilar, similar] = [0, 1].map(|kind| counts.values().map(|n| n[kind]).sum());
        let (mut missing, mut accepted, mut threshold) = (RECALL * similar as f64, 0.0, 0);
        for (distance, [wrong, right]) in counts {
            threshold = distance;
            accepted += wrong as f64 * (missing / right as f64).min(1.0);
            missing -= right as f64;
            if missing <= 0.0 {
                break;
            }
        }
        let false_positives_at_95_recall = accepted / dissimilar as f64;
        Self { similar, dissimilar, threshold, false_positives_at_95_recall }
    }
}

impl fmt::Display for Matching {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { similar, dissimilar, threshold, false_positives_at_95_recall: rate } = self;
        write!(
            f,
            "a distance of {threshold} finds 95% of {similar} similar pairs, and {:.1}% of \
             {dissimilar} dissimilar ones",
            100.0 * rate
        )
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    #[test]
    fn ties_at_the_threshold_count_in_proportion() {
        let runs = [(1, true, 18), (2, false, 1), (3, true, 2), (3, false, 4), (4, false, 5)];
        let pairs = runs.into_iter().flat_map(|(at, similar, n)| repeat_n((at, similar), n));
        let expected = Matching {
            similar: 20,
            dissimilar: 10,
            threshold: 3,
            false_positives_at_95_recall: 0.3,
        };
        assert_eq!(Matching::of(pairs), expected);
    }
}

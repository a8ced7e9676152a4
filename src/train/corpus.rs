//! The pictures of a run, what is known about them, and which are held out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::seq::SliceRandom;

use super::random::{Purpose, generator};
use super::{Method, Plan};
use crate::dataset::{Classes, Labels, Pair, Pairs, Photo, Sample, Set};
use crate::domain::{Error, Progress, Result};
use crate::picture::Decoder;

/// By default this share is held out, if that comes to enough for a score to mean something.
const HELD_OUT_SHARE: f64 = 0.1;
const HELD_OUT: std::ops::RangeInclusive<usize> = 100..=1000;

/// Pictures are named by their places in `photos`.
pub struct Corpus {
    /// Each distinct file once, ordered by its hash, so that names and folders change nothing.
    pub photos: Vec<Photo>,
    pub labels: Vec<Labels>,
    pub classes: usize,
    /// Every picture that is not held out.
    pub training: Vec<usize>,
    /// Those of them that have a label or stand in one of `pairs`.
    pub labelled: Vec<usize>,
    pub pairs: Vec<Pair>,
    pub held_out: Vec<usize>,
    pub held_out_pairs: Vec<Pair>,
}

impl Corpus {
    pub fn gather(plan: &Plan, progress: &dyn Progress) -> Result<Self> {
        let method = plan.settings.method;
        let (mut samples, mut pairs) = (Vec::new(), Vec::new());
        let bare = |path| Sample { path, labels: BTreeSet::new() };
        if let Some(path) = &plan.pairs {
            let table = Pairs::open(path)?;
            (samples, pairs) = (table.paths.into_iter().map(bare).collect(), table.pairs);
        }
        if let Some(path) = &plan.images {
            let set = Set::open(path)?;
            check_labels(&set, method)?;
            samples = set.samples;
        }
        if let Some(path) = &plan.unlabelled {
            samples.extend(Set::open(path)?.samples.into_iter().map(|sample| bare(sample.path)));
        }
        let paths: Vec<_> = samples.iter().map(|sample| sample.path.as_path()).collect();
        let photos = Photo::read_all(&paths, &Arc::new(Decoder::new(plan.limits)), progress)?;
        let mut corpus = Self::merge(&samples, &photos, &pairs);
        if corpus.photos.len() < 2 {
            return Err(Error::invalid("training needs at least two different pictures"));
        }
        corpus.hold_out(plan.settings.validation, plan.settings.seed);
        Ok(corpus)
    }

    fn merge(samples: &[Sample], listed: &[Photo], pairs: &[Pair]) -> Self {
        let classes = Classes::of(samples);
        let mut distinct = BTreeMap::new();
        for (sample, photo) in samples.iter().zip(listed) {
            let (_, labels) = distinct.entry(photo.digest).or_insert((photo, BTreeSet::new()));
            labels.extend(classes.labels(sample).0);
        }
        let entry = |(photo, labels): (&Photo, _)| (photo.clone(), Labels(Vec::from_iter(labels)));
        let (photos, labels): (Vec<_>, _) = distinct.into_values().map(entry).unzip();
        let place = |listed: &Photo| photos.partition_point(|photo| photo.digest < listed.digest);
        let moved = |pair: &Pair| Pair {
            first: place(&listed[pair.first]),
            second: place(&listed[pair.second]),
            ..*pair
        };
        Self {
            pairs: pairs.iter().map(moved).collect(),
            photos,
            labels,
            classes: classes.names().len(),
            training: Vec::new(),
            labelled: Vec::new(),
            held_out: Vec::new(),
            held_out_pairs: Vec::new(),
        }
    }

    /// Takes the same share of each class, or of each kind of pair.
    fn hold_out(&mut self, share: Option<f64>, seed: u64) {
        let pictures = self.labels.iter().map(|labels| labels.0.first().copied());
        let held = choose(pictures, share, seed);
        (self.held_out, self.training) = (0..self.photos.len()).partition(|at| held.contains(at));

        let held = choose(self.pairs.iter().map(|pair| Some(pair.similar.into())), share, seed);
        for (place, pair) in std::mem::take(&mut self.pairs).into_iter().enumerate() {
            if held.contains(&place) { &mut self.held_out_pairs } else { &mut self.pairs }
                .push(pair);
        }
        let paired = BTreeSet::from_iter(Pair::pictures(&self.pairs));
        let known = |at: &usize| !self.labels[*at].0.is_empty() || paired.contains(at);
        self.labelled = self.training.iter().copied().filter(known).collect();
    }
}

/// The places of the items to hold out, given the group of each. A group gives at least two, so
/// that each has a right answer among the others, or none; and so must at least two groups.
fn choose(
    groups: impl Iterator<Item = Option<usize>>,
    share: Option<f64>,
    seed: u64,
) -> BTreeSet<usize> {
    let mut members = BTreeMap::<usize, Vec<usize>>::new();
    for (place, group) in groups.enumerate() {
        group.inspect(|&group| members.entry(group).or_default().push(place));
    }
    let total: usize = members.values().map(Vec::len).sum();
    let default = HELD_OUT_SHARE.min(*HELD_OUT.end() as f64 / total as f64);
    let mut random = generator(seed, Purpose::Split, 0);
    let take = |mut places: Vec<usize>| {
        places.shuffle(&mut random);
        places.truncate((places.len() as f64 * share.unwrap_or(default)) as usize);
        places
    };
    let chosen: Vec<_> =
        members.into_values().map(take).filter(|places| places.len() > 1).collect();
    let enough = share.is_some() || HELD_OUT.contains(&chosen.iter().map(Vec::len).sum());
    if enough && chosen.len() > 1 {
        chosen.into_iter().flatten().collect()
    } else {
        BTreeSet::new()
    }
}

fn check_labels(set: &Set, method: Method) -> Result<()> {
    match method {
        Method::Msfp => set.require_labels()?,
        Method::Pts3h => {}
        Method::Deepbit | Method::Itq | Method::Lsh => return Ok(()),
    }
    let classes = Classes::of(&set.samples);
    let mut sizes = vec![0; classes.names().len()];
    set.samples.iter().flat_map(|s| classes.labels(s).0).for_each(|class| sizes[class] += 1);
    let labelled = set.samples.iter().filter(|sample| !sample.labels.is_empty()).count();
    let fault = match sizes.iter().zip(classes.names()).max() {
        None => "no picture has a label".into(),
        Some((&size, name)) if size == labelled => format!("every label is or includes {name:?}"),
        Some((1, _)) => "no two pictures share a label".into(),
        Some(_) => return Ok(()),
    };
    Err(Error::invalid(format!(
        "{}: {fault}, and {method} needs at least two classes, one of them with several pictures; \
         give a folder with a subfolder for each class or a table of path,labels, or use \
         --method deepbit, which needs no labels",
        set.name
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(sizes: &[usize], share: Option<f64>) -> Vec<usize> {
        let groups: Vec<_> =
            sizes.iter().enumerate().flat_map(|(g, &size)| vec![g; size]).collect();
        let chosen = choose(groups.iter().copied().map(Some), share, 0);
        (0..sizes.len()).map(|g| chosen.iter().filter(|&&at| groups[at] == g).count()).collect()
    }

    #[test]
    fn a_tenth_is_held_out_unless_that_is_too_few_or_too_many() {
        assert_eq!(held(&[900, 300, 3], None), [90, 30, 0]);
        assert_eq!(held(&[200, 200], None), [0, 0]);
        assert_eq!(held(&[30_000, 10_000], None), [750, 250]);
        assert_eq!(held(&[8, 8, 7], Some(0.25)), [2, 2, 0]);
    }
}

//! How good a model's codes are: for retrieval, for recognition, and for telling matching pairs.

mod bits;
mod chart;
mod coder;
mod matching;
mod recognition;
mod report;
mod retrieval;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde::Serialize;

pub use bits::BitUse;
pub use coder::Coder;
pub use matching::Matching;
pub use retrieval::{Entry, Query, Retrieval};

use crate::dataset::{Classes, Pairs, Photo, Set};
use crate::domain::{Code, Error, Progress, Result};
use crate::model::Card;

/// The measurements of one model on one set of queries and one database.
#[derive(Serialize)]
pub struct Evaluation {
    pub model: Card,
    #[serde(flatten)]
    pub retrieval: Retrieval,
    /// Of the database's codes.
    pub bit_use: BitUse,
    /// See [`Self::recognise`].
    pub recognition: Option<f64>,
    #[serde(skip)]
    classes: Classes,
    #[serde(skip)]
    queries: Vec<(Photo, Query)>,
    #[serde(skip)]
    database: Vec<(Photo, Entry)>,
}

/// Labelled queries and the labelled database in which they are looked up.
pub struct Benchmark {
    queries: Set,
    database: Set,
    classes: Classes,
}

impl Benchmark {
    pub fn new(queries: Set, database: Set) -> Result<Self> {
        queries.require_labels()?;
        database.require_labels()?;
        let (asked, held) = (Classes::of(&queries.samples), Classes::of(&database.samples));
        if let [only] = held.names() {
            return Err(Error::invalid(format!(
                "{}: every picture is labelled {only:?}, so any ranking would be perfect; a \
                 database needs at least two classes",
                database.name
            )));
        }
        if queries.samples.iter().all(|query| held.labels(query).0.is_empty()) {
            return Err(Error::invalid(format!(
                "{} (with labels such as {:?}) and {} (such as {:?}) have no label in common",
                queries.name,
                asked.names()[0],
                database.name,
                held.names()[0]
            )));
        }
        let classes = Classes::of(queries.samples.iter().chain(&database.samples));
        Ok(Self { queries, database, classes })
    }

    /// Scores the whole ranking, and its top at each of `depths`.
    pub fn run(
        self,
        coder: &Coder,
        depths: &[usize],
        progress: &dyn Progress,
    ) -> Result<Evaluation> {
        let samples = self.queries.samples.iter().chain(&self.database.samples);
        let paths: Vec<_> = samples.map(|sample| sample.path.as_path()).collect();
        let photos = coder.read(&paths, progress)?;
        let distinct: Vec<_> = photos.iter().unique_by(|photo| photo.digest).cloned().collect();
        let (asked, held) = photos.split_at(self.queries.samples.len());
        let is_query: HashSet<_> = asked.iter().map(|photo| photo.digest).collect();
        let mut encoded = HashMap::new();
        coder.encode(&distinct, progress, |index, outputs| {
            let (digest, code) = (distinct[index].digest, Code::from_outputs(&outputs));
            encoded.insert(
                digest,
                (code, if is_query.contains(&digest) { outputs } else { Vec::new() }),
            );
        })?;
        let entry = |(photo, sample): (&Photo, _)| {
            let (code, labels) = (encoded[&photo.digest].0.clone(), self.classes.labels(sample));
            (photo.clone(), Entry { code, labels, digest: photo.digest })
        };
        let query = |(photo, entry): (Photo, Entry)| {
            (photo, Query { outputs: encoded[&entry.digest].1.clone(), entry })
        };
        let queries: Vec<_> =
            asked.iter().zip(&self.queries.samples).map(entry).map(query).collect();
        let mut database: Vec<_> = held.iter().zip(&self.database.samples).map(entry).collect();
        // Sets come sorted by class, and ties left in that order would flatter even constant codes.
        database.sort_by_key(|(photo, _)| photo.digest);

        let asked: Vec<_> = queries.iter().map(|(_, query)| query).collect();
        let held: Vec<_> = database.iter().map(|(_, entry)| entry).collect();
        let codes: Vec<_> = held.iter().map(|entry| &entry.code).collect();
        Ok(Evaluation {
            model: coder.card().clone(),
            retrieval: Retrieval::measure(&asked, &held, depths, progress),
            bit_use: BitUse::of(&codes, coder.card().bits.bits()),
            recognition: None,
            classes: self.classes,
            queries,
            database,
        })
    }
}

impl Evaluation {
    /// Measures the share of queries given one of their labels by a linear classifier that was
    /// fitted to the codes of the database, less any that are queries too.
    pub fn recognise(&mut self) {
        let asked: Vec<_> = self.queries.iter().map(|(_, query)| &query.entry).collect();
        let unseen: HashSet<_> = asked.iter().map(|entry| entry.digest).collect();
        let known = self.database.iter().map(|(_, entry)| entry);
        let known: Vec<_> = known.filter(|entry| !unseen.contains(&entry.digest)).collect();
        let (bits, classes) = (self.model.bits.bits(), self.classes.names().len());
        self.recognition =
            (!known.is_empty()).then(|| recognition::accuracy(&known, &asked, bits, classes));
    }
}

/// How well the distance between codes tells similar pairs from dissimilar ones.
pub fn match_pairs(pairs: &Pairs, coder: &Coder, progress: &dyn Progress) -> Result<Matching> {
    let paths: Vec<_> = pairs.paths.iter().map(|path| path.as_path()).collect();
    let mut codes = Vec::new();
    let keep = |_, outputs: Vec<f32>| codes.push(Code::from_outputs(&outputs));
    coder.encode(&coder.read(&paths, progress)?, progress, keep)?;
    let measured = pairs.pairs.iter();
    Ok(Matching::of(measured.map(|p| (codes[p.first].distance(&codes[p.second]), p.similar))))
}

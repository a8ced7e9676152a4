//! Finding the stored copies and edits of pictures: the nearest codes, verified by their pixels.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use itertools::Itertools;
use rayon::prelude::*;

use super::encoding::PictureEncoder;
use super::limits::{MAX_MATCHED, MAX_MATCHES, check_count};
use super::{Engine, check_thumbnails, parse_filter};
use crate::blocking;
use crate::domain::{Attributes, BlobKind, Code, Error, ErrorKind, Id, Item, Result, SharedFilter};
use crate::duplicates::{CANDIDATES, Evidence, Inset, Keep, Kind, Overlap, Query, Radii, Source};
use crate::encoder::{Encoded, Lane};
use crate::index;
use crate::model::pdq;
use crate::router::{Scorer, ShardQuery};
use crate::store::CollectionId;

const DEFAULT_MATCHES: usize = 10;
/// The nearest codes that are verified for an inset.
const INSET_CANDIDATES: usize = 8;
/// The pictures of one request that are worked on at a time. Each holds its candidates' blobs.
const IN_FLIGHT: usize = 4;

#[derive(Default)]
pub struct MatchRequest {
    pub collection: String,
    pub images: Vec<Bytes>,
    pub filter: String,
    /// Zero means the default.
    pub k: usize,
    pub min_sequence: u64,
}

#[derive(Debug)]
pub struct Matches {
    pub matches: Vec<Match>,
    pub flat: bool,
    pub source: Option<Source>,
    pub quality: Option<u8>,
    /// Near items that have no pixels to compare.
    pub unverified: Vec<Id>,
}

#[derive(Debug)]
pub struct Match {
    pub id: Id,
    pub kind: Kind,
    pub score: f32,
    pub distance: u32,
    pub attributes: Attributes,
    /// `None` for an item that has only a PDQ hash.
    pub overlap: Option<Overlap>,
    pub mirrored: bool,
    pub source: Option<Source>,
}

/// What the pictures of one request share.
struct Matcher<'a> {
    engine: &'a Engine,
    encoder: PictureEncoder,
    lane: Lane,
    collection: CollectionId,
    /// How near an item with no thumbnail must be for that to be said.
    doubt_radius: u32,
    filter: Option<SharedFilter>,
    k: usize,
    min_sequence: u64,
}

impl Engine {
    /// One result for each picture.
    pub async fn find_matches(&self, request: MatchRequest) -> Result<Vec<Result<Matches>>> {
        let MatchRequest { collection, images, filter, k, min_sequence } = request;
        check_count(images.len(), MAX_MATCHED, "pictures")?;
        if k > MAX_MATCHES {
            return Err(Error::invalid(format!("k is {k}, and the limit is {MAX_MATCHES}")));
        }
        let collection = self.resolve(&collection, min_sequence).await?;
        let encoder = self.encoder(&collection)?;
        if collection.model.as_ref().is_none_or(|model| model.name != pdq::NAME) {
            check_thumbnails(&collection)?;
        }
        let filter = parse_filter(&collection, &filter)?;
        if let Some(filter) = &filter {
            self.router.check_cost(collection.id, filter).await?;
        }
        let _turn = self.picture_turn()?;
        let matcher = Matcher {
            engine: self,
            encoder,
            lane: if images.len() == 1 { Lane::Query } else { Lane::Bulk },
            collection: collection.id,
            doubt_radius: Radii::new(None, collection.width).similar,
            filter,
            k: if k == 0 { DEFAULT_MATCHES } else { k },
            min_sequence,
        };

        let (mut results, mut room) = (Vec::new(), self.router.reply());
        let mut found = stream::iter(images).map(|image| matcher.find(image)).buffered(IN_FLIGHT);
        while let Some(result) = found.next().await {
            results.push(match result {
                // The picture is not at fault, and may be sent again.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Ok(found) if !room.take(found.size()) => Err(Error::invalid(
                    "its matches do not fit in the reply; send fewer pictures, or lower k",
                )),
                result => result,
            });
        }
        Ok(results)
    }
}

impl Matches {
    /// At least the bytes that they take in a reply.
    fn size(&self) -> usize {
        const FIXED: usize = 160;
        let of = |found: &Match| FIXED + found.id.as_str().len() + found.attributes.size();
        let unverified = self.unverified.iter().map(|id| 8 + id.as_str().len());
        FIXED + self.matches.iter().map(of).chain(unverified).sum::<usize>()
    }
}

impl Matcher<'_> {
    async fn find(&self, image: Bytes) -> Result<Matches> {
        let encoded = self.encoder.encode(image, self.lane, Keep::CloseUp).await?;
        let (source, inset) = (Source::of(&encoded.blobs), Inset::of(&encoded.blobs));
        let (flat, quality) = (encoded.flat, encoded.quality);
        let count = CANDIDATES + self.k.saturating_sub(DEFAULT_MATCHES);
        let candidates = self.nearest(&encoded, count).await?;
        let verifier = blocking::run(move || Verifier::new(encoded).map(Arc::new)).await?;
        let (mut matches, mut unverified) = self.verify(&verifier, &candidates).await?;

        let is_explained = |inset: &Inset| {
            let mut overlaps =
                matches.iter().filter_map(|found| Some((found.kind, found.overlap?)));
            overlaps
                .any(|(kind, shared)| kind == Kind::Copy || shared.in_query.is_like(&inset.region))
        };
        if let Some(inset) = inset.filter(|inset| !is_explained(inset)) {
            let part = self.encoder.encode(inset.file, self.lane, Keep::Nothing).await?;
            let tried: HashSet<_> = candidates.into_iter().collect();
            let mut more = self.nearest(&part, INSET_CANDIDATES).await?;
            more.retain(|id| !tried.contains(id));
            matches.extend(self.verify(&verifier, &more).await?.0);
        }

        matches.sort_by(|a, b| {
            let by_score = a.kind.cmp(&b.kind).then(b.score.total_cmp(&a.score));
            by_score.then((a.distance, &a.id).cmp(&(b.distance, &b.id)))
        });
        matches.truncate(self.k);
        unverified.truncate(self.k);
        Ok(Matches { matches, flat, source, quality, unverified })
    }

    /// The items nearest to a picture's code in any of its orientations.
    async fn nearest(&self, encoded: &Encoded, k: usize) -> Result<Vec<Id>> {
        let query = |code: &Code| {
            let (code, filter) = (code.clone(), self.filter.clone());
            let query = index::Query { code, k, max_distance: None, filter, after: None };
            ShardQuery { query, scorer: Scorer::None }
        };
        let queries = codes(encoded).map(query).collect();
        let lists = self.engine.router.nearest_of_all(self.collection, self.min_sequence, queries);
        let merged = lists.await?.into_iter().kmerge_by(|a, b| a.distance < b.distance);
        Ok(merged.map(|candidate| candidate.id).unique().take(k).collect())
    }

    /// The matches among some items, and the ids of those that are near but cannot be verified.
    async fn verify(&self, verifier: &Arc<Verifier>, ids: &[Id]) -> Result<(Vec<Match>, Vec<Id>)> {
        let (mut matches, mut unverified) = (Vec::new(), Vec::new());
        for some in ids.chunks(CANDIDATES) {
            let items = self.engine.router.fetch_whole(self.collection, some, self.min_sequence);
            let (items, verifier) = (items.await?, verifier.clone());
            // A PDQ hash is its own evidence.
            let is_in_doubt = |item: &&Item| {
                item.blobs.get(BlobKind::THUMBNAIL).is_none()
                    && verifier.encoded.quality.is_none()
                    && verifier.encoded.code.distance(&item.code) <= self.doubt_radius
            };
            unverified
                .extend(items.iter().flatten().filter(is_in_doubt).map(|item| item.id.clone()));
            let threads = self.engine.verifiers.clone();
            let verify = move || {
                let verdicts = items.into_par_iter().filter_map(|item| verifier.verify(item?));
                Ok(verdicts.collect::<Vec<_>>())
            };
            matches.extend(blocking::run(move || threads.install(verify)).await?);
        }
        unverified.retain(|id| matches.iter().all(|found| found.id != *id));
        Ok((matches, unverified))
    }
}

fn codes(encoded: &Encoded) -> impl Iterator<Item = &Code> {
    [&encoded.code].into_iter().chain(&encoded.orientations)
}

/// A picture that is looked for.
struct Verifier {
    query: Query,
    encoded: Encoded,
}

impl Verifier {
    fn new(encoded: Encoded) -> Result<Self> {
        let evidence = Evidence::new(encoded.blobs.clone());
        let query = Query::new(evidence.ok_or_else(|| Error::internal("it has no thumbnail"))?);
        query.prepare();
        Ok(Self { query, encoded })
    }

    fn verify(&self, Item { id, code, attributes, blobs }: Item) -> Option<Match> {
        let distances = codes(&self.encoded).map(|ours| ours.distance(&code));
        let (distance, orientation) = distances.zip(0..).min()?;
        let source = Source::of(&blobs);
        let (kind, score, overlap, mirrored) = match Evidence::new(blobs) {
            Some(item) => {
                let (kind, overlap) = self.query.verdict(&item)?;
                (kind, overlap.score, Some(overlap), overlap.mirrored)
            }
            None if source
                .is_some_and(|theirs| Some(theirs) == Source::of(&self.encoded.blobs)) =>
            {
                (Kind::Copy, 1.0, Some(Overlap::WHOLE), false)
            }
            // A hash cannot show that two pictures are the same everywhere, so it is never a copy.
            None if self.encoded.quality? >= pdq::MIN_QUALITY && distance <= pdq::MAX_DISTANCE => {
                let score = 1.0 - distance as f32 / (8 * code.as_bytes().len()) as f32;
                // The first four orientations are turns, and the others are mirror images.
                (Kind::Edit, score, None, orientation >= 4)
            }
            None => return None,
        };
        Some(Match { id, kind, score, distance, attributes, overlap, mirrored, source })
    }
}

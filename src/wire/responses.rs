//! The engine's answers as response messages.

use tonic::Status;

use super::reply_size::item_errors;
use super::{attributes, v1};
use crate::domain::{BlobKind, Error, Item, Result};
use crate::duplicates::{Kind, Region, Source};
use crate::encoder::Encoded;
use crate::engine::{
    Copies, Description, DuplicateGroup, Duplicates, Hit, Hits, Inserted, Match, Matches,
    ModelInfo, Page, Renamed, Updated,
};
use crate::router::Written;

fn all<T, U: From<T>>(values: Vec<T>) -> Vec<U> {
    values.into_iter().map(U::from).collect()
}

impl From<(Vec<Result<Encoded>>, String)> for v1::EncodeResponse {
    fn from((results, fingerprint): (Vec<Result<Encoded>>, String)) -> Self {
        use v1::encode_result::Outcome;
        let convert = |result: Result<Encoded>| match result {
            Ok(Encoded { code, flat, quality, orientations, .. }) => v1::EncodeResult {
                outcome: Some(Outcome::Code(code.into_bytes())),
                flat,
                quality: quality.map(u32::from),
                orientations: orientations.into_iter().map(|code| code.into_bytes()).collect(),
            },
            Err(error) => v1::EncodeResult {
                outcome: Some(Outcome::Error(error.into())),
                ..Default::default()
            },
        };
        Self { results: results.into_iter().map(convert).collect(), fingerprint }
    }
}

impl From<Inserted> for v1::InsertResponse {
    fn from(Inserted { stored, errors, flat, copies, replaced, sequence }: Inserted) -> Self {
        let flat = flat.into_iter().map(|index| index as u32).collect();
        Self {
            stored: stored as u32,
            errors: item_errors(errors),
            sequence,
            flat,
            copies: all(copies),
            replaced: all(replaced),
        }
    }
}

impl From<Copies> for v1::SkippedCopy {
    fn from(Copies { index, id, other }: Copies) -> Self {
        Self { index: index as u32, id: id.into(), copy_of: other.into() }
    }
}

impl From<Copies> for v1::ReplacedCopy {
    fn from(Copies { index, id, other }: Copies) -> Self {
        Self { index: index as u32, id: id.into(), replaced_id: other.into() }
    }
}

impl From<Renamed> for v1::RenameResponse {
    fn from(Renamed { renamed, errors, sequence }: Renamed) -> Self {
        Self { sequence, renamed: renamed as u32, errors: item_errors(errors) }
    }
}

impl From<Vec<Result<Matches>>> for v1::MatchResponse {
    fn from(results: Vec<Result<Matches>>) -> Self {
        let convert = |result: Result<Matches>| match result {
            Ok(matches) => matches.into(),
            Err(error) => v1::MatchResult { error: Some(error.into()), ..Default::default() },
        };
        Self { results: results.into_iter().map(convert).collect() }
    }
}

impl From<Matches> for v1::MatchResult {
    fn from(Matches { matches, flat, source, quality, unverified }: Matches) -> Self {
        let (source, quality) = (source.map(Into::into), quality.map(u32::from));
        Self {
            matches: all(matches),
            error: None,
            flat,
            source,
            quality,
            unverified_ids: all(unverified),
        }
    }
}

impl From<Match> for v1::Match {
    fn from(found: Match) -> Self {
        Self {
            id: found.id.into(),
            kind: v1::duplicate_group::Kind::from(found.kind).into(),
            score: found.score,
            distance: found.distance,
            attributes: attributes::write(found.attributes),
            query_region: found.overlap.map(|overlap| overlap.in_query.into()),
            item_region: found.overlap.map(|overlap| overlap.in_item.into()),
            mirrored: found.mirrored,
            source: found.source.map(Into::into),
        }
    }
}

impl From<Kind> for v1::duplicate_group::Kind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Copy => Self::Copy,
            Kind::Edit => Self::Edit,
            Kind::Similar => Self::Similar,
        }
    }
}

impl From<Region> for v1::Region {
    fn from(Region { left, top, right, bottom }: Region) -> Self {
        Self { left, top, right, bottom }
    }
}

impl From<Source> for v1::Source {
    fn from(Source { width, height, bytes, sha256, .. }: Source) -> Self {
        Self { width, height, size_bytes: bytes, sha256: sha256.to_vec().into() }
    }
}

impl From<Duplicates> for v1::FindDuplicatesResponse {
    fn from(Duplicates { groups, progress }: Duplicates) -> Self {
        Self { groups: all(groups), progress }
    }
}

impl From<DuplicateGroup> for v1::DuplicateGroup {
    fn from(DuplicateGroup { kind, members, continued }: DuplicateGroup) -> Self {
        let kind = v1::duplicate_group::Kind::from(kind).into();
        let mut group = Self { kind, continued, ..Self::default() };
        for member in members {
            group.ids.push(member.id.into());
            group.distances.push(member.distance);
            group.scores.push(member.score);
            group.sources.push(member.source.map(Into::into).unwrap_or_default());
        }
        group
    }
}

impl From<Updated> for v1::SetAttributesResponse {
    fn from(Updated { updated, errors, sequence, missing_shards }: Updated) -> Self {
        Self { sequence, updated: updated as u32, errors: item_errors(errors), missing_shards }
    }
}

impl From<Written> for v1::DeleteResponse {
    fn from(Written { outcome, missing_shards }: Written) -> Self {
        Self { deleted: outcome.deleted, sequence: outcome.sequence, missing_shards }
    }
}

impl From<Hits> for v1::SearchResponse {
    fn from(Hits { hits, next_page_token, flat, missing_shards }: Hits) -> Self {
        Self { hits: all(hits), next_page_token, error: None, flat, missing_shards }
    }
}

impl From<Vec<Result<Hits>>> for v1::BatchSearchResponse {
    fn from(results: Vec<Result<Hits>>) -> Self {
        let convert = |result: Result<Hits>| match result {
            Ok(hits) => hits.into(),
            Err(error) => v1::SearchResponse { error: Some(error.into()), ..Default::default() },
        };
        Self { responses: results.into_iter().map(convert).collect() }
    }
}

impl From<Hit> for v1::Hit {
    fn from(Hit { id, distance, attributes, score }: Hit) -> Self {
        Self { id: id.into(), distance, attributes: attributes::write(attributes), score }
    }
}

impl From<Item> for v1::Item {
    fn from(Item { id, code, attributes, blobs }: Item) -> Self {
        let thumbnail = blobs.get(BlobKind::THUMBNAIL).cloned().unwrap_or_default();
        let content = Some(v1::item::Content::Code(code.into_bytes()));
        let (attributes, source) =
            (attributes::write(attributes), Source::of(&blobs).map(Into::into));
        Self { id: id.into(), content, attributes, thumbnail, source }
    }
}

impl From<Vec<Item>> for v1::GetResponse {
    fn from(items: Vec<Item>) -> Self {
        Self { items: all(items) }
    }
}

impl From<Page<Item>> for v1::ListResponse {
    fn from(page: Page<Item>) -> Self {
        Self { items: all(page.entries), next_page_token: page.next_page_token }
    }
}

impl From<Description> for v1::Collection {
    fn from(collection: Description) -> Self {
        let model = collection.model.map(|model| (model.name, model.fingerprint));
        let (model, fingerprint) = model.unwrap_or_default();
        Self {
            name: collection.name.as_str().to_owned(),
            bits: collection.width.bits() as u32,
            count: collection.count,
            model,
            fingerprint,
            aliases: collection.aliases.iter().map(|alias| alias.as_str().to_owned()).collect(),
            thumbnails: collection.thumbnails,
            missing_shards: collection.missing_shards,
            attribute_names: collection.fields.names().map(str::to_owned).collect(),
        }
    }
}

impl From<Page<Description>> for v1::ListCollectionsResponse {
    fn from(page: Page<Description>) -> Self {
        Self { collections: all(page.entries), next_page_token: page.next_page_token }
    }
}

impl From<ModelInfo> for v1::Model {
    fn from(ModelInfo { name, bits, fingerprint }: ModelInfo) -> Self {
        Self { name, bits, fingerprint }
    }
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        let status = Status::from(error);
        Self { code: status.code().into(), message: status.message().to_owned() }
    }
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        Status::new(error.code.into(), error.message).into()
    }
}

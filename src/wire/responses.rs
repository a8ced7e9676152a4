//! The engine's answers as response messages.

use tonic::Status;

use super::reply_size::item_errors;
use super::{attributes, v1};
use crate::domain::{BlobKind, Error, Item, Result};
use crate::encoder::Encoded;
use crate::engine::{
    Description, DuplicateGroup, Duplicates, Hit, Hits, Inserted, ModelInfo, Page, SkippedCopy,
    Updated,
};
use crate::index::Kinship;
use crate::router::Written;

fn all<T, U: From<T>>(values: Vec<T>) -> Vec<U> {
    values.into_iter().map(U::from).collect()
}

impl From<(Vec<Result<Encoded>>, String)> for v1::EncodeResponse {
    fn from((results, fingerprint): (Vec<Result<Encoded>>, String)) -> Self {
        use v1::encode_result::Outcome;
        let convert = |result: Result<Encoded>| {
            let (outcome, flat) = match result {
                Ok(encoded) => (Outcome::Code(encoded.code.into_bytes()), encoded.flat),
                Err(error) => (Outcome::Error(error.into()), false),
            };
            v1::EncodeResult { outcome: Some(outcome), flat }
        };
        Self { results: results.into_iter().map(convert).collect(), fingerprint }
    }
}

impl From<Inserted> for v1::InsertResponse {
    fn from(Inserted { stored, errors, flat, copies, sequence }: Inserted) -> Self {
        let flat = flat.into_iter().map(|index| index as u32).collect();
        Self {
            stored: stored as u32,
            errors: item_errors(errors),
            sequence,
            flat,
            copies: all(copies),
        }
    }
}

impl From<SkippedCopy> for v1::SkippedCopy {
    fn from(SkippedCopy { index, id, copy_of }: SkippedCopy) -> Self {
        Self { index: index as u32, id: id.into(), copy_of: copy_of.into() }
    }
}

impl From<Duplicates> for v1::FindDuplicatesResponse {
    fn from(Duplicates { groups, progress }: Duplicates) -> Self {
        Self { groups: all(groups), progress }
    }
}

impl From<DuplicateGroup> for v1::DuplicateGroup {
    fn from(DuplicateGroup { kinship, items, continued }: DuplicateGroup) -> Self {
        let kind = match kinship {
            Kinship::Copy => v1::duplicate_group::Kind::Copy,
            Kinship::Similar => v1::duplicate_group::Kind::Similar,
        };
        let (ids, distances) =
            items.into_iter().map(|(id, distance)| (String::from(id), distance)).unzip();
        Self { kind: kind.into(), ids, distances, continued }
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
        Self { id: id.into(), content, attributes: attributes::write(attributes), thumbnail }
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

//! The engine's answers as response messages.

use super::{attributes, v1};
use crate::domain::{Item, Result};
use crate::encoder::Encoded;
use crate::engine::{Description, Failure, Hit, Hits, Inserted, Page, Updated};
use crate::model::Card;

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
    fn from(Inserted { stored, errors, flat, sequence }: Inserted) -> Self {
        let flat = flat.into_iter().map(|index| index as u32).collect();
        Self { stored: stored as u32, errors: all(errors), sequence, flat }
    }
}

impl From<Updated> for v1::SetAttributesResponse {
    fn from(Updated { updated, errors, sequence }: Updated) -> Self {
        Self { sequence, updated: updated as u32, errors: all(errors) }
    }
}

impl From<Failure> for v1::ItemError {
    fn from(Failure { index, id, error }: Failure) -> Self {
        Self { index: index as u32, id, error: Some(error.into()) }
    }
}

impl From<Hits> for v1::SearchResponse {
    fn from(Hits { hits, next_page_token, flat }: Hits) -> Self {
        Self { hits: all(hits), next_page_token, error: None, flat }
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
    fn from(Item { id, code, attributes }: Item) -> Self {
        let content = Some(v1::item::Content::Code(code.into_bytes()));
        Self { id: id.into(), content, attributes: attributes::write(attributes) }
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
    fn from(Description { collection, aliases }: Description) -> Self {
        let model = collection.model.clone().map(|model| (model.name, model.fingerprint));
        let (model, fingerprint) = model.unwrap_or_default();
        Self {
            name: collection.name.as_str().to_owned(),
            bits: collection.width.bits() as u32,
            count: collection.count(),
            model,
            fingerprint,
            aliases: aliases.iter().map(|alias| alias.as_str().to_owned()).collect(),
            attribute_names: collection.fields.names().map(str::to_owned).collect(),
        }
    }
}

impl From<Page<Description>> for v1::ListCollectionsResponse {
    fn from(page: Page<Description>) -> Self {
        Self { collections: all(page.entries), next_page_token: page.next_page_token }
    }
}

impl From<&Card> for v1::Model {
    fn from(card: &Card) -> Self {
        Self {
            name: card.name.clone(),
            bits: card.bits.bits() as u32,
            fingerprint: card.fingerprint.clone(),
        }
    }
}

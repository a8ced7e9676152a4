//! Request messages as the engine takes them.

use super::{WriteRequest, attributes, v1};
use crate::domain::{Attributes, Error, Result};
use crate::engine::{
    Codes, Content, DuplicatesRequest, GetRequest, InsertRequest, ListRequest, MatchRequest,
    NewItem, SearchRequest, Subject,
};

impl TryFrom<v1::InsertRequest> for InsertRequest {
    type Error = Error;

    fn try_from(message: v1::InsertRequest) -> Result<Self> {
        let request = message.request_id()?;
        let v1::InsertRequest { collection, items, fingerprint, skip_copies, .. } = message;
        let items = items.into_iter().map(NewItem::from).collect();
        Ok(Self { collection, fingerprint, items, skip_copies, request, room: None })
    }
}

impl From<v1::Item> for NewItem {
    fn from(item: v1::Item) -> Self {
        let content = item.content.map(|content| match content {
            v1::item::Content::Image(image) => Content::Image(image),
            v1::item::Content::Code(code) => Content::Code(code),
        });
        Self { id: item.id, content, attributes: attributes::read(item.attributes) }
    }
}

impl From<v1::SearchRequest> for SearchRequest {
    fn from(request: v1::SearchRequest) -> Self {
        Self {
            collection: request.collection,
            subject: request.query.map(|query| match query {
                v1::search_request::Query::Image(image) => Subject::Image(image),
                v1::search_request::Query::Code(code) => Subject::Code(code),
                v1::search_request::Query::Id(id) => Subject::Id(id),
            }),
            k: request.k as usize,
            max_distance: request.max_distance,
            filter: request.filter,
            rerank: request.rerank,
            rerank_candidates: request.rerank_candidates as usize,
            page_token: request.page_token,
            min_sequence: request.min_sequence,
            fingerprint: request.fingerprint,
            allow_partial: request.allow_partial,
        }
    }
}

impl From<v1::GetRequest> for GetRequest {
    fn from(request: v1::GetRequest) -> Self {
        let v1::GetRequest { collection, ids, thumbnails, sources, min_sequence } = request;
        Self { collection, ids, thumbnails, sources, min_sequence }
    }
}

impl From<v1::MatchRequest> for MatchRequest {
    fn from(request: v1::MatchRequest) -> Self {
        let v1::MatchRequest { collection, images, filter, k, min_sequence } = request;
        Self { collection, images, filter, k: k as usize, min_sequence }
    }
}

impl From<v1::FindDuplicatesRequest> for DuplicatesRequest {
    fn from(request: v1::FindDuplicatesRequest) -> Self {
        let v1::FindDuplicatesRequest { collection, against, max_distance, filter, min_sequence } =
            request;
        Self { collection, against, max_distance, filter, min_sequence }
    }
}

impl From<v1::ListRequest> for ListRequest {
    fn from(request: v1::ListRequest) -> Self {
        Self {
            collection: request.collection,
            filter: request.filter,
            id_prefix: request.id_prefix,
            page_size: request.page_size as usize,
            page_token: request.page_token,
            min_sequence: request.min_sequence,
        }
    }
}

impl From<v1::AttributeUpdate> for (String, Result<Attributes>) {
    fn from(update: v1::AttributeUpdate) -> Self {
        (update.id, attributes::read(update.attributes))
    }
}

impl From<v1::create_collection_request::Codes> for Codes {
    fn from(codes: v1::create_collection_request::Codes) -> Self {
        match codes {
            v1::create_collection_request::Codes::Model(name) => Self::Model(name),
            v1::create_collection_request::Codes::Bits(bits) => Self::Bits(bits as usize),
        }
    }
}

//! Short ways to make requests. The collection is `default` unless one is named.

use futures::TryStreamExt;
use lookalike::client::Client;
use lookalike::picture::sketch;
use lookalike::wire::from_json;
use lookalike::wire::v1::*;
use tonic::{Code, Status};

pub fn photo(seed: u64) -> Vec<u8> {
    sketch::draw(seed).to_jpeg(90)
}

pub fn coded(id: impl ToString, code: u64) -> Item {
    let content = Some(item::Content::Code(code.to_be_bytes().to_vec().into()));
    Item { id: id.to_string(), content, ..Item::default() }
}

pub fn pictured(id: &str, image: Vec<u8>) -> Item {
    Item { id: id.into(), content: Some(item::Content::Image(image.into())), ..Item::default() }
}

pub fn with(item: Item, attributes: serde_json::Value) -> Item {
    Item { attributes: Some(from_json(attributes.as_object().unwrap().clone())), ..item }
}

pub fn near(code: u64) -> SearchRequest {
    SearchRequest {
        query: Some(search_request::Query::Code(code.to_be_bytes().to_vec().into())),
        ..Default::default()
    }
}

pub fn like(image: Vec<u8>) -> SearchRequest {
    SearchRequest { query: Some(search_request::Query::Image(image.into())), ..Default::default() }
}

/// Makes a collection of 64-bit codes.
pub async fn create(client: &Client, name: &str) -> Result<Collection, Status> {
    let request = CreateCollectionRequest {
        name: name.into(),
        codes: Some(create_collection_request::Codes::Bits(64)),
        thumbnails: false,
        ..Default::default()
    };
    Ok(client.collections().create_collection(request).await?.into_inner())
}

pub async fn try_insert(
    client: &Client,
    collection: &str,
    items: Vec<Item>,
) -> lookalike::domain::Result<InsertResponse> {
    let request = InsertRequest { collection: collection.into(), items, ..Default::default() };
    let mut responses: Vec<_> =
        client.insert(futures::stream::iter([request])).await?.try_collect().await?;
    assert_eq!(responses.len(), 1);
    Ok(responses.remove(0))
}

pub async fn insert(client: &Client, collection: &str, items: impl IntoIterator<Item = Item>) {
    let response = try_insert(client, collection, items.into_iter().collect()).await.unwrap();
    assert_eq!(response.errors, []);
}

pub async fn search(client: &Client, request: SearchRequest) -> Result<SearchResponse, Status> {
    Ok(client.image_search().search(request).await?.into_inner())
}

pub async fn found(client: &Client, request: SearchRequest) -> Vec<String> {
    search(client, request).await.unwrap().hits.into_iter().map(|hit| hit.id).collect()
}

pub async fn delete(client: &Client, ids: &[&str], filter: &str) -> Result<u64, Status> {
    let ids = ids.iter().map(|&id| id.to_owned()).collect();
    let request = DeleteRequest {
        collection: String::new(),
        ids,
        filter: filter.into(),
        ..Default::default()
    };
    Ok(client.image_search().delete(request).await?.into_inner().deleted)
}

pub async fn everything(client: &Client) -> Vec<Item> {
    client
        .list_pages(ListRequest { page_size: 10_000, ..Default::default() })
        .try_concat()
        .await
        .unwrap()
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(result: Result<T, Status>, code: Code, saying: &str) {
    let status = result.unwrap_err();
    assert!(status.code() == code && status.message().contains(saying), "{status:?}");
}

#[track_caller]
pub fn failed(error: &Option<Error>, code: Code, saying: &str) {
    let error = error.as_ref().expect("an error");
    assert!(error.code == code as i32 && error.message.contains(saying), "{error:?}");
}

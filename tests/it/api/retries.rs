//! A write that is sent again with its `request_id` takes effect once.

use futures::{TryStreamExt, stream};
use lookalike::client::Client;
use lookalike::wire::v1::*;
use serde_json::json;
use tonic::Code;

use super::codes_only;
use crate::support::process::Home;
use crate::support::requests::*;

async fn insert_as(client: &Client, messages: &[(&str, Item)]) -> Vec<InsertResponse> {
    let message = |(id, item): &(&str, Item)| InsertRequest {
        items: vec![item.clone(), coded("", 0)],
        request_id: (*id).into(),
        ..Default::default()
    };
    let messages = stream::iter(Vec::from_iter(messages.iter().map(message)));
    client.image_search().insert(messages).await.unwrap().into_inner().try_collect().await.unwrap()
}

#[tokio::test]
async fn a_repeated_write_of_items_gets_its_first_answer_and_spares_later_writes() {
    let home = Home::new();
    let (server, client) = codes_only(&home).await;
    let old = |id| with(coded(id, 1), json!({"old": true, "n": 1}));
    let messages = [("first", old("a")), ("second", old("b"))];
    let inserted = insert_as(&client, &messages).await;
    let update = |id: &str| AttributeUpdate { id: id.into(), attributes: old("").attributes };
    let set = SetAttributesRequest {
        items: vec![update("b"), update("unknown")],
        request_id: "set".into(),
        ..Default::default()
    };
    let updated = client.image_search().set_attributes(set.clone()).await.unwrap().into_inner();
    let delete =
        DeleteRequest { filter: "old = true".into(), request_id: "x".into(), ..Default::default() };
    let deleted = client.image_search().delete(delete.clone()).await.unwrap().into_inner();
    assert_eq!((updated.updated, deleted.deleted), (1, 2));
    insert(&client, "", [coded("b", 2), old("c")]).await;
    let before = everything(&client).await;

    drop(server);
    let (_server, client) = home.serve("--model none").await;
    let mut api = client.image_search();
    assert_eq!(insert_as(&client, &messages).await, inserted);
    assert_eq!(api.set_attributes(set).await.unwrap().into_inner(), updated);
    assert_eq!(api.delete(delete.clone()).await.unwrap().into_inner(), deleted);
    assert_eq!(everything(&client).await, before);

    // An id that is used for another request does not drop it.
    insert_as(&client, &[("first", coded("a", 9))]).await;
    assert_eq!(everything(&client).await.len(), 3);

    let remove = DeleteCollectionRequest { name: "default".into(), ..Default::default() };
    client.collections().delete_collection(remove).await.unwrap();
    assert_eq!(api.delete(delete.clone()).await.unwrap().into_inner(), deleted);
    let with_id = |request_id| DeleteRequest { request_id, ..delete.clone() };
    refused(api.delete(with_id("y".into())).await, Code::NotFound, "no collection");
    refused(api.delete(with_id("y".repeat(129))).await, Code::InvalidArgument, "request_id");
}

#[tokio::test]
async fn repeated_changes_of_collections_and_aliases_take_no_further_effect() {
    let home = Home::with_model();
    let (_server, client) = home.serve("--model tiny.onnx").await;
    let (mut api, name, request_id) = (client.collections(), || "c".to_owned(), || "id".to_owned());
    let mut answers = Vec::new();
    for _ in 0..2 {
        let codes = Some(create_collection_request::Codes::Model("tiny".into()));
        let create = CreateCollectionRequest {
            name: name(),
            codes,
            thumbnails: false,
            request_id: request_id(),
        };
        let update = UpdateCollectionRequest {
            thumbnails: Some(true),
            request_id: request_id(),
            ..Default::default()
        };
        let alias =
            SetAliasRequest { alias: name(), request_id: request_id(), ..Default::default() };
        let remove = DeleteCollectionRequest { name: name(), request_id: request_id() };
        let unalias = DeleteAliasRequest { alias: name(), request_id: request_id() };
        answers.push((
            api.create_collection(create).await.unwrap().into_inner(),
            api.update_collection(update).await.unwrap().into_inner(),
            api.delete_collection(remove).await.unwrap().into_inner().sequence,
            api.set_alias(alias).await.unwrap().into_inner().sequence,
            api.delete_alias(unalias).await.unwrap().into_inner().sequence,
        ));
        let undo = UpdateCollectionRequest { thumbnails: Some(false), ..Default::default() };
        let was_on = client.collection("").await.unwrap().thumbnails;
        assert_eq!(was_on, answers.len() == 1);
        api.update_collection(undo).await.unwrap();
    }
    assert_eq!(answers[0], answers[1]);
    assert_eq!((answers[0].3, answers[0].4), (answers[0].2 + 1, answers[0].2 + 2));
}

//! Get, List, SetAttributes and Delete.

use futures::TryStreamExt;
use lookalike::client::Client;
use lookalike::wire::v1::*;
use serde_json::json;
use tonic::{Code, Status};

use super::codes_only;
use crate::support::process::Home;
use crate::support::requests::*;

async fn get(
    client: &Client,
    ids: impl IntoIterator<Item = impl ToString>,
) -> Result<Vec<Item>, Status> {
    let request = GetRequest {
        ids: ids.into_iter().map(|id| id.to_string()).collect(),
        ..Default::default()
    };
    Ok(client.image_search().get(request).await?.into_inner().items)
}

#[tokio::test]
async fn items_come_back_as_they_went_in_and_the_last_of_an_id_wins() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    let attributes =
        json!({"t": "é\u{0}\n", "e": "", "n": -0.1, "b": false, "l": ["z", "a", "z"], "none": []});
    let full = with(coded("ü\u{0}/../x", u64::MAX), attributes);
    insert(&client, "", [with(coded("a", 1), json!({"old": true})), full.clone()]).await;
    insert(&client, "", [coded("a", 2), coded("a", 3)]).await;
    assert_eq!(get(&client, [&*full.id, "unknown", "a"]).await.unwrap(), [full, coded("a", 3)]);
    assert_eq!(client.collection("").await.unwrap().count, 2);
}

#[tokio::test]
async fn set_attributes_keeps_the_code_and_reports_unknown_ids() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    insert(&client, "", [with(coded("a", 9), json!({"old": 1})), coded("b", 8)]).await;
    let update = |id: &str, json| AttributeUpdate {
        id: id.into(),
        attributes: with(coded(id, 0), json).attributes,
    };
    let items = vec![
        update("gone", json!({})),
        update("b", json!({"x": null})),
        update("a", json!({"new": 2})),
    ];
    let request = SetAttributesRequest { collection: String::new(), items, ..Default::default() };
    let response = client.image_search().set_attributes(request).await.unwrap().into_inner();

    assert_eq!((response.updated, response.errors.len()), (1, 2));
    failed(&response.errors[0].error, Code::NotFound, "no item");
    failed(&response.errors[1].error, Code::InvalidArgument, "null");
    assert_eq!(everything(&client).await, [with(coded("a", 9), json!({"new": 2})), coded("b", 8)]);
    assert_eq!(
        found(&client, SearchRequest { filter: "new = 2 AND NOT old:*".into(), ..near(0) }).await,
        ["a"]
    );
}

#[tokio::test]
async fn delete_takes_ids_or_a_filter_and_never_everything_by_accident() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    insert(&client, "", (0..10).map(|n| with(coded(n, n), json!({"keep": n % 2 == 0})))).await;
    refused(delete(&client, &[], " ").await, Code::InvalidArgument, "give ids or a filter");
    refused(delete(&client, &["1"], "keep = false").await, Code::InvalidArgument, "not both");
    refused(
        delete(&client, &[], "NOT kepe = true").await,
        Code::InvalidArgument,
        "did you mean \"keep\"",
    );
    assert_eq!(delete(&client, &["0", "0", "1", "unknown"], "").await.unwrap(), 2);
    assert_eq!(delete(&client, &[], "keep = false").await.unwrap(), 4);
    assert_eq!(found(&client, near(0)).await, ["2", "4", "8", "6"]);
}

#[tokio::test]
async fn list_pages_in_id_order_under_a_filter_and_a_prefix() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    for third in 0..3 {
        insert(
            &client,
            "",
            (third..300).step_by(3).map(|n| with(coded(n, n), json!({"even": n % 2 == 0}))),
        )
        .await;
    }
    let request = ListRequest {
        filter: "even = true".into(),
        id_prefix: "1".into(),
        page_size: 11,
        ..Default::default()
    };
    let pages: Vec<_> = client.list_pages(request).try_collect().await.unwrap();
    let mut expected: Vec<_> = (10..20).chain(100..200).step_by(2).map(|n| n.to_string()).collect();
    expected.sort();
    assert_eq!(pages.len(), 5);
    assert_eq!(pages.concat().into_iter().map(|item| item.id).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn large_items_and_many_errors_stay_within_a_stock_clients_limit() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    insert(&client, "", (0..100).map(|n| with(coded(n, n), json!({"text": "t".repeat(59_000)}))))
        .await;
    assert_eq!(everything(&client).await.len(), 100);
    assert_eq!(get(&client, 0..64).await.unwrap().len(), 64);
    refused(get(&client, 0..100).await, Code::InvalidArgument, "the first 67 do");

    let hollow = Item { content: None, ..coded("i".repeat(200), 0) };
    let response = try_insert(&client, "", vec![hollow; 50_000]).await.unwrap();
    assert!(response.errors.iter().map(|error| error.index).eq(0..50_000));
    let error = try_insert(&client, "", vec![coded("a", 1); 50_001]).await.unwrap_err();
    assert!(error.message().contains("at most 50000 items"), "{error}");
}

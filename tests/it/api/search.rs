//! Radii, pages, filters, batches and the limits of a search.

use futures::{TryStreamExt, future};
use lookalike::wire::v1::*;
use serde_json::json;
use tonic::Code;

use super::codes_only;
use crate::support::process::Home;
use crate::support::requests::*;

#[tokio::test]
async fn the_radius_is_inclusive_and_zero_is_not_unset() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    insert(&client, "", [0, 4, 5, 6].map(|ones| coded(ones, (1 << ones) - 1))).await;
    let within = |max_distance| found(&client, SearchRequest { max_distance, ..near(0) });
    assert_eq!(within(Some(5)).await, ["0", "4", "5"]);
    assert_eq!(within(Some(0)).await, ["0"]);
    assert_eq!(within(None).await.len(), 4);
    assert_eq!(within(Some(u32::MAX)).await.len(), 4);
}

#[tokio::test]
async fn a_search_by_id_leaves_that_item_out_and_knows_when_there_are_no_more() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    insert(&client, "", ["a", "b", "c"].map(|id| coded(id, 7))).await;
    let from = |id: &str, k| SearchRequest {
        query: Some(search_request::Query::Id(id.into())),
        k,
        ..Default::default()
    };
    assert_eq!(found(&client, from("b", 0)).await, ["a", "c"]);
    for id in ["a", "b", "c"] {
        assert_eq!(search(&client, from(id, 2)).await.unwrap().next_page_token, "");
        let pages: Vec<_> = client.search_pages(from(id, 1)).try_collect().await.unwrap();
        assert_eq!(pages.iter().map(|page| page.hits.len()).collect::<Vec<_>>(), [1, 1]);
    }
    refused(search(&client, from("d", 1)).await, Code::NotFound, "no item \"d\"");
}

#[tokio::test]
async fn fifty_thousand_matches_page_through_once_each_in_replies_under_the_limit() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    let id = |n: u64| format!("{}{n}", "p".repeat(600));
    for first in (0..50_000).step_by(10_000) {
        insert(&client, "", (first..first + 10_000).map(|n| coded(id(n), n % 4))).await;
    }
    let mut expected: Vec<_> = (0..50_000_u64).map(|n| ((n % 4).count_ones(), id(n))).collect();
    expected.sort();

    let mut pages = std::pin::pin!(client.search_pages(SearchRequest {
        k: 10_000,
        max_distance: Some(2),
        ..near(0)
    }));
    let mut hits = Vec::new();
    while let Some(page) = pages.try_next().await.unwrap() {
        assert!(page.hits.len() < 10_000, "a page of these ends early");
        // Writes between pages move nothing.
        delete(&client, &[&page.hits[0].id], "").await.unwrap();
        insert(&client, "", [coded("behind the cursor", 0)]).await;
        hits.extend(page.hits.into_iter().map(|hit| (hit.distance, hit.id)));
    }
    assert!(hits == expected);
}

#[tokio::test]
async fn a_full_batch_fits_in_a_reply_and_every_query_can_go_on() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    insert(
        &client,
        "",
        (0..1500)
            .map(|n| with(coded(format!("{n:0900}"), n), json!({"text": "t".repeat(n as usize)}))),
    )
    .await;
    let requests: Vec<_> = (0..1000).map(|n| SearchRequest { k: 1000, ..near(n) }).collect();
    let batch = BatchSearchRequest { requests: requests.clone() };
    let responses = client.image_search().batch_search(batch).await.unwrap().into_inner().responses;
    for (request, response) in requests.into_iter().zip(responses).step_by(111) {
        let rest = SearchRequest { k: 5, page_token: response.next_page_token, ..request.clone() };
        assert!(!rest.page_token.is_empty());
        let mut ids: Vec<_> = response.hits.into_iter().map(|hit| hit.id).collect();
        ids.extend(found(&client, rest).await);
        assert!(ids == found(&client, SearchRequest { k: ids.len() as u32, ..request }).await);
    }
}

#[tokio::test]
async fn bad_queries_name_their_cause_and_in_a_batch_fail_alone() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    insert(&client, "", (0..20).map(|n| with(coded(n, n), json!({"price": n})))).await;
    let token = search(&client, near(1)).await.unwrap().next_page_token;
    let filtered = |filter: &str| SearchRequest { filter: filter.into(), ..near(0) };
    let cases = [
        (SearchRequest::default(), Code::InvalidArgument, "give an image, a code or an id"),
        (SearchRequest { k: 10_001, ..near(0) }, Code::InvalidArgument, "the limit is 10000"),
        (
            SearchRequest { query: Some(search_request::Query::Code("abc".into())), ..near(0) },
            Code::InvalidArgument,
            "3 bytes long",
        ),
        (
            SearchRequest { collection: "other".into(), ..near(0) },
            Code::NotFound,
            "no collection \"other\"",
        ),
        (like(photo(0)), Code::FailedPrecondition, "codes only"),
        (SearchRequest { page_token: token, ..near(2) }, Code::InvalidArgument, "another request"),
        (
            SearchRequest { page_token: "?".into(), ..near(2) },
            Code::InvalidArgument,
            "not one that this server gave",
        ),
        (filtered("price < 3 AND prise > 1"), Code::InvalidArgument, "position 15"),
        (filtered("price =< 3"), Code::InvalidArgument, "position 7"),
        (filtered(&"(".repeat(200_000)), Code::InvalidArgument, "nested"),
    ];
    let requests = cases.iter().map(|case| case.0.clone()).chain([near(3)]).collect();
    let batch = client
        .image_search()
        .batch_search(BatchSearchRequest { requests })
        .await
        .unwrap()
        .into_inner();
    for ((request, code, cause), response) in cases.into_iter().zip(&batch.responses) {
        refused(search(&client, request).await, code, cause);
        failed(&response.error, code, cause);
    }
    assert_eq!(batch.responses.last().unwrap().hits[0].id, "3");
    let too_many = BatchSearchRequest { requests: vec![near(0); 1001] };
    refused(
        client.image_search().batch_search(too_many).await,
        Code::InvalidArgument,
        "at most 1000 queries",
    );
}

#[tokio::test]
async fn a_filter_may_list_a_thousand_values() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    insert(&client, "", (0..3000).map(|n| with(coded(n, n), json!({"sku": format!("s{n}")}))))
        .await;
    let values = || (0..1000).map(|n| format!("\"s{}\"", n * 3));
    let listed = format!("sku = ({})", values().collect::<Vec<_>>().join(" OR "));
    let chained = values().map(|value| format!("sku = {value}")).collect::<Vec<_>>().join(" OR ");
    for filter in [listed, chained] {
        let ids = found(&client, SearchRequest { filter, k: 2000, ..near(0) }).await;
        assert!(ids.len() == 1000 && ids.iter().all(|id| id.parse::<u32>().unwrap() % 3 == 0));
    }
}

#[tokio::test]
async fn concurrent_searches_each_get_their_own_answer() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    create(&client, "second").await.unwrap();
    insert(&client, "", (0..20_000).map(|n| coded(n, n))).await;
    insert(&client, "second", (0..500).map(|n| coded(n + 1, n))).await;
    let one = async |n: u64| {
        let collection = ["", "second"][n as usize % 2].into();
        let ids =
            found(&client, SearchRequest { collection, k: n as u32 % 7 + 1, ..near(n) }).await;
        assert_eq!((ids.len() as u64, &ids[0]), (n % 7 + 1, &(n + n % 2).to_string()));
    };
    future::join_all((0..400).map(one)).await;
}

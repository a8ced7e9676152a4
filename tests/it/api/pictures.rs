//! Pictures in, hits out; health and reflection.

use futures::{StreamExt, TryStreamExt, stream};
use lookalike::picture::Picture;
use lookalike::picture::sketch::{self, Edit};
use lookalike::wire::v1::*;
use serde_json::json;
use tonic::Code;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::model::tiny;
use crate::support::process::Home;
use crate::support::requests::*;

#[tokio::test]
async fn the_default_model_finds_the_original_of_every_edited_copy() {
    let home = Home::new();
    let (server, client) = home.serve("").await;
    assert!(server.log.iter().any(|entry| entry["kernel"].is_string()));
    insert(&client, "", (0..8).map(|seed| pictured(&seed.to_string(), photo(seed)))).await;
    for (seed, edit) in (0..).zip(Edit::ALL) {
        let copy = edit.apply(&sketch::draw(seed)).to_jpeg(70);
        assert_eq!(found(&client, like(copy)).await[0], seed.to_string(), "{edit:?}");
    }
}

#[tokio::test]
async fn a_bad_item_fails_alone_and_each_request_is_answered_in_order() {
    let home = Home::with_model();
    let (_server, client) = home.serve("--model tiny.onnx").await;
    let blank = Picture::from_fn(20, 20, |_, _| [9; 3]).to_png();
    let items = vec![
        pictured("good", photo(1)),
        pictured("text", b"not an image at all".into()),
        Item { content: Some(item::Content::Code(vec![1; 7].into())), ..coded("short", 0) },
        coded("", 1),
        coded("x".repeat(1025), 1),
        Item { content: None, ..coded("hollow", 0) },
        with(coded("nested", 1), json!({"a": {"b": 1}})),
        with(coded("huge", 1), json!({"n": 9_007_199_254_740_993_u64})),
        pictured("blank", blank),
    ];
    let request = |collection: &str, items| InsertRequest {
        collection: collection.into(),
        items,
        ..Default::default()
    };
    let requests = [
        request("", items),
        request("nowhere", vec![coded("a", 1)]),
        request("", vec![]),
        request("", vec![coded("good", 5)]),
    ];
    let responses: Vec<_> =
        client.insert(stream::iter(requests)).await.unwrap().try_collect().await.unwrap();

    assert_eq!(responses.iter().map(|response| response.stored).collect::<Vec<_>>(), [2, 0, 0, 1]);
    assert_eq!(responses[0].flat, [8]);
    let causes =
        ["", "7 bytes long", "id is empty", "1025 bytes", "neither", "an object", "use a string"];
    assert_eq!(responses[0].errors.len(), causes.len());
    for ((error, cause), index) in responses[0].errors.iter().zip(causes).zip(1..) {
        assert_eq!(error.index, index);
        failed(&error.error, Code::InvalidArgument, cause);
    }
    assert_eq!(responses[0].errors[0].id, "text");
    failed(&responses[1].errors[0].error, Code::NotFound, "no collection \"nowhere\"");
    assert!(responses[3].sequence > responses[0].sequence);
    // The code came later than the picture, though it was ready sooner.
    assert_eq!(everything(&client).await[1], coded("good", 5));
}

#[tokio::test]
async fn an_acknowledgement_does_not_wait_for_the_stream_to_end() {
    let home = Home::with_model();
    let (_server, client) = home.serve("--model tiny.onnx").await;
    let request = InsertRequest { items: vec![pictured("a", photo(1))], ..Default::default() };
    let responses = client.insert(stream::iter([request]).chain(stream::pending())).await.unwrap();
    let mut responses = std::pin::pin!(responses);
    let min_sequence = responses.try_next().await.unwrap().unwrap().sequence;
    assert_eq!(found(&client, SearchRequest { min_sequence, ..like(photo(1)) }).await, ["a"]);
    let early = SearchRequest { min_sequence: min_sequence + 1, ..near(0) };
    refused(search(&client, early).await, Code::FailedPrecondition, "min_sequence");
}

#[tokio::test]
async fn encode_answers_for_each_picture_and_takes_one_of_25_megabytes() {
    let home = Home::with_model();
    let (_server, client) = home.serve("--model tiny.onnx").await;
    let mut large = photo(1);
    large.resize(26_000_000, 0);
    let images = vec![photo(1).into(), "%PDF-1.7".into(), large.into()];
    let request = EncodeRequest { collection: String::new(), images };
    let response = client.image_search().encode(request).await.unwrap().into_inner();

    assert_eq!(response.fingerprint, tiny(64, 1).card().fingerprint);
    let outcomes: Vec<_> =
        response.results.into_iter().map(|result| result.outcome.unwrap()).collect();
    assert!(matches!(&outcomes[0], encode_result::Outcome::Code(code) if code.len() == 8));
    assert!(
        matches!(&outcomes[1], encode_result::Outcome::Error(error) if error.message.contains("PDF"))
    );
    assert_eq!(outcomes[2], outcomes[0]);
}

#[tokio::test]
async fn rerank_orders_a_wider_set_by_score() {
    let home = Home::with_model();
    let (_server, client) = home.serve("--model tiny.onnx").await;
    insert(&client, "", (0..300_u64).map(|n| coded(n, n.wrapping_mul(0x9e37_79b9_7f4a_7c15))))
        .await;
    let reranked = |k, rerank_candidates| SearchRequest {
        k,
        rerank: true,
        rerank_candidates,
        ..like(photo(3))
    };

    let all = search(&client, reranked(300, 300)).await.unwrap();
    assert!(all.hits.len() == 300 && all.hits.is_sorted_by(|a, b| a.score >= b.score));
    assert!(!all.hits.is_sorted_by_key(|hit| hit.distance));
    let nearest = found(&client, SearchRequest { k: 100, ..like(photo(3)) }).await;
    let expected: Vec<_> =
        all.hits.into_iter().filter(|hit| nearest.contains(&hit.id)).take(10).collect();
    let top = search(&client, reranked(10, 0)).await.unwrap();
    assert_eq!((top.hits, top.next_page_token), (expected, String::new()));
    refused(
        search(&client, SearchRequest { rerank: true, ..near(1) }).await,
        Code::InvalidArgument,
        "by image",
    );
}

#[tokio::test]
async fn another_model_never_touches_a_collection_whose_codes_stay_usable() {
    let home = Home::with_model();
    tiny(64, 2).save(home.path("other.onnx")).unwrap();
    let (server, client) = home.serve("--model tiny.onnx").await;
    insert(&client, "", [pictured("a", photo(1))]).await;
    drop(server);

    let (server, client) = home.serve("--model other.onnx").await;
    refused(search(&client, like(photo(1))).await, Code::FailedPrecondition, "start with --model");
    let response =
        try_insert(&client, "", vec![pictured("b", photo(2)), coded("c", 3)]).await.unwrap();
    failed(&response.errors[0].error, Code::FailedPrecondition, &tiny(64, 1).card().fingerprint);
    assert_eq!(found(&client, near(3)).await, ["c", "a"]);
    let foreign = SearchRequest { fingerprint: tiny(64, 2).card().fingerprint.clone(), ..near(3) };
    refused(search(&client, foreign).await, Code::FailedPrecondition, "cannot be compared");
    drop(server);

    // Told of no model, the server loads the copy that the store keeps.
    std::fs::remove_file(home.path("tiny.onnx")).unwrap();
    let (_server, client) = home.serve("").await;
    assert_eq!(found(&client, like(photo(1))).await[0], "a");
}

#[tokio::test]
async fn health_answers_from_the_start_and_serves_once_the_model_is_loaded() {
    let home = Home::new();
    // Reading a pipe holds the start-up until the test writes the model into it.
    assert!(
        std::process::Command::new("mkfifo")
            .arg(home.path("slow.onnx"))
            .status()
            .unwrap()
            .success()
    );
    let mut server = home.start("--model slow.onnx");
    let channel = Endpoint::new(server.url.clone()).unwrap().connect().await.unwrap();
    let mut health = HealthClient::new(channel.clone());
    let mut status =
        async || health.check(HealthCheckRequest::default()).await.unwrap().into_inner().status();

    assert_eq!(status().await, ServingStatus::NotServing);
    refused(
        image_search_client::ImageSearchClient::new(channel).search(near(0)).await,
        Code::Unavailable,
        "starting",
    );
    home.write("slow.onnx", tiny(64, 1).to_bytes());
    server.wait_for("ready");
    assert_eq!(status().await, ServingStatus::Serving);
    assert!(server.terminate().await.success());
}

#[tokio::test]
async fn reflection_lists_the_services() {
    use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
    use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

    let home = Home::new();
    let server = home.start("--model none");
    let channel = Endpoint::new(server.url.clone()).unwrap().connect().await.unwrap();
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let request =
        tonic_reflection::pb::v1::ServerReflectionRequest { host: String::new(), message_request };
    let mut answers = ServerReflectionClient::new(channel)
        .server_reflection_info(stream::iter([request]))
        .await
        .unwrap();
    let listed = format!("{:?}", answers.get_mut().message().await.unwrap());
    for service in ["lookalike.v1.ImageSearch", "lookalike.v1.Collections", "grpc.health.v1.Health"]
    {
        assert!(listed.contains(service), "{listed}");
    }
}

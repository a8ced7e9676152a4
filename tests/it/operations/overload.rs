//! More than the server can take.

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use lookalike::client::Client;
use lookalike::wire::v1::*;
use tokio::task::JoinHandle;
use tonic::Code;
use tower::ServiceExt;

use super::{channel, is_serving, metric_reaches};
use crate::support::process::{Home, Server};
use crate::support::requests::*;

const SERVE: &str = "--model tiny.onnx --http 127.0.0.1:0";

/// A call that announces a message and sends no more, until the task is aborted.
async fn stalled(server: &Server, method: &str, length: u32) -> JoinHandle<()> {
    let prefix = Bytes::from([&[0][..], &length.to_be_bytes()].concat());
    let body = stream::iter([Ok::<_, std::io::Error>(prefix)]).chain(stream::pending());
    let request = http::Request::post(format!("{}/lookalike.v1.ImageSearch/{method}", server.url));
    let request = request
        .header("content-type", "application/grpc")
        .body(tonic::body::Body::new(axum::body::Body::from_stream(body)));
    let call = channel(server.port("address")).await.oneshot(request.unwrap());
    tokio::spawn(async {
        let _response = call.await;
        std::future::pending().await
    })
}

fn padded(bytes: usize) -> Vec<u8> {
    let mut picture = photo(1);
    picture.resize(bytes, 0);
    picture
}

#[tokio::test]
async fn calls_past_the_limit_are_told_to_retry_while_health_and_inserts_go_on() {
    let home = Home::with_model();
    let (server, client) = home.serve(&format!("{SERVE} --max-calls 2")).await;
    let held = [stalled(&server, "Search", 10).await, stalled(&server, "Get", 10).await];
    metric_reaches(&server, "lookalike_calls_in_flight 2").await;

    refused(search(&client, near(0)).await, Code::Unavailable, "busy");
    metric_reaches(&server, "lookalike_shed_total 1").await;
    assert!(is_serving(&channel(server.port("address")).await, "readiness").await);
    insert(&client, "", [coded("a", 1)]).await;

    held.iter().for_each(JoinHandle::abort);
    metric_reaches(&server, "lookalike_calls_in_flight 0").await;
    assert_eq!(found(&client, near(0)).await, ["a"]);
}

#[tokio::test]
async fn large_requests_wait_for_memory_and_inserts_cannot_take_the_searches_share() {
    let home = Home::with_model();
    let (server, client) =
        home.serve(&format!("{SERVE} --request-memory 4MiB --max-image-bytes 40MiB")).await;
    let hog = stalled(&server, "Insert", 2 << 20).await;
    metric_reaches(&server, "lookalike_calls_in_flight 1").await;

    let writer = client.clone();
    let waiting =
        tokio::spawn(
            async move { insert(&writer, "", [pictured("large", padded(3 << 20))]).await },
        );
    // On the very connection on which the insert is being held back.
    for _ in 0..5 {
        assert!(found(&client, like(padded(5 << 20))).await.is_empty());
    }
    assert!(!waiting.is_finished());
    hog.abort();
    waiting.await.unwrap();
    assert_eq!(found(&client, near(0)).await, ["large"]);
    refused(
        search(&client, like(padded(42 << 20))).await,
        Code::ResourceExhausted,
        "--max-image-bytes",
    );
}

#[tokio::test]
async fn a_flood_of_pictures_is_answered_or_told_to_retry() {
    let home = Home::with_model();
    let (_server, client) = home.serve("--model tiny.onnx --request-memory 1MiB").await;
    let answers = join_all((0..400).map(|_| search(&client, like(padded(300_000))))).await;
    let (served, shed): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    assert!(served.len() >= 64);
    shed.into_iter().for_each(|answer| refused(answer, Code::Unavailable, "busy"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_reads_nothing_is_held_back_and_holds_nobody_else() {
    let home = Home::with_model();
    let (server, client) = home.serve(&format!("{SERVE} --request-memory 1MiB")).await;
    // Each of these is large, and so is the error that it gets.
    let bad = InsertRequest { items: vec![coded("x".repeat(2000), 0); 100], ..Default::default() };
    let (sent, mut counts) = tokio::sync::watch::channel(0);
    let endless = stream::repeat(bad).inspect(move |_| sent.send_modify(|count| *count += 1));
    let _unread = Client::connect(&server.url).await.unwrap().insert(endless).await.unwrap();
    while tokio::time::timeout(std::time::Duration::from_millis(500), counts.changed())
        .await
        .is_ok()
    {
        assert!(*counts.borrow() < 1500, "the server reads on without bound");
    }
    insert(&client, "", [pictured("a", padded(600_000))]).await;
    assert_eq!(found(&client, like(padded(600_000))).await, ["a"]);
}

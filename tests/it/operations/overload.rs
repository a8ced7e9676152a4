//! More than the server can take.

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use lookalike::client::Client;
use lookalike::wire::v1::*;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tonic::Code;

use super::{channel, is_serving, metric_reaches};
use crate::support::process::{Home, Server};
use crate::support::requests::*;

const SERVE: &str = "--model tiny.onnx --http 127.0.0.1:0";

/// A call that announces a message and sends only a part, until the task is aborted.
async fn stalled(server: &Server, method: &str, length: u32, sent: usize) -> JoinHandle<()> {
    let call = start(server, method, length, sent, None).await;
    tokio::spawn(async {
        let _response = call.await;
        std::future::pending().await
    })
}

/// The future gives the status that the call ends with.
async fn start(
    server: &Server,
    method: &str,
    length: u32,
    sent: usize,
    timeout: Option<&str>,
) -> impl Future<Output = Code> + use<> {
    let part = Bytes::from([&[0][..], &length.to_be_bytes(), &vec![0; sent]].concat());
    let body = stream::iter([Ok::<_, std::io::Error>(part)]).chain(stream::pending());
    let request = http::Request::post(format!("{}/lookalike.v1.ImageSearch/{method}", server.url));
    let request =
        timeout.into_iter().fold(request, |request, it| request.header("grpc-timeout", it));
    let request = request
        .header("content-type", "application/grpc")
        .body(tonic::body::Body::new(axum::body::Body::from_stream(body)));
    // Not tonic's channel, which would apply the timeout itself.
    let socket = TokioIo::new(TcpStream::connect(server.port("address")).await.unwrap());
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    async move {
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request.unwrap()).await.unwrap().into_parts();
        let body = body.collect().await.unwrap();
        Code::from_bytes(body.trailers().unwrap_or(&head.headers)["grpc-status"].as_bytes())
    }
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
    let held = [stalled(&server, "Search", 10, 0).await, stalled(&server, "Get", 10, 0).await];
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
    let hog = stalled(&server, "Insert", 2 << 20, 1 << 20).await;
    metric_reaches(&server, "lookalike_arriving_bytes 1048576").await;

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
async fn slow_senders_hold_only_what_they_have_sent() {
    let home = Home::with_model();
    let (server, client) = home.serve(SERVE).await;
    for method in ["Search", "Insert"].repeat(3) {
        stalled(&server, method, 127 << 20, 200_000).await;
    }
    metric_reaches(&server, "lookalike_arriving_bytes 1200000").await;
    insert(&client, "", [pictured("a", padded(10 << 20))]).await;
    assert_eq!(found(&client, like(padded(10 << 20))).await, ["a"]);
    metric_reaches(&server, "lookalike_calls_in_flight 6").await;
}

#[tokio::test]
async fn a_passed_deadline_is_reported_as_one_and_frees_the_call() {
    let home = Home::with_model();
    let (server, _) = home.serve(SERVE).await;
    for method in ["Search", "Insert"] {
        let code = start(&server, method, 1 << 20, 200_000, Some("200m")).await.await;
        assert_eq!(code, Code::DeadlineExceeded);
        let count =
            format!(r#"lookalike_requests_total{{method="{method}",code="DEADLINE_EXCEEDED"}} 1"#);
        metric_reaches(&server, &count).await;
    }
    metric_reaches(&server, "lookalike_arriving_bytes 0").await;
}

#[tokio::test]
async fn a_flood_of_pictures_is_answered_or_told_to_retry() {
    let home = Home::with_model();
    let (server, client) = home.serve(&format!("{SERVE} --request-memory 1MiB")).await;
    // Nothing is answered until this has gone, so the flood outruns the server on any machine.
    let hog = stalled(&server, "Search", 512 << 10, 500_000).await;
    metric_reaches(&server, "lookalike_arriving_bytes 500000").await;
    let picture = padded(300_000);
    let flood = join_all((0..200).map(|_| search(&client, like(picture.clone()))));
    let (answers, ()) = tokio::join!(flood, async {
        metric_reaches(&server, "lookalike_shed_total 136").await;
        hog.abort();
    });
    let (served, shed): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    assert!(!served.is_empty() && shed.len() >= 136, "{} were served", served.len());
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

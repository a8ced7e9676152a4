//! Starting, stopping, and the devices.

use std::time::Duration;

use futures::{StreamExt, stream};
use lookalike::domain::ErrorKind;
use lookalike::wire::v1::InsertRequest;

use super::{channel, is_serving};
use crate::support::process::Home;
use crate::support::requests::*;

#[tokio::test(flavor = "multi_thread")]
async fn on_sigterm_it_turns_not_ready_acknowledges_what_it_took_and_exits_cleanly() {
    let home = Home::with_model();
    let (mut server, client) =
        home.serve("--model tiny.onnx --health-listen 127.0.0.1:0 --shutdown-delay 1").await;
    let (probes, picture) = (channel(server.port("health")).await, photo(1));
    let request = move |n: u64| InsertRequest {
        items: vec![pictured(&n.to_string(), picture.clone())],
        ..Default::default()
    };
    let responses = client.insert(stream::iter(0..).map(request)).await.unwrap();
    let responses = tokio::spawn(responses.collect::<Vec<_>>());
    assert!(is_serving(&probes, "readiness").await);

    server.signal();
    server.wait_for("shutting down");
    while is_serving(&probes, "readiness").await {}
    assert!(is_serving(&probes, "liveness").await);
    let mut responses = responses.await.unwrap();
    let end = responses.pop().unwrap().unwrap_err();
    assert!(end.kind() == ErrorKind::Unavailable && end.message().contains("stopping"), "{end}");
    assert!(server.terminate().await.success());
    assert!(!responses.is_empty());
    assert_eq!(home.json("collection show")[0]["count"], responses.len());
}

#[tokio::test]
async fn it_is_alive_but_not_ready_while_it_starts_and_stops_when_told() {
    let home = Home::new();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(home.path("never.onnx"))
            .status()
            .unwrap()
            .success()
    );
    let server = home.start("--model never.onnx --health-listen 127.0.0.1:0");
    for port in ["address", "health"] {
        let channel = channel(server.port(port)).await;
        assert!(is_serving(&channel, "liveness").await && !is_serving(&channel, "readiness").await);
    }
    assert!(server.terminate().await.success());
}

#[tokio::test]
async fn an_old_connection_is_renewed_without_cutting_its_stream() {
    let home = Home::new();
    let (_server, client) = home.serve("--model none --max-connection-age 1").await;
    create(&client, "").await.unwrap();
    let slowly = stream::iter(0..4).then(async |n| {
        tokio::time::sleep(Duration::from_millis(400)).await;
        InsertRequest { items: vec![coded(n, n)], ..Default::default() }
    });
    let responses: Vec<_> = client.insert(slowly).await.unwrap().collect().await;
    assert!(responses.len() == 4 && responses.iter().all(Result::is_ok));
    assert_eq!(found(&client, near(0)).await.len(), 4);
}

#[test]
fn doctor_reports_the_installation_and_cuda_never_falls_back() {
    let home = Home::with_model();
    let report = home.json("doctor --model tiny.onnx --threads 3").remove(0);
    assert!(
        report["device"] == "cpu"
            && report["threads"] == 3
            && report["pictures_per_second"].as_f64() > Some(0.0)
    );
    assert!(report["runtime"].is_string() && report["bits_differing_from_cpu"].is_null());

    // Where there is no driver, no download begins.
    if !std::path::Path::new("/dev/nvidiactl").exists() {
        home.fails("doctor --model tiny.onnx --device cuda", "cannot start CUDA");
        home.fails(
            "serve --listen 127.0.0.1:0 --model tiny.onnx --device cuda:1",
            "cannot start CUDA",
        );
    }
}

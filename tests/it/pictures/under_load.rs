//! A server whose clients all send large pictures at once.

use std::time::Duration;

use futures::future::join_all;
use lookalike::picture::Picture;
use lookalike::wire::v1::encode_result::Outcome;
use lookalike::wire::v1::{EncodeRequest, image_search_client::ImageSearchClient};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::process::{Home, Server};

const BUDGET_MIB: u64 = 256;

fn peak_mib(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    peak.parse::<u64>().unwrap() / 1024
}

async fn is_healthy(channel: &Channel) -> bool {
    let reply = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await;
    reply.unwrap().get_ref().status() == ServingStatus::Serving
}

#[tokio::test]
async fn thirty_two_clients_leave_the_server_within_its_budget_and_healthy() {
    let home = Home::with_model();
    let (server, _) = home
        .serve(&format!("--model tiny.onnx --threads 32 --decode-memory {BUDGET_MIB}MiB"))
        .await;
    let channel = Endpoint::new(server.url.clone()).unwrap().connect().await.unwrap();
    let idle = peak_mib(&server);

    // 46 MiB each once decoded: all at once they would take nearly six times the budget.
    let file = Picture::from_fn(4000, 4000, |_, y| [(y / 16) as u8; 3]).to_png();
    let request = EncodeRequest { images: vec![file.into()], ..Default::default() };
    let encode =
        |_| async { ImageSearchClient::new(channel.clone()).encode(request.clone()).await };
    let mut load = std::pin::pin!(join_all((0..32).map(encode)));
    let replies = loop {
        match tokio::time::timeout(Duration::from_millis(20), &mut load).await {
            Ok(replies) => break replies,
            Err(_) => assert!(is_healthy(&channel).await),
        }
    };
    for reply in replies {
        assert!(matches!(reply.unwrap().get_ref().results[0].outcome, Some(Outcome::Code(_))));
    }
    let grown = peak_mib(&server) - idle;
    assert!(grown <= BUDGET_MIB + 64, "the server grew by {grown} MiB");
}

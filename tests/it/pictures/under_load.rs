//! A server whose clients all send large pictures at once.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures::future::join_all;
use lookalike::picture::Picture;
use lookalike::wire::v1::encode_result::Outcome;
use lookalike::wire::v1::{EncodeRequest, image_search_client::ImageSearchClient};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::model::tiny;

const BUDGET_MIB: u64 = 256;

struct Server(Child);

impl Server {
    fn peak_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        peak.parse::<u64>().unwrap() / 1024
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

async fn is_healthy(channel: &Channel) -> bool {
    let reply = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await;
    reply.unwrap().get_ref().status() == ServingStatus::Serving
}

#[tokio::test]
async fn thirty_two_clients_leave_the_server_within_its_budget_and_healthy() {
    let folder = tempfile::tempdir().unwrap();
    tiny(64, 0).save(folder.path().join("tiny.onnx")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_lookalike"));
    command
        .args("serve --data store --model tiny.onnx --listen 127.0.0.1:0 --threads 32".split(' '));
    command.args(["--decode-memory", &format!("{BUDGET_MIB}MiB")]).env("LOOKALIKE_HTTP", "off");
    let mut server = Server(command.current_dir(&folder).stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let ready = log.find(|line| line.contains("ready") && line.contains("127.0.0.1:")).unwrap();
    let port =
        ready.split_once("127.0.0.1:").unwrap().1.split(|c: char| !c.is_ascii_digit()).next();
    let endpoint = Endpoint::new(format!("http://127.0.0.1:{}", port.unwrap())).unwrap();
    let channel = endpoint.connect().await.unwrap();
    let idle = server.peak_mib();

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
    let grown = server.peak_mib() - idle;
    assert!(grown <= BUDGET_MIB + 64, "the server grew by {grown} MiB");
}

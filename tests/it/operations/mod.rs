//! The server as an operator meets it: security, overload, stopping, and what it reports.

mod connections;
#[cfg(target_os = "linux")]
mod costs;
mod lifecycle;
mod observing;
mod overload;
mod security;

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::process::Server;

/// Every method in the proto, so that a new one cannot be forgotten.
fn methods() -> Vec<String> {
    let files = prost_types::FileDescriptorSet::decode(lookalike::wire::DESCRIPTORS).unwrap().file;
    let paths = |service: &prost_types::ServiceDescriptorProto| -> Vec<_> {
        service
            .method
            .iter()
            .map(|method| format!("/lookalike.v1.{}/{}", service.name(), method.name()))
            .collect()
    };
    files.iter().flat_map(|file| &file.service).flat_map(paths).collect()
}

async fn channel(address: &str) -> Channel {
    Endpoint::new(format!("http://{address}")).unwrap().connect().await.unwrap()
}

async fn is_serving(channel: &Channel, service: &str) -> bool {
    let answer = HealthClient::new(channel.clone())
        .check(HealthCheckRequest { service: service.into() })
        .await;
    answer.unwrap().into_inner().status() == ServingStatus::Serving
}

/// The whole HTTP response to a request for the metrics, or as much as came.
async fn ask_for_metrics(mut stream: impl AsyncRead + AsyncWrite + Unpin, headers: &str) -> String {
    let mut response = Vec::new();
    _ = stream
        .write_all(
            format!("GET /metrics HTTP/1.1\r\nconnection: close\r\n{headers}\r\n\r\n").as_bytes(),
        )
        .await;
    _ = stream.read_to_end(&mut response).await;
    String::from_utf8(response).unwrap()
}

async fn metrics(server: &Server, headers: &str) -> String {
    ask_for_metrics(TcpStream::connect(server.port("http")).await.unwrap(), headers).await
}

/// Waits until the metrics have a line.
async fn metric_reaches(server: &Server, line: &str) {
    for _ in 0..3000 {
        if metrics(server, "host: localhost").await.lines().any(|found| found == line) {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("no {line:?} in {}", metrics(server, "host: localhost").await);
}

//! Metrics and traces.

use lookalike::client::Client;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use tokio::sync::mpsc;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::metric_reaches;
use crate::support::process::{Home, Server};
use crate::support::requests::*;

#[tokio::test]
async fn metrics_count_calls_stages_and_items() {
    let home = Home::with_model();
    let (server, client) = home.serve("--model tiny.onnx --http 127.0.0.1:0").await;
    insert(&client, "", [pictured("a", photo(1)), coded("b", 1)]).await;
    found(&client, near(0)).await;
    create(&client, "default").await.unwrap_err();
    for line in [
        r#"lookalike_requests_total{method="Insert",code="OK"} 1"#,
        r#"lookalike_requests_total{method="CreateCollection",code="ALREADY_EXISTS"} 1"#,
        r#"lookalike_request_seconds_count{method="Search"} 1"#,
        r#"lookalike_stage_seconds_count{stage="decode"} 1"#,
        r#"lookalike_stage_seconds_count{stage="sync"} 2"#,
        r#"lookalike_batch_size_count{stage="scan"} 1"#,
        r#"lookalike_queue_depth{queue="encode"} 0"#,
        r#"lookalike_items{collection="default"} 2"#,
        r#"lookalike_segments{collection="default"} 1"#,
        "lookalike_calls_in_flight 0",
        "lookalike_ready 1",
    ] {
        metric_reaches(&server, line).await;
    }
}

struct Collector(mpsc::UnboundedSender<Span>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request
            .into_inner()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        scopes.flat_map(|scope| scope.spans).for_each(|span| self.0.send(span).unwrap());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_and_its_stages_join_the_callers_trace() {
    let (sender, mut received) = mpsc::unbounded_channel();
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(
        tonic::transport::Server::builder()
            .serve_with_incoming(TraceServiceServer::new(Collector(sender)), incoming),
    );

    let home = Home::with_model();
    let (server, client) =
        home.serve(&format!("--model tiny.onnx --otlp-endpoint {endpoint}")).await;
    let (trace, parent) = ("0123456789abcdef0123456789abcdef", "00000000000000aa");
    let mut request = Request::new(like(photo(1)));
    request
        .metadata_mut()
        .insert("traceparent", format!("00-{trace}-{parent}-01").parse().unwrap());
    client.image_search().search(request).await.unwrap();
    assert!(server.terminate().await.success());

    let spans: Vec<_> = std::iter::from_fn(|| received.try_recv().ok()).collect();
    let named = |name: &str| {
        spans
            .iter()
            .find(|span| span.name == name)
            .unwrap_or_else(|| panic!("no {name} in {spans:?}"))
    };
    let call = named("lookalike.v1.ImageSearch/Search");
    assert_eq!(
        (hex::encode(&call.trace_id), hex::encode(&call.parent_span_id)),
        (trace.into(), parent.into())
    );
    assert!(["encode", "scan"].iter().all(|stage| named(stage).parent_span_id == call.span_id));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_standard_variables_choose_the_protocol_add_headers_and_turn_traces_off() {
    let (sender, mut received) = mpsc::unbounded_channel();
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    let collector = axum::Router::new().fallback(async move |request: axum::extract::Request| {
        let team = request.headers().get("team").map(|team| team.to_str().unwrap().to_owned());
        sender.send((request.uri().path().to_owned(), team)).unwrap();
        [("grpc-status", "12")]
    });
    let mut builder = tonic::transport::Server::builder().accept_http1(true);
    tokio::spawn(builder.add_routes(collector.into()).serve_with_incoming(incoming));

    let home = Home::new();
    for (name, value, path) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf", Some("/v1/traces")),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", Some("TraceService/Export")),
        ("OTEL_SDK_DISABLED", "true", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
    ] {
        let mut command = home.command("serve --listen 127.0.0.1:0 --model none");
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint).env("NO_PROXY", "127.0.0.1");
        command.env("OTEL_EXPORTER_OTLP_HEADERS", "team=a%20b").env(name, value);
        let mut server = Server::start(command);
        server.wait_for("ready");
        search(&Client::connect(&server.url).await.unwrap(), near(0)).await.unwrap_err();
        assert!(server.terminate().await.success());
        let exports: Vec<_> = std::iter::from_fn(|| received.try_recv().ok()).collect();
        assert_eq!(exports.is_empty(), path.is_none(), "{name}={value}");
        for (to, team) in exports {
            assert!(to.ends_with(path.unwrap()) && team.as_deref() == Some("a b"), "{to} {team:?}");
        }
    }
}

//! OpenTelemetry traces: a span for each call, under the caller's `traceparent`, with its stages
//! below it. Spans are at the debug level, so they cost nothing unless an exporter is set up.

use http::HeaderMap;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tonic::Code;
use tonic::transport::ClientTlsConfig;
use tracing::field::Empty;
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use crate::domain::{Error, Result};

/// Sends spans to a collector in the background.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// `endpoint` speaks OTLP over gRPC.
    pub fn new(endpoint: &str) -> Result<Self> {
        let mut exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint);
        if endpoint.starts_with("https:") {
            exporter = exporter.with_tls_config(ClientTlsConfig::new().with_native_roots());
        }
        let exporter = exporter
            .build()
            .map_err(|error| Error::invalid(format!("--otlp-endpoint {endpoint}: {error}")))?;
        let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or("lookalike".into());
        let resource = Resource::builder().with_service_name(name).build();
        Ok(Self(
            SdkTracerProvider::builder()
                .with_resource(resource)
                .with_batch_exporter(exporter)
                .build(),
        ))
    }

    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let ours =
            filter_fn(|metadata| metadata.is_span() && metadata.target().starts_with("lookalike"));
        tracing_opentelemetry::layer().with_tracer(self.0.tracer("lookalike")).with_filter(ours)
    }

    /// Sends the spans that are still waiting.
    pub async fn flush(self) {
        _ = tokio::task::spawn_blocking(move || self.0.shutdown()).await;
    }
}

pub(super) fn span(path: &str, method: &str, headers: &HeaderMap) -> Span {
    let span = tracing::debug_span!(
        "call",
        otel.name = path.trim_start_matches('/'),
        otel.kind = "server",
        otel.status_code = Empty,
        rpc.system = if path.starts_with("/lookalike.") { "grpc" } else { "http" },
        rpc.method = method,
        rpc.grpc.status_code = Empty,
    );
    if !span.is_disabled() {
        _ = span.set_parent(TraceContextPropagator::new().extract(&Headers(headers)));
    }
    span
}

pub(super) fn end(span: &Span, code: Code) {
    span.record("rpc.grpc.status_code", i32::from(code));
    if matches!(code, Code::Internal | Code::Unavailable | Code::DataLoss | Code::Unknown) {
        span.record("otel.status_code", "error");
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}

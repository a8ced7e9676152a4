//! OpenTelemetry traces: a span for each call, under the caller's `traceparent`, with its stages
//! below it. Spans are at the debug level, so they cost nothing unless an exporter is set up.

use http::HeaderMap;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithTonicConfig};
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

use crate::blocking;
use crate::domain::{Error, Result};

/// Sends spans to a collector in the background.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// Follows the standard `OTEL_*` variables, which `endpoint` overrules. Nothing is traced unless
    /// one or the other names a collector.
    pub fn start(endpoint: Option<&str>) -> Result<Option<Self>> {
        let is = |name, value| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let (base, is_whole) = match (endpoint, variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")) {
            (Some(given), _) => (Some(given.to_owned()), false),
            (None, None) => (variable("OTEL_EXPORTER_OTLP_ENDPOINT"), false),
            (None, whole) => (whole, true),
        };
        let Some(endpoint) = base.filter(|endpoint| !endpoint.is_empty()) else { return Ok(None) };
        let protocol = variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            .or_else(|| variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
        // The exporters read the variables for headers and timeouts themselves.
        let exporter = match protocol.map(|name| name.to_ascii_lowercase()).as_deref() {
            None | Some("grpc") => {
                let mut exporter = SpanExporter::builder().with_tonic().with_endpoint(&endpoint);
                if endpoint.starts_with("https:") {
                    exporter = exporter.with_tls_config(ClientTlsConfig::new().with_native_roots());
                }
                exporter.build()
            }
            Some("http/protobuf") => {
                #[allow(deprecated, reason = "the post-quantum provider needs a large C library")]
                let _already = rustls::crypto::ring::default_provider().install_default();
                let url = match is_whole {
                    true => endpoint.clone(),
                    false => format!("{}/v1/traces", endpoint.trim_end_matches('/')),
                };
                let exporter = SpanExporter::builder().with_http().with_endpoint(url);
                exporter.with_protocol(Protocol::HttpBinary).build()
            }
            Some(other) => {
                return Err(Error::invalid(format!(
                    "OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}; use grpc or http/protobuf"
                )));
            }
        };
        let exporter = exporter.map_err(|error| {
            Error::invalid(format!("cannot send traces to {endpoint}: {error}"))
        })?;
        let name = variable("OTEL_SERVICE_NAME").unwrap_or("lookalike".into());
        let resource = Resource::builder().with_service_name(name).build();
        Ok(Some(Self(
            SdkTracerProvider::builder()
                .with_resource(resource)
                .with_batch_exporter(exporter)
                .build(),
        )))
    }

    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let ours =
            filter_fn(|metadata| metadata.is_span() && metadata.target().starts_with("lookalike"));
        tracing_opentelemetry::layer().with_tracer(self.0.tracer("lookalike")).with_filter(ours)
    }

    /// Sends the spans that are still waiting.
    pub async fn flush(self) {
        _ = blocking::run(move || Ok(self.0.shutdown())).await;
    }
}

/// The standard treats an empty variable as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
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

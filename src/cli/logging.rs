//! The log, on standard error, and traces.

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use crate::domain::{Error, Result};
use crate::server::Traces;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// What to log: a level such as debug, or a tracing filter
    #[arg(long, env = "LOOKALIKE_LOG", default_value = "info", value_name = "FILTER")]
    log: String,

    /// [default: text on a terminal, and otherwise json]
    #[arg(long, env = "LOOKALIKE_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,

    /// Send OpenTelemetry traces to this collector [default: $OTEL_EXPORTER_OTLP_ENDPOINT, or else none]
    #[arg(long, env = "LOOKALIKE_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logging {
    /// For every command but `serve`.
    pub fn start_for_command() -> Result<()> {
        let log = std::env::var("LOOKALIKE_LOG").unwrap_or("warn".into());
        Self { log, log_format: Some(LogFormat::Text), otlp_endpoint: None }.install(None)
    }

    pub fn start(&self) -> Result<Option<Traces>> {
        let traces = Traces::start(self.otlp_endpoint.as_deref())?;
        self.install(traces.as_ref())?;
        Ok(traces)
    }

    fn install(&self, traces: Option<&Traces>) -> Result<()> {
        // Below `info`, the HTTP/2 libraries can print headers, and keys with them.
        let filter = EnvFilter::try_new(format!(
            "ort=warn,object_store=warn,rustls_platform_verifier=off,{},h2=info,hyper=info",
            self.log
        ))
        .map_err(|error| Error::invalid(format!("--log {:?}: {error}", self.log)))?;
        let (terminal, lines) = (
            std::io::stderr().is_terminal(),
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr),
        );
        let lines = if self.log_format.map_or(terminal, |format| format == LogFormat::Text) {
            lines.with_ansi(terminal).with_target(false).boxed()
        } else {
            lines.json().flatten_event(true).boxed()
        };
        tracing_subscriber::registry()
            .with(lines.with_filter(filter))
            .with(traces.map(Traces::layer))
            .init();
        Ok(())
    }
}

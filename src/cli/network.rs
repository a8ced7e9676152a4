//! The options for the network: a server's ports, keys, certificates and capacity, and a client's.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::options::size;
use crate::client::Credentials;
use crate::domain::{Context, Error, Result};
use crate::picture::Limits;
use crate::server::{Capacity, Config, Keys, TlsFiles, read_keys};

const KEY: &str = "LOOKALIKE_API_KEY";
const READ_KEY: &str = "LOOKALIKE_READ_KEY";

#[derive(Args)]
#[command(next_help_heading = "Network")]
pub struct Network {
    /// The address for gRPC
    #[arg(long, env = "LOOKALIKE_LISTEN", default_value = "127.0.0.1:50051", value_name = "ADDR")]
    listen: String,

    /// The address for HTTP, which serves the web page, JSON routes and /metrics
    #[arg(long, env = "LOOKALIKE_HTTP", default_value = "127.0.0.1:8080", value_name = "ADDR|off")]
    http: String,

    /// Also answer gRPC health checks here, in plain text, for probes that speak no TLS
    #[arg(long, env = "LOOKALIKE_HEALTH_LISTEN", value_name = "ADDR")]
    health_listen: Option<String>,

    /// Ask clients to reconnect after this long, so that load rebalances; 0 for never
    #[arg(
        long,
        env = "LOOKALIKE_MAX_CONNECTION_AGE",
        default_value_t = 1800,
        value_name = "SECONDS"
    )]
    max_connection_age: u32,

    /// After SIGTERM, go on serving for this long while reporting not ready
    #[arg(long, env = "LOOKALIKE_SHUTDOWN_DELAY", default_value_t = 0, value_name = "SECONDS")]
    shutdown_delay: u32,

    /// Calls in progress, past which more are refused; a quarter as many Insert streams [default: 1024]
    #[arg(long, env = "LOOKALIKE_MAX_CALLS", value_name = "N")]
    max_calls: Option<NonZeroU16>,

    /// The memory for large requests, past which they wait [default: 512MiB]
    #[arg(long, env = "LOOKALIKE_REQUEST_MEMORY", value_name = "SIZE", value_parser = size)]
    request_memory: Option<u64>,

    #[command(flatten)]
    security: Security,
}

#[derive(Args)]
#[command(next_help_heading = "Security")]
struct Security {
    /// A file of read-write keys, one a line; LOOKALIKE_API_KEY may hold one too
    #[arg(long, env = "LOOKALIKE_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,

    /// A file of read-only keys; LOOKALIKE_READ_KEY may hold one too
    #[arg(long, env = "LOOKALIKE_READ_KEY_FILE", value_name = "FILE")]
    read_key_file: Option<PathBuf>,

    /// Serve TLS with this certificate chain, in PEM; it is read again when it changes
    #[arg(long, env = "LOOKALIKE_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key
    #[arg(long, env = "LOOKALIKE_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Take only clients whose certificates one of these authorities signed
    #[arg(long, env = "LOOKALIKE_TLS_CLIENT_CA", requires = "tls_cert", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Listen beyond loopback with no key and no client certificates
    #[arg(long, env = "LOOKALIKE_ALLOW_UNAUTHENTICATED", value_parser = clap::builder::BoolishValueParser::new())]
    allow_unauthenticated: bool,
}

impl Network {
    pub fn shutdown_delay(&self) -> Duration {
        Duration::from_secs(self.shutdown_delay.into())
    }

    /// The key that this server shows to others that have the same keys.
    pub fn own_key(&self) -> Result<Option<String>> {
        let key = read_keys(KEY, self.security.api_key_file.as_deref())?.into_iter().next();
        if key.is_none() && !read_keys(READ_KEY, self.security.read_key_file.as_deref())?.is_empty()
        {
            return Err(Error::invalid(format!(
                "nodes call each other with a read-write key; set {KEY}"
            )));
        }
        Ok(key)
    }

    pub fn config(self, limits: Limits) -> Result<Config> {
        let Security {
            api_key_file,
            read_key_file,
            tls_cert,
            tls_key,
            tls_client_ca,
            allow_unauthenticated,
        } = self.security;
        let default = Capacity::default();
        Ok(Config {
            listen: self.listen,
            http: Some(self.http).filter(|address| !address.eq_ignore_ascii_case("off")),
            health_listen: self.health_listen,
            keys: Keys::new(
                &read_keys(KEY, api_key_file.as_deref())?,
                &read_keys(READ_KEY, read_key_file.as_deref())?,
            ),
            tls: tls_cert.zip(tls_key).map(|(certificate, key)| TlsFiles {
                certificate,
                key,
                client_authorities: tls_client_ca,
            }),
            allow_unauthenticated,
            capacity: Capacity {
                calls: self.max_calls.map_or(default.calls, |calls| calls.get().into()),
                request_bytes: self
                    .request_memory
                    .map_or(default.request_bytes, |bytes| bytes as usize),
            },
            limits,
            max_connection_age: (self.max_connection_age > 0)
                .then(|| Duration::from_secs(self.max_connection_age.into())),
        })
    }
}

/// What a command shows to a server.
#[derive(Args)]
#[command(next_help_heading = "With --server")]
pub struct Identity {
    /// A file that holds the key [default: $LOOKALIKE_API_KEY, or else $LOOKALIKE_READ_KEY]
    #[arg(long, env = "LOOKALIKE_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,

    /// Trust an https:// server that this authority signed [default: the system's authorities]
    #[arg(long, env = "LOOKALIKE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Show this certificate to the server
    #[arg(
        long,
        env = "LOOKALIKE_TLS_CLIENT_CERT",
        requires = "tls_client_key",
        value_name = "FILE"
    )]
    tls_client_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(
        long,
        env = "LOOKALIKE_TLS_CLIENT_KEY",
        requires = "tls_client_cert",
        value_name = "FILE"
    )]
    tls_client_key: Option<PathBuf>,
}

impl Identity {
    pub fn credentials(&self) -> Result<Credentials> {
        let read = |path: &Option<PathBuf>| {
            path.as_ref().map(|path| std::fs::read(path).context(|| path.display())).transpose()
        };
        let mut keys = read_keys(KEY, self.api_key_file.as_deref())?
            .into_iter()
            .chain(read_keys(READ_KEY, None)?);
        let identity = read(&self.tls_client_cert)?.zip(read(&self.tls_client_key)?);
        Ok(Credentials { key: keys.next(), authority: read(&self.tls_ca)?, identity })
    }
}

//! The services on the network: ports, TLS, keys, limits on load, health, and an orderly stop.

mod connection;
mod deadline;
mod guard;
mod health;
mod keys;
mod memory;
mod origin;
mod port;
mod receive;
mod tls;
mod traces;
mod web;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::middleware::from_fn_with_state;
use connection::Site;
use futures::future::{OptionFuture, join_all};
pub use guard::Capacity;
use guard::Guard;
use health::{Health, Phase};
pub use keys::{Keys, read_keys};
use port::Port;
use tls::Tls;
pub use tls::TlsFiles;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tonic::service::Routes;
pub use traces::Traces;
use web::Web;

use crate::blocking;
use crate::domain::{Context, Error, Result};
use crate::engine::Engine;
use crate::grpc::Services;
use crate::picture::Limits;
use crate::wire::DESCRIPTORS;

/// How long calls in progress get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Config {
    pub listen: String,
    pub http: Option<String>,
    /// A port in plain text with nothing but health on it, for probes that speak no TLS.
    pub health_listen: Option<String>,
    pub keys: Keys,
    pub tls: Option<TlsFiles>,
    pub allow_unauthenticated: bool,
    pub capacity: Capacity,
    pub limits: Limits,
    pub max_connection_age: Option<Duration>,
}

pub struct Server {
    address: SocketAddr,
    services: Services,
    health: Health,
    public: Vec<JoinHandle<()>>,
    probes: Option<JoinHandle<()>>,
}

impl Server {
    /// Starts listening: alive, and not yet ready.
    pub async fn bind(config: Config) -> Result<Self> {
        port::raise_open_file_limit();
        let optional = async |address: &Option<String>, option| {
            OptionFuture::from(address.as_deref().map(|address| Port::bind(address, option)))
                .await
                .transpose()
        };
        let grpc = Port::bind(&config.listen, "--listen").await?;
        let http = optional(&config.http, "--http off turns it off, and --http").await?;
        let probes = optional(&config.health_listen, "--health-listen").await?;
        [Some(&grpc), http.as_ref()]
            .into_iter()
            .flatten()
            .try_for_each(|port| config.check_exposure(port))?;
        let tls = config.tls.clone().map(Tls::start).transpose()?;

        let (services, health, address) = (Services::default(), Health::new().await, grpc.address);
        let shown = |port: &Option<Port>| port.as_ref().map(|port| port.address.to_string());
        tracing::info!(%address, http = shown(&http), health = shown(&probes), tls = tls.is_some(), "listening");

        let guard = Guard::new(config.keys.clone(), config.capacity, config.limits);
        let site = Site {
            routes: config.routes(&services, &health, guard.clone()).prepare().into_axum_router(),
            tls,
            accepts_http1: false,
            max_age: config.max_connection_age,
            phase: health.phase.subscribe(),
        };
        let mut public = vec![grpc.serve(site.clone())];
        public.extend(http.map(|port| {
            let local_only = port.is_loopback() && !config.authenticates();
            let web = Web {
                services: services.clone(),
                health: health.clone(),
                guard,
                limits: config.limits,
                local_only,
            };
            port.serve(Site { routes: web.routes(), accepts_http1: true, ..site.clone() })
        }));
        // Probes are answered until the process ends, whatever its phase.
        let routes = Routes::new(health::service(&health.probes));
        let site = Site {
            routes: routes.into_axum_router(),
            tls: None,
            phase: watch::channel(Phase::Ready).1,
            ..site
        };
        let probes = probes.map(|port| port.serve(site));
        Ok(Self { address, services, health, public, probes })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts answering calls with this engine.
    pub async fn ready(&self, engine: Arc<Engine>) {
        self.services.start(engine.clone());
        if let Ok(node) = engine.node() {
            node.join().await;
        }
        self.health.set_ready(true).await;
        tracing::info!(address = %self.address, "ready");
    }

    /// Reports not ready for as long as a cluster node's shard cannot be read. It never returns.
    pub async fn track_readiness(&self) {
        if let Ok(node) = self.services.engine().and_then(|engine| engine.node()) {
            futures::StreamExt::for_each(node.readiness(), |ready| self.health.set_ready(ready))
                .await;
        }
        std::future::pending().await
    }

    /// Reports not ready, serves for `delay` more so that balancers notice, stops taking calls,
    /// lets those in progress finish, and closes the engine.
    pub async fn shut_down(self, delay: Duration) -> Result<()> {
        self.health.set_ready(false).await;
        tokio::time::sleep(delay).await;
        self.services.drain();
        self.health.stop().await;
        if tokio::time::timeout(DRAIN, join_all(self.public)).await.is_err() {
            tracing::warn!("some calls were still open, and will be cut off");
        }
        let engine = self.services.engine().ok().cloned();
        let closed = blocking::run(move || Ok(engine.map(|engine| engine.close()))).await;
        self.probes.inspect(JoinHandle::abort);
        closed.map(drop).context(|| "the store did not close cleanly")
    }
}

impl Config {
    fn authenticates(&self) -> bool {
        !self.keys.is_empty()
            || self.tls.as_ref().is_some_and(|tls| tls.client_authorities.is_some())
    }

    fn check_exposure(&self, port: &Port) -> Result<()> {
        if port.is_loopback() {
            return Ok(());
        }
        if !self.authenticates() && !self.allow_unauthenticated {
            return Err(Error::precondition(format!(
                "{} can be reached from other machines, and anybody could read or delete everything; \
                 set LOOKALIKE_API_KEY or --tls-client-ca, or pass --allow-unauthenticated",
                port.address
            )));
        }
        if self.tls.is_none() {
            tracing::warn!(address = %port.address, "without --tls-cert, keys and data cross the network in plain text");
        }
        Ok(())
    }

    /// The two services behind the guard, and then health and reflection, which are open to all.
    fn routes(&self, services: &Services, health: &Health, guard: Arc<Guard>) -> Routes {
        let guarded = services
            .routes(&self.limits)
            .into_axum_router()
            .route_layer(from_fn_with_state(guard, guard::guard));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        Routes::from(guarded)
            .add_service(health::service(&health.public))
            .add_service(reflection().build_v1().expect("the descriptors were compiled"))
            .add_service(reflection().build_v1alpha().expect("the descriptors were compiled"))
    }
}

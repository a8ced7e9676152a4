//! The listening server. It answers health checks from the moment that it is bound.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::Services;
use crate::domain::{Context, Error, Result};
use crate::engine::Engine;
use crate::picture::Limits;
use crate::wire::DESCRIPTORS;
use crate::wire::v1::{collections_server, image_search_server};

/// The health services that mean "ready".
const READINESS: [&str; 3] =
    ["", image_search_server::SERVICE_NAME, collections_server::SERVICE_NAME];

/// How long calls in progress get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(20);

pub struct Server {
    address: SocketAddr,
    services: Services,
    health: HealthReporter,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), tonic::transport::Error>>,
}

impl Server {
    /// Starts listening, not yet ready.
    pub async fn bind(address: &str, limits: &Limits) -> Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .context(|| format!("cannot listen on {address} (--listen chooses another address)"))?;
        let address = listener.local_addr()?;

        let (health, health_service) = tonic_health::server::health_reporter();
        report(&health, ServingStatus::NotServing).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let services = Services::default();
        let routes = (services.routes(limits).add_service(health_service))
            .add_service(reflection().build_v1().expect("the descriptors were compiled"))
            .add_service(reflection().build_v1alpha().expect("the descriptors were compiled"));

        let (stop, stopped) = oneshot::channel();
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let serving = tonic::transport::Server::builder()
            .add_routes(routes)
            .serve_with_incoming_shutdown(incoming, async { _ = stopped.await });
        tracing::info!(%address, "listening");
        Ok(Self { address, services, health, stop, task: tokio::spawn(serving) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts answering calls with this engine.
    pub async fn ready(&self, engine: Arc<Engine>) {
        _ = self.services.0.set(engine);
        report(&self.health, ServingStatus::Serving).await;
        tracing::info!(address = %self.address, "ready");
    }

    /// Stops taking calls, lets those in progress finish, and closes the engine.
    pub async fn shut_down(self) -> Result<()> {
        report(&self.health, ServingStatus::NotServing).await;
        _ = self.stop.send(());
        if tokio::time::timeout(DRAIN, self.task).await.is_err() {
            tracing::warn!("some calls were still open, and have been cut off");
        }
        let Ok(engine) = self.services.engine().cloned() else { return Ok(()) };
        let closed = tokio::task::spawn_blocking(move || engine.close()).await;
        closed.map_err(|_| Error::internal("the store did not close cleanly"))
    }
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for service in READINESS {
        health.set_service_status(service, status).await;
    }
}

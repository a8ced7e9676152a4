//! `grpc.health.v1`: alive from the first moment, and ready only while calls are welcome.

use tokio::sync::watch;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::wire::v1::{collections_server, image_search_server};

const LIVENESS: &str = "liveness";
const READINESS: [&str; 4] =
    ["", "readiness", image_search_server::SERVICE_NAME, collections_server::SERVICE_NAME];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Starting,
    Ready,
    /// It has been ready, and its clients should now go elsewhere.
    NotReady,
    Stopping,
}

/// Every port has a reporter of its own, so that one can close while another still answers.
#[derive(Clone)]
pub(super) struct Health {
    pub public: HealthReporter,
    pub probes: HealthReporter,
    pub phase: watch::Sender<Phase>,
}

impl Health {
    pub async fn new() -> Self {
        let health = Self {
            public: HealthReporter::new(),
            probes: HealthReporter::new(),
            phase: watch::Sender::new(Phase::Starting),
        };
        for reporter in [&health.public, &health.probes] {
            reporter.set_service_status(LIVENESS, ServingStatus::Serving).await;
        }
        health.set_ready(false).await;
        health
    }

    pub async fn set_ready(&self, ready: bool) {
        self.phase.send_modify(|phase| match (*phase, ready) {
            (Phase::Starting | Phase::NotReady, true) => *phase = Phase::Ready,
            (Phase::Ready, false) => *phase = Phase::NotReady,
            _ => {}
        });
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for (reporter, service) in itertools::iproduct!([&self.public, &self.probes], READINESS) {
            reporter.set_service_status(service, status).await;
        }
    }

    pub fn is_ready(&self) -> bool {
        *self.phase.borrow() == Phase::Ready
    }

    /// Closes the public ports, and ends their `Watch` calls, which would hold up the draining.
    pub async fn stop(&self) {
        self.phase.send_replace(Phase::Stopping);
        for service in READINESS.into_iter().chain([LIVENESS]) {
            self.public.clone().clear_service_status(service).await;
        }
    }
}

pub(super) fn service(reporter: &HealthReporter) -> HealthServer<HealthService> {
    HealthServer::new(HealthService::from_health_reporter(reporter.clone()))
}

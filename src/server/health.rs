//! `grpc.health.v1`: alive from the first moment, and ready only while calls are welcome.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::wire::v1::{collections_server, image_search_server};

const LIVENESS: &str = "liveness";
const READINESS: [&str; 4] =
    ["", "readiness", image_search_server::SERVICE_NAME, collections_server::SERVICE_NAME];

/// Every port has a reporter of its own, so that one can close while another still answers.
#[derive(Clone)]
pub(super) struct Health {
    pub public: HealthReporter,
    pub probes: HealthReporter,
    ready: Arc<AtomicBool>,
}

impl Health {
    pub async fn new() -> Self {
        let health = Self {
            public: HealthReporter::new(),
            probes: HealthReporter::new(),
            ready: Arc::default(),
        };
        for reporter in [&health.public, &health.probes] {
            reporter.set_service_status(LIVENESS, ServingStatus::Serving).await;
        }
        health.set_ready(false).await;
        health
    }

    pub async fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for (reporter, service) in itertools::iproduct!([&self.public, &self.probes], READINESS) {
            reporter.set_service_status(service, status).await;
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Ends the public port's `Watch` calls, which would otherwise hold up its draining.
    pub async fn end_watches(&self) {
        for service in READINESS.into_iter().chain([LIVENESS]) {
            self.public.clone().clear_service_status(service).await;
        }
    }
}

pub(super) fn service(reporter: &HealthReporter) -> HealthServer<HealthService> {
    HealthServer::new(HealthService::from_health_reporter(reporter.clone()))
}

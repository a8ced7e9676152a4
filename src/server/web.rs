//! The HTTP port, which serves `/metrics`.

use std::net::IpAddr;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::uri::Authority;
use http::{StatusCode, header};

use super::health::Health;
use super::keys::{Access, Keys};
use crate::grpc::Services;
use crate::metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub(super) struct Web {
    pub services: Services,
    pub health: Health,
    pub keys: Keys,
    /// Whether being on this machine is all that a caller has to show.
    pub local_only: bool,
}

impl Web {
    pub fn routes(self) -> Router {
        Router::new()
            .route("/metrics", get(show_metrics))
            .layer(from_fn_with_state(self.clone(), guard))
            .with_state(self)
    }
}

async fn guard(State(web): State<Web>, request: Request, next: Next) -> Response {
    if web.local_only && !names_this_machine(&request) {
        return (StatusCode::FORBIDDEN, "with no key, this server answers only as localhost\n")
            .into_response();
    }
    match web.keys.authorise(request.headers(), Access::Read) {
        Ok(()) => next.run(request).await,
        Err(error) => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], format!("{error}\n"))
                .into_response()
        }
    }
}

/// A web page can point its own domain at 127.0.0.1, but its requests still carry that domain.
fn names_this_machine(request: &Request) -> bool {
    let header = request
        .headers()
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok());
    header.as_ref().or(request.uri().authority()).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    })
}

async fn show_metrics(State(web): State<Web>) -> Response {
    let snapshot = web.services.engine().map(|engine| engine.snapshot()).unwrap_or_default();
    let collections = snapshot.collections().map(|c| (c.name.as_str(), c.count(), c.parts.len()));
    ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics::render(web.health.is_ready(), collections))
        .into_response()
}

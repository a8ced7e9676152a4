//! The HTTP port: the page, the JSON routes behind the guard, and `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::BodyDataStream;
use axum::extract::{Request, State};
use axum::middleware::{from_fn, map_response};
use axum::response::IntoResponse;
use axum::routing::{get, on};
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, Method, StatusCode, header};
use serde_json::json;
use tracing::Instrument;

use super::guard::{Call, Guard};
use super::health::Health;
use super::keys::Access;
use super::{origin, receive};
use crate::domain::{Error, Result};
use crate::grpc::Services;
use crate::metrics;
use crate::picture::Limits;
use crate::web::{self, Reply, Route};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// How long the rest of a refused upload is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Web {
    pub services: Services,
    pub health: Health,
    pub guard: Arc<Guard>,
    pub limits: Limits,
    /// Whether being on this machine is all that a caller has to show.
    pub local_only: bool,
}

impl Web {
    pub fn routes(self) -> Router {
        let mut data = Router::new()
            .route("/metrics", get(show_metrics))
            .route("/v1/server", get(describe_server));
        for route in web::routes() {
            let handler = move |State(web), request| answer(web, route, request);
            data = data.route(route.path, on(route.verb, handler));
        }
        let local_only = self.local_only;
        let mut all = data
            .method_not_allowed_fallback(wrong_verb)
            .route_layer(from_fn(origin::only_from_itself))
            .with_state(self)
            .merge(web::page::routes())
            .fallback(async || Error::not_found("there is no such route"));
        if local_only {
            all = all.layer(from_fn(origin::only_as_localhost));
        }
        all.layer(map_response(origin::isolate))
    }
}

async fn answer(web: Web, route: Route, request: Request) -> Result<Reply> {
    let (head, body) = request.into_parts();
    let mut call = Call::begin(route.method, head.uri.path(), &head.headers);
    let mut body = body.into_data_stream();
    let answering = async {
        let (_place, budget) = web.guard.admit(&call, &head.headers)?;
        let engine = web.services.engine()?.clone();
        let length = head.headers.get(header::CONTENT_LENGTH);
        let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
        let (file, _room) = receive::file(&mut body, length, budget, &web.limits).await?;
        route.answer(engine, head.uri.query().unwrap_or_default(), file).await
    };
    let outcome = answering.instrument(call.span()).await;
    match outcome {
        Ok(Reply::Lines(lines)) => Ok(Reply::Lines(call.follow(lines).boxed())),
        Ok(reply) => {
            call.succeed();
            Ok(reply)
        }
        Err(error) => {
            call.fail(&error);
            // A sender that waits for leave, as curl does, has sent nothing.
            if !head.headers.contains_key(header::EXPECT) {
                tokio::spawn(discard(body));
            }
            Err(error)
        }
    }
}

/// Closing on a client that is still sending resets the connection, and it never sees the reason.
async fn discard(body: BodyDataStream) {
    _ = tokio::time::timeout(LINGER, body.try_for_each(async |_| Ok(()))).await;
}

async fn wrong_verb(verb: Method) -> impl IntoResponse {
    (StatusCode::METHOD_NOT_ALLOWED, Error::invalid(format!("this route does not take {verb}")))
}

async fn describe_server(State(web): State<Web>, headers: HeaderMap) -> Result<Reply> {
    web.guard.keys.authorise(&headers, Access::Read)?;
    Ok(Reply::json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "may_write": web.guard.keys.authorise(&headers, Access::Write).is_ok(),
        "max_image_bytes": web.limits.max_bytes,
    })))
}

async fn show_metrics(State(web): State<Web>, headers: HeaderMap) -> Result<impl IntoResponse> {
    web.guard.keys.authorise(&headers, Access::Read)?;
    let snapshot = web.services.engine().map(|engine| engine.snapshot()).unwrap_or_default();
    let collections = snapshot.collections().map(|c| (c.name.as_str(), c.count(), c.parts.len()));
    Ok((
        [(header::CONTENT_TYPE, OPEN_METRICS)],
        metrics::render(web.health.is_ready(), collections),
    ))
}

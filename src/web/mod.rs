//! The web page, and the JSON routes that it and curl use. `docs/web.md` is their reference.

mod collections;
mod items;
mod matching;
pub mod page;
mod parameters;
mod reply;
mod search;

use std::sync::Arc;

use axum::routing::MethodFilter;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parameters::Parameters;
pub use reply::Reply;

use crate::domain::Result;
use crate::engine::Engine;

#[derive(Clone, Copy)]
pub struct Route {
    pub verb: MethodFilter,
    pub path: &'static str,
    /// The gRPC method whose key and limits it has, and under whose name it is counted.
    pub method: &'static str,
    handler: Handler,
}

/// Takes the request's parameters and its body.
type Handler = fn(Arc<Engine>, Parameters, Bytes) -> BoxFuture<'static, Result<Reply>>;

impl Route {
    pub async fn answer(&self, engine: Arc<Engine>, query: &str, body: Bytes) -> Result<Reply> {
        (self.handler)(engine, Parameters::parse(query)?, body).await
    }
}

pub fn routes() -> [Route; 11] {
    macro_rules! route {
        ($verb:ident $path:literal, $method:literal, $handler:path) => {
            Route {
                verb: MethodFilter::$verb,
                path: $path,
                method: $method,
                handler: |engine, parameters, body| $handler(engine, parameters, body).boxed(),
            }
        };
    }
    [
        route!(GET "/v1/collections", "ListCollections", collections::list),
        route!(GET "/v1/collection", "GetCollection", collections::get),
        route!(PATCH "/v1/collection", "UpdateCollection", collections::update),
        route!(GET "/v1/search", "Search", search::search),
        route!(POST "/v1/search", "Search", search::search),
        route!(POST "/v1/match", "Match", matching::find),
        // As a GET, any <img> could start it, and to some addresses with no sign of its origin.
        route!(POST "/v1/duplicates", "FindDuplicates", matching::duplicates),
        route!(GET "/v1/items", "List", items::list),
        route!(POST "/v1/items", "Insert", items::add),
        route!(GET "/v1/item", "Get", items::get),
        route!(GET "/v1/thumbnail", "Get", items::thumbnail),
    ]
}

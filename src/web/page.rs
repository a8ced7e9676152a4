//! The page's files, which are part of the binary and hold no data.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "base.css",
    "views.css",
    "add.js",
    "api.js",
    "browse.js",
    "cards.js",
    "dom.js",
    "duplicates.js",
    "files.js",
    "main.js",
    "match.js",
    "place.js",
    "search.js",
    "states.js",
    "toolbar.js",
    "uploads.js",
];

pub fn routes() -> Router {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css; charset=utf-8"),
            Some("svg") => (name, "image/svg+xml"),
            _ => (name, "text/javascript; charset=utf-8"),
        };
        router
            .route(&format!("/{path}"), get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    })
}

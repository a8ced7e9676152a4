//! What keeps out the other websites in a user's browser. A browser sends their requests to any
//! address, loopback included, and shows its client certificate for them too.

use std::net::IpAddr;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::uri::Authority;
use http::{HeaderValue, Uri, header};

use crate::domain::{Error, ErrorKind, Result};

/// The page may load only its own files, and may not turn text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    // Over plain HTTP to most addresses, a request from an <img> looks like curl's.
    ("cross-origin-resource-policy", "same-origin"),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Tells browsers to keep a response from other sites.
pub(super) async fn isolate(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A website can point its own domain at 127.0.0.1, but its requests still carry that domain.
pub(super) async fn only_as_localhost(request: Request, next: Next) -> Result<Response> {
    let is_local = host(&request).is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    });
    if !is_local {
        let message = "with no key, this server answers only as localhost";
        return Err(Error::new(ErrorKind::Denied, message));
    }
    Ok(next.run(request).await)
}

/// The browser's own verdict comes first, since it holds behind a proxy that rewrites `Host`.
/// A request with neither header is no browser's, or else only reads.
pub(super) async fn only_from_itself(request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let is_own = match (headers.get("sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, Some(origin)) => Uri::try_from(origin.as_bytes()).is_ok_and(|origin| {
            origin.scheme().is_some() && origin.authority() == host(&request).as_ref()
        }),
        (None, None) => true,
    };
    if !is_own {
        return Err(Error::new(ErrorKind::Denied, "this server does not answer other websites"));
    }
    Ok(next.run(request).await)
}

/// HTTP/2 has it in the URI.
fn host(request: &Request) -> Option<Authority> {
    let header = request.headers().get(header::HOST);
    let named = header.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    named.or_else(|| request.uri().authority().cloned())
}

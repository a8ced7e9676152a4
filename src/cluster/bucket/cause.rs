//! Turns an object store's error into one sentence, with the cause and the remedy.

use std::error::Error;

use object_store::client::{HttpError, HttpErrorKind};

const REGION: &str = "set AWS_REGION to the bucket's region";
const KEYS: &str = "check the credentials";
const POLICY: &str = "the credentials must allow reading, writing, deleting and listing objects";

/// Words in the providers' errors, and what to do about each.
const REMEDIES: [(&str, &str); 14] = [
    ("incorrectly configured region", REGION),
    ("PermanentRedirect", REGION),
    ("AuthorizationHeaderMalformed", REGION),
    ("InvalidAccessKeyId", KEYS),
    ("SignatureDoesNotMatch", KEYS),
    ("ExpiredToken", KEYS),
    ("AuthenticationFailed", KEYS),
    ("RequestTimeTooSkewed", "set this machine's clock"),
    ("NoSuchBucket", "create the bucket, or check its name"),
    ("ContainerNotFound", "create the container, or check its name"),
    ("AccessDenied", POLICY),
    ("403 Forbidden", POLICY),
    ("UnknownIssuer", "name the authority that signed its certificate in AWS_CA_BUNDLE"),
    ("/latest/api/token", "no credentials are set, and this machine has no role"),
];

/// The same fault gives the same sentence, with no request's name or time in it, so that a caller
/// can tell whether it has been said already.
pub fn explain(error: &object_store::Error) -> String {
    let innermost = chain(error).last().map(ToString::to_string).unwrap_or_default();
    let cause = match (element(&innermost, "Code"), element(&innermost, "Message")) {
        (Some(code), Some(message)) => {
            let first_line = message.lines().next().unwrap_or_default();
            format!("{code}: {}", first_line.trim_end_matches('.'))
        }
        // A failed deletion names its object first, and its code last.
        _ if let Some((_, code)) = innermost.rsplit_once("(code: ") => {
            format!("{}: an object was not deleted", code.trim_end_matches(')'))
        }
        _ => innermost.trim_end_matches([':', ' ']).to_owned(),
    };
    let whole = format!("{error} {innermost}");
    match REMEDIES.iter().find(|(sign, _)| whole.contains(sign)) {
        Some((_, remedy)) => format!("{cause}; {remedy}"),
        None => cause,
    }
}

/// Whether a connection was made, and ended before the answer.
pub fn is_broken_connection(error: &object_store::Error) -> bool {
    let mut failures = chain(error).filter_map(|error| error.downcast_ref::<HttpError>());
    failures.any(|failure| failure.kind() != HttpErrorKind::Connect)
}

fn chain(error: &object_store::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |&error| error.source())
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

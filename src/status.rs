//! The one mapping between errors and the statuses of gRPC and HTTP.

use http::StatusCode;
use tonic::{Code, Status};

use crate::domain::{Error, ErrorKind};

const CODES: [(ErrorKind, Code, StatusCode); 10] = [
    (ErrorKind::Invalid, Code::InvalidArgument, StatusCode::BAD_REQUEST),
    (ErrorKind::NotFound, Code::NotFound, StatusCode::NOT_FOUND),
    (ErrorKind::AlreadyExists, Code::AlreadyExists, StatusCode::CONFLICT),
    (ErrorKind::Precondition, Code::FailedPrecondition, StatusCode::BAD_REQUEST),
    (ErrorKind::Unauthenticated, Code::Unauthenticated, StatusCode::UNAUTHORIZED),
    (ErrorKind::Denied, Code::PermissionDenied, StatusCode::FORBIDDEN),
    (ErrorKind::Exhausted, Code::ResourceExhausted, StatusCode::INSUFFICIENT_STORAGE),
    (ErrorKind::Unavailable, Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
    (ErrorKind::Corrupt, Code::DataLoss, StatusCode::INTERNAL_SERVER_ERROR),
    (ErrorKind::Internal, Code::Internal, StatusCode::INTERNAL_SERVER_ERROR),
];

/// A status travels in a header, which clients limit to a few kilobytes.
const MAX_MESSAGE_BYTES: usize = 1500;

/// The name that gRPC gives a code.
pub fn code_name(code: Code) -> &'static str {
    const NAMES: [&str; 17] = [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ];
    NAMES[code as usize]
}

fn statuses_of(error: &Error) -> (Code, StatusCode) {
    let known = CODES.into_iter().find(|&(kind, ..)| kind == error.kind());
    known
        .map_or((Code::Internal, StatusCode::INTERNAL_SERVER_ERROR), |(_, grpc, http)| (grpc, http))
}

fn message_of(error: &Error) -> &str {
    &error.message()[..error.message().floor_char_boundary(MAX_MESSAGE_BYTES)]
}

fn error_of(code: Code, message: &str) -> Error {
    let known = CODES.iter().find(|(_, known, _)| *known == code);
    let kind = known.map_or(ErrorKind::Unavailable, |&(kind, ..)| kind);
    Error::new(kind, message)
}

impl Error {
    /// Logs the call that this ends: loudly if the fault is the server's. `Exhausted` may mean only
    /// that the request was too large, so the store reports a full disk itself.
    pub fn log(&self, method: &str) {
        match self.kind() {
            ErrorKind::Internal | ErrorKind::Corrupt => {
                tracing::error!(method, error = self.message(), "a call failed");
            }
            _ => tracing::debug!(method, error = self.message(), "a call was refused"),
        }
    }
}

impl From<&Error> for Code {
    fn from(error: &Error) -> Self {
        statuses_of(error).0
    }
}

impl From<&Error> for StatusCode {
    fn from(error: &Error) -> Self {
        statuses_of(error).1
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::new(Code::from(&error), message_of(&error))
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        error_of(status.code(), status.message())
    }
}

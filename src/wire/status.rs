//! The one mapping between errors and gRPC statuses.

use tonic::{Code, Status};

use super::v1;
use crate::domain::{Error, ErrorKind};

const CODES: [(ErrorKind, Code); 10] = [
    (ErrorKind::Invalid, Code::InvalidArgument),
    (ErrorKind::NotFound, Code::NotFound),
    (ErrorKind::AlreadyExists, Code::AlreadyExists),
    (ErrorKind::Precondition, Code::FailedPrecondition),
    (ErrorKind::Unauthenticated, Code::Unauthenticated),
    (ErrorKind::Denied, Code::PermissionDenied),
    (ErrorKind::Exhausted, Code::ResourceExhausted),
    (ErrorKind::Unavailable, Code::Unavailable),
    (ErrorKind::Corrupt, Code::DataLoss),
    (ErrorKind::Internal, Code::Internal),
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

fn code_of(error: &Error) -> Code {
    CODES.iter().find(|(kind, _)| *kind == error.kind()).map_or(Code::Internal, |&(_, code)| code)
}

fn message_of(error: &Error) -> &str {
    &error.message()[..error.message().floor_char_boundary(MAX_MESSAGE_BYTES)]
}

fn error_of(code: Code, message: &str) -> Error {
    let known = CODES.iter().find(|(_, known)| *known == code);
    let kind = known.map_or(ErrorKind::Unavailable, |&(kind, _)| kind);
    Error::new(kind, message)
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::new(code_of(&error), message_of(&error))
    }
}

impl From<Error> for v1::Error {
    fn from(error: Error) -> Self {
        Self { code: code_of(&error).into(), message: message_of(&error).to_owned() }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        error_of(status.code(), status.message())
    }
}

impl From<v1::Error> for Error {
    fn from(error: v1::Error) -> Self {
        error_of(error.code.into(), &error.message)
    }
}

//! Answers and errors as HTTP responses.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use serde::Serialize;
use serde_json::json;
use tonic::Status;

use crate::domain::{Error, Result};
use crate::status::code_name;

pub enum Reply {
    Json(Bytes),
    Jpeg(Bytes),
    /// JSON Lines. The status has been sent by the time one fails, so the error is a last line.
    Lines(BoxStream<'static, Result<Bytes>>),
}

impl Reply {
    pub fn json(value: impl Serialize) -> Self {
        Self::Json(line(value))
    }
}

pub(super) fn line(value: impl Serialize) -> Bytes {
    let mut line = serde_json::to_vec(&value).expect("every key is a string");
    line.push(b'\n');
    line.into()
}

fn error_line(error: Error) -> Bytes {
    let status = Status::from(error);
    let (code, message) = (status.code(), status.message());
    line(json!({"error": {"code": i32::from(code), "status": code_name(code), "message": message}}))
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let (kind, body) = match self {
            Self::Json(json) => ("application/json", Body::from(json)),
            Self::Jpeg(jpeg) => ("image/jpeg", Body::from(jpeg)),
            Self::Lines(lines) => {
                let lines = lines.map(|line| Ok::<_, Infallible>(line.unwrap_or_else(error_line)));
                ("application/x-ndjson", Body::from_stream(lines))
            }
        };
        ([(CONTENT_TYPE, kind)], body).into_response()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from(&self);
        let mut response = (status, Reply::Json(error_line(self))).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

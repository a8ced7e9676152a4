//! A call's `grpc-timeout`.

use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, stream};
use http::HeaderMap;
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Frame;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

/// A client's clock starts before its request arrives, so it gives up a little before the server.
const HEAD_START: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    /// A header that cannot be read sets none.
    pub fn of(headers: &HeaderMap) -> Self {
        let timeout = headers.get("grpc-timeout").and_then(|value| parse(value.to_str().ok()?));
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    pub fn is_due(self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() + HEAD_START >= deadline)
    }

    /// Drops the work if it is not done in time.
    pub async fn limit<T>(self, work: impl Future<Output = T>) -> Result<T, Status> {
        let Some(deadline) = self.0 else { return Ok(work.await) };
        let passed = || Status::deadline_exceeded("the call's deadline has passed");
        if Instant::now() >= deadline {
            return Err(passed());
        }
        timeout_at(deadline, work).await.map_err(|_| passed())
    }

    /// The same responses, ended by a status if they go on for too long.
    pub fn limit_body(self, body: Body) -> Body {
        if self.0.is_none() {
            return body;
        }
        let frames = stream::unfold(Some(BodyStream::new(body)), move |frames| async move {
            let mut frames = frames?;
            match self.limit(frames.next()).await {
                Ok(frame) => frame.map(|frame| (frame, Some(frames))),
                Err(status) => {
                    let mut trailers = HeaderMap::new();
                    _ = status.add_header(&mut trailers);
                    Some((Ok(Frame::trailers(trailers)), None))
                }
            }
        });
        Body::new(StreamBody::new(frames))
    }
}

fn parse(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(number.parse().ok()?)
}

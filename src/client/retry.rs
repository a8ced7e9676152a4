//! Which failures are worth another attempt, and how long to wait before it.

use std::error::Error as _;
use std::time::Duration;

use tokio::time::Instant;
use tonic::{Code, Status};

use crate::domain::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// One outage, counted from its first failure.
pub(super) struct Backoff {
    retry_for: Duration,
    began: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    pub fn new(retry_for: Duration) -> Self {
        Self { retry_for, began: None, pause: FIRST_PAUSE }
    }

    /// Whether a request must be kept for another attempt.
    pub fn may_retry(&self) -> bool {
        !self.retry_for.is_zero()
    }

    /// Returns when it is time to try again, or else with the failure.
    pub async fn wait(&mut self, failure: Status) -> Result<()> {
        if !self.may_retry() || !is_outage(&failure) {
            return Err(failure.into());
        }
        let (cause, seconds) = (failure.message(), self.retry_for.as_secs_f64());
        let began = *self.began.get_or_insert_with(|| {
            tracing::warn!("{cause}; trying again for up to {seconds} s");
            Instant::now()
        });
        let left = self.retry_for.saturating_sub(began.elapsed());
        if left.is_zero() {
            return Err(Error::unavailable(format!("{cause}; gave up after {seconds} s")));
        }
        // Chance keeps the clients of a restarted server from all coming back at once.
        let share = f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX);
        tokio::time::sleep(left.min(self.pause.mul_f64(0.5 + share / 2.0))).await;
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        Ok(())
    }
}

/// A connection that breaks under a stream is reported with whatever code the break suggests. Such a
/// status has a cause, or is unknown, which one from the server never is.
fn is_outage(failure: &Status) -> bool {
    matches!(failure.code(), Code::Unavailable | Code::Unknown) || failure.source().is_some()
}

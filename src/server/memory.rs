//! The bounds on the memory of requests: one for those that are arriving, and one for those that
//! are parsed and being worked on.
//!
//! A request that is arriving holds only the bytes that have come, so a slow sender keeps nobody
//! waiting. It may take more only while all the rest of it would fit. The last one to have taken any
//! can therefore always finish, and partial requests never deadlock. While a request waits it is not
//! read, and flow control holds its sender back.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::domain::Result;
use crate::metrics;

/// Smaller requests never wait: the limit on calls bounds them.
const SMALL: usize = 128 << 10;

/// Past this many calls waiting for memory, the next is refused unless it is patient.
const MOST_WAITING: usize = 64;

pub(super) struct Budget {
    /// Of each of the two parts.
    bytes: usize,
    free_for_arriving: Mutex<usize>,
    freed: Notify,
    /// In KiB: three quarters for any request, and a quarter for modest ones only, so that a search
    /// by picture never waits for a large request to end.
    parsed: Arc<Semaphore>,
    modest: Arc<Semaphore>,
    waiting: Semaphore,
    is_patient: bool,
}

impl Budget {
    /// With `is_patient`, calls wait however many others are waiting.
    pub fn new(bytes: usize, is_patient: bool) -> Arc<Self> {
        Arc::new(Self {
            bytes,
            free_for_arriving: Mutex::new(bytes),
            freed: Notify::new(),
            parsed: Arc::new(Semaphore::new(kibibytes(bytes - bytes / 4) as usize)),
            modest: Arc::new(Semaphore::new(kibibytes(bytes / 4) as usize)),
            waiting: Semaphore::new(MOST_WAITING),
            is_patient,
        })
    }

    /// A buffer for a request of up to `length` bytes. One that is larger than the whole budget
    /// takes it all, and goes alone.
    pub fn buffer(self: &Arc<Self>, length: usize) -> Buffer {
        let unpaid = if length <= SMALL { 0 } else { length.min(self.bytes) };
        Buffer { budget: self.clone(), bytes: Vec::new(), length, held: 0, unpaid }
    }

    fn queue(&self) -> Result<Option<SemaphorePermit<'_>>> {
        match self.waiting.try_acquire() {
            Err(_) if !self.is_patient => Err(metrics::shed("large requests")),
            place => Ok(place.ok()),
        }
    }
}

fn kibibytes(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}

/// A request that is arriving.
pub(super) struct Buffer {
    budget: Arc<Budget>,
    bytes: Vec<u8>,
    length: usize,
    held: usize,
    /// What it may yet take of the budget.
    unpaid: usize,
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub async fn push(&mut self, chunk: &[u8]) -> Result<()> {
        let (budget, mut place) = (self.budget.clone(), None);
        let filled = self.bytes.len() + chunk.len();
        while self.unpaid > 0 && filled > SMALL {
            let freed = budget.freed.notified();
            if self.pay(filled) {
                break;
            }
            if place.is_none() {
                place = budget.queue()?;
            }
            freed.await;
        }
        if filled > self.bytes.capacity() {
            let capacity = (2 * self.bytes.capacity()).min(self.length).max(filled);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    fn pay(&mut self, filled: usize) -> bool {
        let mut free = self.budget.free_for_arriving.lock();
        let can_finish = *free >= self.unpaid;
        if can_finish {
            let due = (filled - self.held).min(self.unpaid);
            (*free, self.held, self.unpaid) = (*free - due, self.held + due, self.unpaid - due);
            metrics::add_arriving_bytes(due as i64);
        }
        can_finish
    }

    /// Waits for the memory that the whole request takes once it is parsed, and gives back that of
    /// its arrival.
    pub async fn finish(mut self, cost: usize) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>)> {
        let Budget { bytes, parsed, modest, .. } = &*self.budget;
        let own = if cost <= bytes / 16 { modest } else { parsed };
        let wanted = kibibytes(cost.min(bytes - bytes / 4));
        let take = |part: &Arc<Semaphore>| part.clone().try_acquire_many_owned(wanted).ok();
        let room = if cost <= SMALL {
            None
        } else if let Some(room) = take(parsed).or_else(|| take(own)) {
            Some(room)
        } else {
            let _place = self.budget.queue()?;
            own.clone().acquire_many_owned(wanted).await.ok()
        };
        Ok((std::mem::take(&mut self.bytes), room))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.held > 0 {
            *self.budget.free_for_arriving.lock() += self.held;
            metrics::add_arriving_bytes(-(self.held as i64));
            self.budget.freed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_modest_request_waits_neither_for_a_huge_one_nor_for_those_queued_behind_it() {
        let budget = Budget::new(256 << 20, false);
        let finish = |cost| Box::pin(budget.buffer(0).finish(cost));
        let huge = finish(320 << 20).now_or_never().expect("it goes alone");
        let mut queued = finish(100 << 20);
        assert!((&mut queued).now_or_never().is_none());
        assert!(finish(12 << 20).now_or_never().is_some());
        drop(huge);
        assert!(queued.now_or_never().is_some());
    }

    #[test]
    fn partial_requests_hold_what_they_sent_and_all_finish_in_any_order_of_arrival() {
        const WHOLE: usize = 8 * SMALL;
        let chunk = vec![0; SMALL];
        for seed in 0..50 {
            let (mut rng, budget) =
                (rand_chacha::ChaCha8Rng::seed_from_u64(seed), Budget::new(WHOLE, true));
            let mut open: Vec<_> =
                (0..6).map(|_| budget.buffer(rng.random_range(2..12) * SMALL)).collect();
            while !open.is_empty() {
                let (first, count) = (rng.random_range(0..open.len()), open.len());
                let mut turns = (0..count).map(|turn| (first + turn) % count);
                let moved = turns.find(|&at| open[at].push(&chunk).now_or_never().is_some());
                assert!(moved.is_some(), "seed {seed}: a deadlock");
                open.retain(|buffer| buffer.bytes.len() < buffer.length);
                assert!(open.iter().all(|buffer| buffer.held <= buffer.bytes.len()));
                let held: usize = open.iter().map(|buffer| buffer.held).sum();
                assert_eq!(held + *budget.free_for_arriving.lock(), WHOLE);
            }
        }
    }
}

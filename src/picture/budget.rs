//! The memory that all decodes share.

use parking_lot::{Condvar, Mutex};

pub struct Budget {
    total: u64,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    free: u64,
    /// Callers are served in the order of their tickets, so small pictures cannot starve a large one.
    next_ticket: u64,
    serving: u64,
}

/// Gives its bytes back when dropped.
pub struct Reservation<'a> {
    budget: &'a Budget,
    bytes: u64,
}

impl Budget {
    pub fn new(total: u64) -> Self {
        let state = Mutex::new(State { free: total, next_ticket: 0, serving: 0 });
        Self { total, state, changed: Condvar::new() }
    }

    /// Waits until `bytes` are free, or returns `None` at once if they never can be. A caller that
    /// holds one reservation must not wait for another.
    pub fn reserve(&self, bytes: u64) -> Option<Reservation<'_>> {
        if bytes > self.total {
            return None;
        }
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        self.changed.wait_while(&mut state, |state| state.serving != ticket || state.free < bytes);
        state.serving += 1;
        state.free -= bytes;
        self.changed.notify_all();
        Some(Reservation { budget: self, bytes })
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.budget.state.lock().free += self.bytes;
        self.budget.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn more_than_the_total_is_refused_without_waiting() {
        assert!(Budget::new(10).reserve(11).is_none());
    }

    #[test]
    fn a_small_request_waits_behind_a_large_one() {
        let (budget, order) = (&Budget::new(10), &Mutex::new(Vec::new()));
        let held = budget.reserve(5);
        thread::scope(|scope| {
            for (bytes, tickets) in [(10, 2), (1, 3)] {
                scope.spawn(move || {
                    let _reservation = budget.reserve(bytes);
                    order.lock().push(bytes);
                });
                while budget.state.lock().next_ticket < tickets {
                    thread::yield_now();
                }
            }
            assert!(order.lock().is_empty());
            drop(held);
        });
        assert_eq!(*order.lock(), [10, 1]);
        assert_eq!(budget.state.lock().free, 10);
    }
}

//! A queue between threads, with a fast lane for searches.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};

/// Bulk work gets a turn after this many queries have passed it, so it slows but never stops.
const MAX_OVERTAKES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Lane {
    /// Somebody is waiting for this picture.
    Query,
    /// One of many, where only the rate matters.
    Bulk,
}

/// Has no bound of its own: whatever enters holds a permit.
pub struct Queue<T> {
    state: Mutex<State<T>>,
    filled: Condvar,
}

struct State<T> {
    lanes: [VecDeque<T>; 2],
    overtakes: usize,
    closed: bool,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        let state = State { lanes: Default::default(), overtakes: 0, closed: false };
        Self { state: Mutex::new(state), filled: Condvar::new() }
    }

    pub fn push(&self, lane: Lane, item: T) {
        self.state.lock().lanes[lane as usize].push_back(item);
        self.filled.notify_one();
    }

    /// Waits for an item, and takes with it those of its lane that are `alike`, up to `limit` in
    /// all. It never waits for more. `None` once the queue is closed.
    pub fn take(&self, limit: usize, alike: impl Fn(&T, &T) -> bool) -> Option<Vec<T>> {
        let mut state = self.state.lock();
        self.filled.wait_while(&mut state, |state| {
            !state.closed && state.lanes.iter().all(VecDeque::is_empty)
        });
        if state.closed {
            return None;
        }
        let lane = state.next_lane();
        let mut batch = vec![lane.pop_front()?];
        let mut index = 0;
        while batch.len() < limit && index < lane.len() {
            if alike(&batch[0], &lane[index]) {
                batch.extend(lane.remove(index));
            } else {
                index += 1;
            }
        }
        Some(batch)
    }

    pub fn pop(&self) -> Option<T> {
        self.take(1, |_, _| false)?.pop()
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_all();
    }
}

impl<T> State<T> {
    fn next_lane(&mut self) -> &mut VecDeque<T> {
        let [queries, bulk] = &mut self.lanes;
        if bulk.is_empty() {
            queries
        } else if queries.is_empty() || self.overtakes == MAX_OVERTAKES {
            self.overtakes = 0;
            bulk
        } else {
            self.overtakes += 1;
            queries
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_go_first_but_cannot_stop_bulk_work() {
        let queue = Queue::new();
        (100..102).for_each(|item| queue.push(Lane::Bulk, item));
        (0..10).for_each(|item| queue.push(Lane::Query, item));
        let order: Vec<_> = (0..12).filter_map(|_| queue.pop()).collect();
        assert_eq!(order, [0, 1, 2, 3, 4, 5, 6, 7, 100, 8, 9, 101]);
    }

    #[test]
    fn a_batch_is_the_oldest_item_and_those_like_it() {
        let queue = Queue::new();
        [1, 2, 3, 4, 5, 7].into_iter().for_each(|item| queue.push(Lane::Bulk, item));
        let take = || queue.take(3, |a, b| a % 2 == b % 2).unwrap();
        assert_eq!([take(), take(), take()], [vec![1, 3, 5], vec![2, 4], vec![7]]);
    }
}

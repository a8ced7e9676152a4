//! Every I/O step of a random history fails in turn, in three ways, and then the power goes.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::history::Model;
use super::{SimulatedDisk, Stepped};
use crate::store::{RequestId, Write};

const GROUPS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The machine stops at this step.
    PowerCut,
    /// This step and the next fail, and the store carries on.
    Hiccup,
    /// The process dies at this step, and another starts with the page cache intact.
    Kill,
}

struct Run {
    disk: SimulatedDisk,
    acknowledged: Model,
    /// What the store may hold instead: the above, and one group that was never answered.
    in_doubt: Vec<Model>,
    /// Every write that was acknowledged, and its sequence number.
    receipts: Vec<(Write, u64)>,
}

impl Run {
    fn reopen(&mut self) -> Option<Stepped> {
        let store = Stepped::open(&self.disk).ok()?;
        let found = store.model();
        assert!(
            found == self.acknowledged || self.in_doubt.contains(&found),
            "reopened to {found:?}"
        );
        // Clients can read it now, so it must stay.
        (self.acknowledged, self.in_doubt) = (found, Vec::new());
        Some(store)
    }

    /// Commits a group and lets the background take a few steps. Says whether all went well.
    fn work(&mut self, store: &mut Stepped, rng: &mut impl RngExt) -> bool {
        let (mut whole, mut writes) = (self.acknowledged.clone(), Vec::new());
        for _ in 0..rng.random_range(1..4) {
            let op = whole.invent(rng);
            whole.apply(&op).unwrap();
            writes.push(Write::new(op, Some(RequestId::new("", rng.random()))));
        }
        let outcomes = store.writer.commit(&writes);
        if outcomes.iter().any(Result::is_ok) {
            self.in_doubt.clear();
        } else {
            // A group that fails is tried again without the writes that add data.
            let rest = writes.iter().map(|write| &write.op).filter(|op| !op.adds_data());
            self.in_doubt.extend([whole, self.acknowledged.after(rest)]);
        }
        for (write, outcome) in writes.into_iter().zip(&outcomes) {
            if let Ok(outcome) = outcome {
                self.acknowledged.apply(&write.op).unwrap();
                self.receipts.push((write, outcome.sequence));
            }
        }

        if rng.random_bool(0.15) {
            store.writer.request_erasure(tokio::sync::oneshot::channel().0);
        }
        let kept = (0..rng.random_range(0..4)).all(|_| store.step().is_ok());
        assert_eq!(store.model(), self.acknowledged);
        kept && outcomes.iter().all(Result::is_ok)
    }

    fn repeat_every_write(&self, store: &Stepped) {
        let (writes, sequences): (Vec<_>, Vec<_>) = self.receipts.iter().cloned().unzip();
        for (outcome, sequence) in store.writer.commit(&writes).into_iter().zip(sequences) {
            assert!(outcome.is_ok_and(|first| first.repeated && first.sequence == sequence));
        }
        assert_eq!(store.writer.snapshot().sequence, self.acknowledged.sequence);
    }
}

/// Returns the number of I/O steps that the history took.
fn run(seed: u64, fault: Fault, step: usize) -> usize {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut run = Run {
        disk: SimulatedDisk::default(),
        acknowledged: Model::default(),
        in_doubt: Vec::new(),
        receipts: Vec::new(),
    };
    run.disk.fail(
        step..if fault == Fault::Hiccup { step.saturating_add(1 + step % 2) } else { usize::MAX },
    );

    let (mut store, mut groups) = (run.reopen(), 0..GROUPS);
    while groups.next().is_some() {
        if store.as_mut().is_some_and(|store| run.work(store, &mut rng)) {
            continue;
        }
        // A power cut soon after the fault is the hardest case, so the history ends early.
        groups.end = groups.end.min(groups.start + rng.random_range(0..4));
        match fault {
            Fault::PowerCut => break,
            Fault::Hiccup if store.is_some() => {}
            Fault::Hiccup | Fault::Kill => {
                run.disk.fail(0..0);
                store = Some(run.reopen().expect("the store opens after a failure"));
            }
        }
    }

    let steps = run.disk.steps();
    for _ in 0..2 {
        run.disk = run.disk.after_power_cut(&mut rng);
        Stepped::open(&SimulatedDisk::holding(run.disk.contents())).map(drop).unwrap_or_else(
            |error| {
                panic!("seed {seed}, {fault:?} at step {step}: {error}");
            },
        );
        let mut store = run.reopen().unwrap();
        run.repeat_every_write(&store);
        assert!(run.work(&mut store, &mut rng));
    }
    steps
}

fn fail_every_step(fault: Fault) {
    let histories = std::env::var("LOOKALIKE_TEST_HISTORIES").map_or(2, |n| n.parse().unwrap());
    for seed in 0..histories {
        let steps = run(seed, fault, usize::MAX);
        assert!(steps > 200, "the history is too short to seal and compact");
        (1..=steps).for_each(|step| _ = run(seed, fault, step));
    }
}

#[test]
fn a_power_cut_at_any_step_leaves_what_was_acknowledged() {
    fail_every_step(Fault::PowerCut);
}

#[test]
fn an_io_error_at_any_step_leaves_what_was_acknowledged() {
    fail_every_step(Fault::Hiccup);
}

#[test]
fn a_kill_at_any_step_and_a_later_power_cut_leave_what_was_acknowledged() {
    fail_every_step(Fault::Kill);
}

//! The commands, as a user runs them.

mod add;
mod duplicates;
mod moves;
mod origins;
mod outages;
mod relay;
mod signals;
mod store;
mod training;
mod transfer;
mod upgrade;

use serde_json::Value;

fn ids(lines: &[Value]) -> Vec<&str> {
    lines.iter().map(|line| line["id"].as_str().unwrap()).collect()
}

/// Waits for something that another process is about to do.
#[track_caller]
fn eventually(mut is_done: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if is_done() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never happened");
}

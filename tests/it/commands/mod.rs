//! The commands, as a user runs them.

mod add;
mod duplicates;
mod store;
mod training;
mod transfer;

use serde_json::Value;

fn ids(lines: &[Value]) -> Vec<&str> {
    lines.iter().map(|line| line["id"].as_str().unwrap()).collect()
}

//! A node of a cluster. The bucket holds the truth: a log, and checkpoints. Each node follows the
//! log into a local store of its own shard, and asks its peers about the others.
//!
//! `docs/cluster.md` has the layout of the bucket, and why no acknowledged write is lost.

mod bucket;
mod cache;
mod compaction;
mod follower;
mod node;
mod peers;
mod replica;
mod tasks;
mod upkeep;

#[allow(clippy::all)]
pub mod messages {
    tonic::include_proto!("lookalike.node.v1");
}

use std::time::Duration;

pub use bucket::Bucket;
pub use node::{Config, Node};
pub use peers::{Dial, Transport, is_the_nodes_own};

fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

fn random_name<const BYTES: usize>() -> String {
    hex::encode(random::<BYTES>())
}

/// From half to one and a half times as long, so that nodes which wait alike do not act together.
fn uneven(time: Duration) -> Duration {
    time.mul_f64(0.5 + f64::from(random::<1>()[0]) / 255.0)
}

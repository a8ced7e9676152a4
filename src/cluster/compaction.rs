//! Leading a compaction of the whole cluster: who does what, and what to say if some cannot.

use std::sync::Arc;

use futures::future::join_all;
use itertools::Itertools;

use super::messages::{CompactResponse, Standing};
use crate::domain::{Error, Result};

#[derive(Default)]
pub(super) struct Report {
    /// That of the newest checkpoint.
    pub sequence: u64,
    pub failures: Vec<Error>,
}

/// Has every node compact its cache, and then the replica of each shard that has the least to upload
/// write a checkpoint. `call` takes a node and whether it is to write a checkpoint.
pub(super) async fn rewrite<F: Future<Output = Result<CompactResponse>>>(
    nodes: Vec<Arc<Standing>>,
    call: impl Fn(u64, bool) -> F,
) -> Report {
    let nodes: Vec<_> = nodes.into_iter().unique_by(|standing| standing.node).collect();
    let calls: Vec<_> = nodes.iter().map(|standing| call(standing.node, false)).collect();
    let (mut report, mut writers) = (Report::default(), Vec::new());
    for (standing, answer) in nodes.iter().zip(join_all(calls).await) {
        match (answer, standing.shard) {
            (Ok(answer), Some(shard)) => {
                writers.push(((standing.shards, shard), answer.upload_bytes, standing.node));
            }
            (Ok(_), None) => {}
            (Err(error), _) => report.failures.push(error),
        }
    }
    writers.sort_unstable();
    writers.dedup_by_key(|&mut (shard, ..)| shard);
    let calls: Vec<_> = writers.into_iter().map(|(.., node)| call(node, true)).collect();
    for answer in join_all(calls).await {
        match answer {
            Ok(answer) => report.sequence = report.sequence.max(answer.sequence),
            Err(error) => report.failures.push(error),
        }
    }
    report
}

impl Report {
    /// `is_reclaimed` says whether the log has gone as far as the compaction began.
    pub fn outcome(self, is_reclaimed: bool) -> Result<()> {
        let causes = self.failures.iter().take(5).join("; ");
        match self.failures.first() {
            Some(first) => Err(Error::new(
                first.kind(),
                format!(
                    "the compaction is incomplete, so deleted data may remain; run it again once \
                     every node in --peers is well ({causes})"
                ),
            )),
            None if is_reclaimed => Ok(()),
            None => Err(Error::unavailable(
                "the compaction is incomplete, so deleted data may remain: some shard has no node",
            )),
        }
    }
}

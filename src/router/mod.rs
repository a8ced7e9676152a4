//! Fans a request out to the shards, and merges their answers. A standalone server is one shard that
//! only ever asks itself, so there is one way to scan, to read and to write.
//!
//! `requests` has what a shard is asked, `shard` answers from this node's own items, and `protocol`
//! is how both travel between nodes.

mod backend;
mod protocol;
mod quota;
mod read;
mod requests;
mod shard;
mod write;

use std::sync::Arc;

pub use backend::Backend;
use bytes::Bytes;
use futures::future::join_all;
use protocol::Message;
pub use quota::Quota;
pub use read::Nearest;
pub use requests::{Candidate, Detail, Encode, Fetch, Listing, Scorer, ShardQuery};
use requests::{Count, Effect, Scan};
use shard::{LocalShard, ShardRequest};
pub use write::Written;

use crate::blocking;
use crate::cluster::messages::{AskRequest, Topic};
use crate::cluster::{Node, is_the_nodes_own};
use crate::domain::{Context, Error, Result};
use crate::encoder::Encoded;
use crate::index::Pool;
use crate::store::Snapshot;

pub struct Router {
    local: LocalShard,
}

impl Router {
    /// `reply` is what one reply to a client holds. No shard reads much more for a request.
    pub fn new(backend: Backend, pool: Pool, reply: Quota) -> Self {
        Self { local: LocalShard::new(backend, pool, reply) }
    }

    pub fn backend(&self) -> &Backend {
        &self.local.backend
    }

    pub fn node(&self) -> Option<&Arc<Node>> {
        self.backend().node()
    }

    pub fn pool(&self) -> &Pool {
        &self.local.pool
    }

    pub fn reply(&self) -> Quota {
        self.local.reply
    }

    /// What this process holds, which in a cluster is one shard.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.backend().store().snapshot()
    }

    /// Answers another node. `encode` runs a picture through one of this node's models.
    pub async fn answer(
        &self,
        request: AskRequest,
        encode: impl AsyncFnOnce(Encode) -> Result<Result<Encoded>>,
    ) -> Result<Bytes> {
        async fn answer<R: ShardRequest>(local: &LocalShard, request: &[u8]) -> Result<Bytes> {
            Ok(R::read(request)?.answer(local).await?.write())
        }
        self.backend().read(request.min_sequence).await?;
        let (local, question) = (&self.local, &request.question);
        match request.topic() {
            Topic::Scan => answer::<Scan>(local, question).await,
            Topic::Fetch => answer::<Fetch>(local, question).await,
            Topic::List => answer::<Listing>(local, question).await,
            Topic::Count => answer::<Count>(local, question).await,
            Topic::Effect => answer::<Effect>(local, question).await,
            Topic::Encode => Ok(encode(Encode::read(question)?).await?.write()),
            Topic::Unspecified => Err(Error::invalid("the topic is unknown")),
        }
    }

    /// Asks this node if it holds the shard, and otherwise, or if it fails, a replica.
    async fn ask<R: ShardRequest>(
        &self,
        shard: u32,
        min_sequence: u64,
        request: &R,
    ) -> Result<R::Answer> {
        let Some(node) = self.node() else { return request.answer(&self.local).await };
        if node.shard.index == Some(shard) {
            let own = async {
                self.backend().read(min_sequence).await?;
                request.answer(&self.local).await
            };
            match own.await {
                Err(error) if is_the_nodes_own(&error) => {
                    tracing::debug!(%error, "asking another replica")
                }
                answer => return answer,
            }
        }
        let answer = node.ask_shard(shard, R::TOPIC, request.write(), min_sequence).await?;
        blocking::run_if_many(answer.len() >> 12, move || R::Answer::read(&answer)).await
    }

    /// Each shard's answer, in the order of the shards.
    async fn ask_all<R: ShardRequest>(
        &self,
        min_sequence: u64,
        request: &R,
    ) -> Vec<Result<R::Answer>> {
        join_all(self.backend().shards().map(|shard| self.ask(shard, min_sequence, request))).await
    }
}

/// Has a picture encoded by another node that has the model.
pub async fn encode_elsewhere(node: &Node, request: &Encode) -> Result<Encoded> {
    let answer = node.ask_encoder(&request.fingerprint, request.write()).await;
    Result::<Encoded>::read(&answer.context(|| "no node with the model answers")?)?
}

//! Where the items are: in one store, or in the shards of a cluster.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::Either;

use crate::cluster::Node;
use crate::domain::{Error, Result, Shard};
use crate::store::{Outcome, Snapshot, Store, Write};

pub enum Backend {
    Standalone(Arc<Store>),
    Cluster(Arc<Node>),
}

impl Backend {
    /// Refuses a cluster's cache or checkpoint, which would answer short and drop writes.
    pub fn standalone(store: Store) -> Result<Self> {
        match store.snapshot().shard {
            Shard::WHOLE => Ok(Self::Standalone(Arc::new(store))),
            shard => Err(Error::precondition(format!(
                "this store is only shard {shard} of a cluster; `lookalike backup --store URL` gives the whole"
            ))),
        }
    }

    /// In a cluster it has every collection and alias, but only this node's items.
    pub fn store(&self) -> Arc<Store> {
        match self {
            Self::Standalone(store) => store.clone(),
            Self::Cluster(node) => node.store(),
        }
    }

    pub fn node(&self) -> Option<&Arc<Node>> {
        if let Self::Cluster(node) = self { Some(node) } else { None }
    }

    /// The node, for a call that only a cluster has.
    pub fn cluster(&self) -> Result<&Arc<Node>> {
        self.node().ok_or_else(|| Error::precondition("this server is not part of a cluster"))
    }

    pub(super) fn shards(&self) -> Range<u32> {
        0..self.node().map_or(1, |node| node.shard.count)
    }

    /// A snapshot that has every write up to `min_sequence`.
    pub async fn read(&self, min_sequence: u64) -> Result<Arc<Snapshot>> {
        if let Some(node) = self.node() {
            node.reach(min_sequence).await?;
        }
        let snapshot = self.store().snapshot();
        if min_sequence > snapshot.sequence {
            return Err(Error::precondition(format!(
                "min_sequence is {min_sequence}, but this store has only reached {}: the number \
                 is from another store, or this one was restored from an older backup",
                snapshot.sequence
            )));
        }
        Ok(snapshot)
    }

    /// See [`Store::submit`].
    pub async fn submit(&self, write: Write) -> impl Future<Output = Result<Outcome>> + use<> {
        match self {
            Self::Standalone(store) => store.submit(write).map(Either::Left).await,
            Self::Cluster(node) => node.submit(write).map(Either::Right).await,
        }
    }

    /// Returns once all that was deleted before the call has left every file.
    pub async fn compact(&self) -> Result<()> {
        match self {
            Self::Standalone(store) => store.compact().await,
            Self::Cluster(node) => node.compact().await,
        }
    }

    pub fn close(&self) {
        match self {
            Self::Standalone(store) => store.close(),
            Self::Cluster(node) => node.close(),
        }
    }
}

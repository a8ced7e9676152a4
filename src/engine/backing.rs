//! Where the items are: in one store, or in the shards of a cluster.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::Either;

use crate::cluster::Node;
use crate::domain::{Error, Result, Shard};
use crate::store::{Op, Outcome, Snapshot, Store};

pub enum Backing {
    Alone(Arc<Store>),
    Node(Arc<Node>),
}

impl Backing {
    /// Refuses a cluster's cache or checkpoint, which would answer short and drop writes.
    pub fn alone(store: Store) -> Result<Self> {
        match store.snapshot().shard {
            Shard::WHOLE => Ok(Self::Alone(Arc::new(store))),
            shard => Err(Error::precondition(format!(
                "this store is only shard {shard} of a cluster; `lookalike backup --store URL` gives the whole"
            ))),
        }
    }

    /// In a cluster it has every collection and alias, but only this node's items.
    pub fn store(&self) -> Arc<Store> {
        match self {
            Self::Alone(store) => store.clone(),
            Self::Node(node) => node.store(),
        }
    }

    pub fn node(&self) -> Option<&Arc<Node>> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }

    pub(super) fn shards(&self) -> Range<u32> {
        0..self.node().map_or(1, |node| node.shard.count)
    }

    /// A snapshot that has every write up to `min_sequence`.
    pub(super) async fn read(&self, min_sequence: u64) -> Result<Arc<Snapshot>> {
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
    pub(super) async fn submit(&self, op: Op) -> impl Future<Output = Result<Outcome>> + use<> {
        let op = op.into();
        match self {
            Self::Alone(store) => store.submit(op).map(Either::Left).await,
            Self::Node(node) => node.submit(op).map(Either::Right).await,
        }
    }

    pub(super) fn close(&self) {
        match self {
            Self::Alone(store) => store.close(),
            Self::Node(node) => node.close(),
        }
    }
}

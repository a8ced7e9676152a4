//! What the service does, whichever way a request came in: validation, encoding, and the search
//! and insert pipelines. Requests arrive as their senders wrote them, and are checked here.

mod backing;
mod backup;
mod coder;
mod collections;
mod copies;
mod duplicates;
mod insert;
mod items;
pub mod limits;
mod models;
mod nearest;
mod questions;
mod reading;
mod search;
mod token;

use std::sync::Arc;

pub use backing::Backing;
pub use collections::{Codes, Description};
pub use copies::SkippedCopy;
pub use duplicates::{DuplicateGroup, Duplicates, DuplicatesRequest};
pub use insert::{Content, Failure, InsertRequest, Inserted, NewItem};
pub use items::{GetRequest, ListRequest, Updated};
pub use models::Models;
pub use search::{Hit, Hits, SearchRequest, Subject};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::cluster::Node;
use crate::domain::{Context, Error, Filter, Name, Result};
use crate::hamming::InstructionSet;
use crate::index::Pool;
use crate::metrics;
use crate::store::{Collection, Snapshot};

pub struct Engine {
    backing: Backing,
    models: Models,
    pool: Pool,
    /// For the calls that wait on an encoder for their answer.
    picture_turns: Semaphore,
    backup_turns: Arc<Semaphore>,
    join_turns: Arc<Semaphore>,
}

/// Some of a list, and the token for the rest. The token is empty at the end.
#[derive(Debug)]
pub struct Page<T> {
    pub entries: Vec<T>,
    pub next_page_token: String,
}

impl Engine {
    /// `threads` is the number that scan.
    pub fn new(backing: Backing, models: Models, threads: usize) -> Result<Self> {
        let instructions = InstructionSet::best();
        tracing::info!(kernel = %instructions, threads, "the index is open");
        let picture_turns = Semaphore::new((8 * models.window()).max(64));
        let [backup_turns, join_turns] =
            [(); 2].map(|()| Arc::new(Semaphore::new(limits::LONG_JOBS)));
        let pool = Pool::new(threads, instructions)?;
        Ok(Self { backing, models, pool, picture_turns, backup_turns, join_turns })
    }

    /// Makes the models known to a cluster, and the collection `default` for the first of them
    /// unless the name is taken.
    pub async fn introduce_models(&self) -> Result<()> {
        let described = self.models.described();
        if let Some(node) = self.backing.node() {
            for model in self.models.not_built_in() {
                node.bucket.keep_model(&model.card().fingerprint, model.to_bytes()).await?;
            }
            node.offer(described.clone());
        }
        let is_taken = || self.snapshot().collection(&Name::new("")?).map(drop);
        match described.into_iter().next().filter(|_| is_taken().is_err()) {
            Some(first) => self
                .create_collection("", Some(Codes::Model(first.fingerprint)), false)
                .await
                .map(drop)
                .or_else(|error| is_taken().or(Err(error))),
            None => Ok(()),
        }
    }

    pub fn node(&self) -> Result<&Arc<Node>> {
        self.backing
            .node()
            .ok_or_else(|| Error::precondition("this server is not part of a cluster"))
    }

    /// Blocks until the accepted writes are stored and sealed. Later writes fail.
    pub fn close(&self) {
        self.backing.close();
    }

    /// What this process holds, which in a cluster is one shard.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.backing.store().snapshot()
    }

    /// Pictures take so long that a queue of them is refused well before one of codes would be.
    fn picture_turn(&self) -> Result<SemaphorePermit<'_>> {
        self.picture_turns.try_acquire().map_err(|_| metrics::shed("pictures"))
    }

    /// A snapshot that has a collection of this name.
    async fn find(&self, name: &Name, min_sequence: u64) -> Result<Arc<Snapshot>> {
        let snapshot = self.backing.read(min_sequence).await?;
        let (Err(_), Some(node)) = (snapshot.collection(name), self.backing.node()) else {
            return Ok(snapshot);
        };
        // Another node may have just made it.
        _ = node.reach_end().await;
        self.backing.read(min_sequence).await
    }

    /// A collection's settings, and this node's share of its items.
    async fn resolve(&self, name: &str, min_sequence: u64) -> Result<Arc<Collection>> {
        let name = Name::new(name)?;
        let collection = self.find(&name, min_sequence).await?.collection(&name)?.clone();
        collection.intact().map(|()| collection)
    }

    /// A write must not follow an alias that another node has already moved.
    async fn resolve_to_write(&self, name: &str) -> Result<Arc<Collection>> {
        let collection = self.resolve(name, 0).await?;
        let is_alias = collection.name != Name::new(name)?;
        let Some(node) = self.backing.node().filter(|_| is_alias) else { return Ok(collection) };
        node.reach_end().await.context(|| "the write was not stored")?;
        self.resolve(name, 0).await
    }
}

/// Reads a filter, and checks its attributes against the collection's unless it has never had an item.
fn parse_filter(collection: &Collection, text: &str) -> Result<Option<Filter>> {
    let filter = Filter::parse(text)?;
    if let Some(filter) = filter.as_ref().filter(|_| collection.used) {
        collection.fields.check(filter)?;
    }
    Ok(filter)
}

/// Refuses codes that their sender says came from another model.
fn check_fingerprint(collection: &Collection, claimed: &str) -> Result<()> {
    let own = collection.model.as_ref().map(|model| model.fingerprint.as_str());
    if claimed.is_empty() || own == Some(claimed) {
        return Ok(());
    }
    Err(Error::precondition(format!(
        "the request names the fingerprint {}, but the collection {} has {}; codes of different \
         models cannot be compared",
        crate::domain::excerpt(claimed),
        collection.name,
        own.unwrap_or("none")
    )))
}

/// Runs work that reads about `items` items: at once if they are few, since changing threads
/// would cost more than the work, and otherwise away from the async workers.
async fn offload<T: Send + 'static>(
    items: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if items <= 32 {
        return Ok(work());
    }
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::internal("the request's work failed"))
}

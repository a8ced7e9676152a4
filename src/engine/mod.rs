//! What the service does, whichever way a request came in: validation, encoding, and the search
//! and insert pipelines. Requests arrive as their senders wrote them, and are checked here.

mod backup;
mod collections;
mod copies;
mod duplicates;
mod encoding;
mod hits;
mod insert;
mod items;
pub mod limits;
mod matching;
mod models;
mod rename;
mod search;
mod token;

use std::sync::Arc;

use bytes::Bytes;
pub use collections::{Codes, Description};
pub use copies::Copies;
pub use duplicates::{DuplicateGroup, Duplicates, DuplicatesRequest};
pub use hits::{Hit, Hits};
pub use insert::{Content, InsertRequest, Inserted, NewItem};
pub use items::{GetRequest, ListRequest, Updated};
pub use matching::{Match, MatchRequest, Matches};
pub use models::{ModelInfo, Models};
pub use rename::Renamed;
pub use search::{SearchRequest, Subject};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::blocking;
use crate::cluster::Node;
use crate::cluster::messages::AskRequest;
use crate::domain::{Context, Error, Id, Name, Result, SharedFilter};
use crate::hamming::InstructionSet;
use crate::index::Pool;
use crate::metrics;
use crate::router::{Backend, Quota, Router};
use crate::store::{Collection, Snapshot};

pub struct Engine {
    router: Router,
    models: Models,
    /// For the calls that wait on an encoder for their answer.
    picture_turns: Semaphore,
    backup_turns: Arc<Semaphore>,
    join_turns: Arc<Semaphore>,
    compaction_turns: Arc<Semaphore>,
    /// The threads that compare pictures with their candidates.
    verifiers: Arc<rayon::ThreadPool>,
}

/// One item that was refused.
#[derive(Debug)]
pub struct Failure {
    pub index: usize,
    pub id: String,
    pub error: Error,
}

impl Failure {
    /// An id that is too long is cut.
    fn new(index: usize, id: &str, error: Error) -> Self {
        Self { index, id: id[..id.floor_char_boundary(Id::MAX_BYTES)].to_owned(), error }
    }
}

/// Some of a list, and the token for the rest. The token is empty at the end.
#[derive(Debug)]
pub struct Page<T> {
    pub entries: Vec<T>,
    pub next_page_token: String,
}

impl Engine {
    /// `threads` is the number that scan, and `reply` is what one reply holds.
    pub fn new(backend: Backend, models: Models, threads: usize, reply: Quota) -> Result<Self> {
        let instructions = InstructionSet::best();
        tracing::info!(kernel = %instructions, threads, "the index is open");
        let picture_turns = Semaphore::new((8 * models.window()).max(64));
        let [backup_turns, join_turns, compaction_turns] =
            [(); 3].map(|()| Arc::new(Semaphore::new(limits::LONG_JOBS)));
        let router = Router::new(backend, Pool::new(threads, instructions)?, reply);
        let verifiers = Arc::new(blocking::thread_pool("verify", threads)?);
        Ok(Self {
            router,
            models,
            picture_turns,
            backup_turns,
            join_turns,
            compaction_turns,
            verifiers,
        })
    }

    /// Makes the models known to a cluster, and the collection `default` for the first of them
    /// unless the name is taken.
    pub async fn introduce_models(&self) -> Result<()> {
        let described = self.models.described();
        if let Some(node) = self.router.node() {
            for model in self.models.not_built_in() {
                node.bucket.keep_model(&model.card().fingerprint, model.to_bytes()).await?;
            }
            node.offer(described.iter().cloned().map(Into::into).collect());
        }
        let is_taken = || self.snapshot().collection(&Name::new("")?).map(drop);
        let may_write = self.router.node().is_none_or(|node| node.check_may_write().is_ok());
        match described.into_iter().next().filter(|_| may_write && is_taken().is_err()) {
            Some(first) => self
                .create_collection("", Some(Codes::Model(first.fingerprint)), false, None)
                .await
                .map(drop)
                .or_else(|error| is_taken().or(Err(error))),
            None => Ok(()),
        }
    }

    pub fn node(&self) -> Result<&Arc<Node>> {
        self.router.backend().cluster()
    }

    /// Answers another node.
    pub async fn answer(&self, request: AskRequest) -> Result<Bytes> {
        self.node()?.check_addressee(&request)?;
        self.router.answer(request, |picture| self.encode_for_peer(picture)).await
    }

    /// Erases deleted data now. The work does not depend on the caller's staying.
    pub async fn compact(self: &Arc<Self>) -> Result<()> {
        let turn = self.compaction_turns.clone().try_acquire_owned();
        let (turn, engine) = (turn.map_err(|_| metrics::shed("compactions"))?, self.clone());
        let work = tokio::spawn(async move {
            let _turn = turn;
            engine.router.backend().compact().await
        });
        work.await.unwrap_or_else(|_| Err(Error::internal("the compaction stopped early")))
    }

    /// Blocks until the accepted writes are stored and sealed. Later writes fail.
    pub fn close(&self) {
        self.router.backend().close();
    }

    /// What this process holds, which in a cluster is one shard.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.router.snapshot()
    }

    /// Pictures take so long that a queue of them is refused well before one of codes would be.
    fn picture_turn(&self) -> Result<SemaphorePermit<'_>> {
        self.picture_turns.try_acquire().map_err(|_| metrics::shed("pictures"))
    }

    /// A snapshot that has a collection of this name.
    async fn find(&self, name: &Name, min_sequence: u64) -> Result<Arc<Snapshot>> {
        let snapshot = self.router.backend().read(min_sequence).await?;
        let (Err(_), Some(node)) = (snapshot.collection(name), self.router.node()) else {
            return Ok(snapshot);
        };
        // Another node may have just made it.
        _ = node.reach_end().await;
        self.router.backend().read(min_sequence).await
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
        let Some(node) = self.router.node().filter(|_| is_alias) else { return Ok(collection) };
        node.reach_end().await.context(|| "the write was not stored")?;
        self.resolve(name, 0).await
    }
}

fn parse_filter(collection: &Collection, text: &str) -> Result<Option<SharedFilter>> {
    let filter = SharedFilter::parse(text)?;
    filter.iter().try_for_each(|filter| check_fields(collection, filter))?;
    Ok(filter)
}

/// Checks a filter's attributes against the collection's, unless it has never had an item.
fn check_fields(collection: &Collection, filter: &SharedFilter) -> Result<()> {
    if collection.used { collection.fields.check(filter) } else { Ok(()) }
}

fn check_thumbnails(collection: &Collection) -> Result<()> {
    if collection.thumbnails {
        return Ok(());
    }
    Err(Error::precondition(format!(
        "copies and edits are told by their thumbnails, which the collection {0} does not keep; turn \
         them on with `lookalike collection set {0} --thumbnails true`, and add its pictures again with `lookalike add --force`",
        collection.name
    )))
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

//! What the service does, whichever way a request came in: validation, encoding, and the search
//! and insert pipelines. Requests arrive as their senders wrote them, and are checked here.

mod collections;
mod copies;
mod duplicates;
mod feed;
mod insert;
mod items;
pub mod limits;
mod models;
mod search;
mod token;

use std::sync::Arc;

pub use collections::{Codes, Description};
pub use copies::SkippedCopy;
pub use duplicates::{DuplicateGroup, Duplicates, DuplicatesRequest};
pub use insert::{Content, Failure, InsertRequest, Inserted, NewItem};
pub use items::{GetRequest, ListRequest, Updated};
pub use models::Models;
pub use search::{Hit, Hits, SearchRequest, Subject};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::domain::{Error, Filter, Name, Result};
use crate::hamming::InstructionSet;
use crate::index::Pool;
use crate::metrics;
use crate::store::{Collection, Snapshot, Store};

pub struct Engine {
    store: Store,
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
    pub fn new(store: Store, models: Models, threads: usize) -> Result<Self> {
        let instructions = InstructionSet::best();
        tracing::info!(kernel = %instructions, threads, "the index is open");
        let picture_turns = Semaphore::new((8 * models.window()).max(64));
        let [backup_turns, join_turns] =
            [(); 2].map(|()| Arc::new(Semaphore::new(limits::LONG_JOBS)));
        let pool = Pool::new(threads, instructions)?;
        Ok(Self { store, models, pool, picture_turns, backup_turns, join_turns })
    }

    pub fn models(&self) -> &Models {
        &self.models
    }

    /// Blocks until the accepted writes are stored and sealed. Later writes fail.
    pub fn close(&self) {
        self.store.close();
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.store.snapshot()
    }

    /// Pictures take so long that a queue of them is refused well before one of codes would be.
    fn picture_turn(&self) -> Result<SemaphorePermit<'_>> {
        self.picture_turns.try_acquire().map_err(|_| metrics::shed("pictures"))
    }

    /// The collection as it is now, and the store's sequence number.
    fn resolve(&self, name: &str, min_sequence: u64) -> Result<(Arc<Collection>, u64)> {
        let snapshot = self.store.snapshot();
        if min_sequence > snapshot.sequence {
            return Err(Error::precondition(format!(
                "min_sequence is {min_sequence}, but this store has only reached {}: the number \
                 is from another store, or this one was restored from an older backup",
                snapshot.sequence
            )));
        }
        let collection = snapshot.collection(&Name::new(name)?)?;
        collection.intact()?;
        Ok((collection.clone(), snapshot.sequence))
    }
}

/// Reads a filter, and checks its attributes against the collection's unless that is empty.
fn parse_filter(collection: &Collection, text: &str) -> Result<Option<Filter>> {
    let filter = Filter::parse(text)?;
    if let Some(filter) = filter.as_ref().filter(|_| collection.count() > 0) {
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

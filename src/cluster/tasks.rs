//! Running work in the background, or several pieces at a time.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

pub use crate::blocking::run as blocking;
use crate::domain::{Error, Result};

/// Work that goes on while whoever wants it is busy with something else, or has gone.
pub async fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.unwrap_or_else(|_| Err(Error::internal("the node's work failed")))
}

/// Works on up to `width` items at a time. After an error it starts no more, and waits for those that
/// have started, so that the caller can clean up behind them.
pub async fn for_each<T, F: Future<Output = Result<()>>>(
    items: Vec<T>,
    width: usize,
    work: impl Fn(T) -> F,
) -> Result<()> {
    let (mut items, mut running, mut outcome) =
        (items.into_iter(), FuturesUnordered::new(), Ok(()));
    loop {
        while outcome.is_ok()
            && running.len() < width
            && let Some(item) = items.next()
        {
            running.push(work(item));
        }
        match running.next().await {
            Some(ended) => outcome = outcome.and(ended),
            None => return outcome,
        }
    }
}

//! Long, blocking work whose results are streamed to a caller.

use std::io;

use futures::{FutureExt, Stream, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::limits::UNREAD;
use crate::domain::{Error, Result};

pub(super) struct Feed<T>(mpsc::Sender<T>);

impl<T> Feed<T> {
    /// Blocks while the caller is behind, and fails once it has gone or stopped reading.
    pub fn send(&self, value: T) -> Result<()> {
        let sent = Handle::current().block_on(self.0.send_timeout(value, UNREAD));
        sent.map_err(|_| Error::unavailable("the responses were not being read"))
    }
}

impl io::Write for Feed<Vec<u8>> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.send(chunk.to_vec()).map(|()| chunk.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) const CHUNK_BYTES: usize = 1 << 20;

/// Starts `work` on a thread. The stream ends well only if the work did.
pub(super) fn feed<T: Send + 'static>(
    work: impl FnOnce(Feed<T>) -> Result<()> + Send + 'static,
) -> impl Stream<Item = Result<T>> {
    let (sender, values) = mpsc::channel(4);
    let working = tokio::task::spawn_blocking(|| work(Feed(sender)));
    let failure = working.into_stream().filter_map(async |ended| {
        ended.unwrap_or_else(|_| Err(Error::internal("the request's work failed"))).err().map(Err)
    });
    ReceiverStream::new(values).map(Ok).chain(failure)
}

//! Long, blocking work whose results are streamed to a caller.

use std::io;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::domain::{Error, Result};

pub struct Feed<T> {
    sender: mpsc::Sender<T>,
    patience: Duration,
}

impl<T> Feed<T> {
    /// Blocks while the caller is behind, and fails once it has gone or stopped reading.
    pub fn send(&self, value: T) -> Result<()> {
        let sent = Handle::current().block_on(self.sender.send_timeout(value, self.patience));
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

pub const CHUNK_BYTES: usize = 1 << 20;

/// Starts `work` on a thread. The stream ends well only if the work did, and the work fails if
/// nothing is taken from the stream for `patience`.
pub fn feed<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce(Feed<T>) -> Result<()> + Send + 'static,
) -> impl Stream<Item = Result<T>> {
    let (sender, values) = mpsc::channel(4);
    let working = tokio::task::spawn_blocking(move || work(Feed { sender, patience }));
    let failure = working.into_stream().filter_map(async |ended| {
        ended.unwrap_or_else(|_| Err(Error::internal("the request's work failed"))).err().map(Err)
    });
    ReceiverStream::new(values).map(Ok).chain(failure)
}

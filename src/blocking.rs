//! Work that must stay off the async workers, where it would hold up other requests.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use futures::future::RemoteHandle;
use futures::{FutureExt, Stream, StreamExt};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tracing::Instrument;

use crate::domain::{Error, Result};

/// The most that a [`Sender`] of bytes puts in one chunk.
pub const CHUNK_BYTES: usize = 1 << 20;

/// Starts `work` on a thread at once. Dropping the future does not stop it.
pub fn run<T, F>(work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    tokio::task::spawn_blocking(work)
        .map(|ended| ended.unwrap_or_else(|_| Err(Error::internal("a background task failed"))))
}

/// Runs work that reads about `items` items from memory. A few are read in place, since changing
/// threads would cost more than the work.
pub async fn run_if_many<T: Send + 'static>(
    items: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if items <= 32 { work() } else { run(work).await }
}

/// Starts `work` on a thread, and streams what it sends. The stream ends well only if the work did,
/// and the work fails if nothing is taken from the stream for `patience`.
pub fn stream<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce(Sender<T>) -> Result<()> + Send + 'static,
) -> impl Stream<Item = Result<T>> {
    let (sender, values) = mpsc::channel(4);
    let working = run(move || work(Sender { sender, patience }));
    let failure = working.into_stream().filter_map(async |ended| ended.err().map(Err));
    ReceiverStream::new(values).map(Ok).chain(failure)
}

/// The end of a [`stream`] that its work holds.
pub struct Sender<T> {
    sender: mpsc::Sender<T>,
    patience: Duration,
}

impl<T> Sender<T> {
    /// Blocks while the caller is behind, and fails once it has gone or stopped reading.
    pub fn send(&self, value: T) -> Result<()> {
        let sent = Handle::current().block_on(self.sender.send_timeout(value, self.patience));
        sent.map_err(|_| Error::unavailable("the responses were not being read"))
    }
}

impl io::Write for Sender<Vec<u8>> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.send(chunk.to_vec()).map(|()| chunk.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts a task that may compute for long between its awaits, as parsing a large message does. It
/// and the tasks that it spawns run on threads of a lower priority. Dropping the handle stops it.
pub fn spawn_bulk<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> RemoteHandle<T> {
    static BULK: LazyLock<Runtime> = LazyLock::new(|| {
        // With more workers than cores, a few long tasks do not keep short ones waiting.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(cores + 2).thread_name("bulk").on_thread_start(lower_priority);
        builder.enable_all().build().expect("the system starts threads")
    });
    let (task, handle) = work.in_current_span().remote_handle();
    BULK.spawn(task);
    handle
}

/// Threads for parallel work that gives way to searches.
pub fn thread_pool(name: &'static str, threads: usize) -> Result<rayon::ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
    let builder = builder.thread_name(move |number| format!("{name}-{number}"));
    let pool = builder.start_handler(|_| lower_priority()).build();
    pool.map_err(|error| Error::internal(format!("cannot start threads: {error}")))
}

/// Has this thread give way to searches, and still get a fair part of a busy core.
pub fn lower_priority() {
    // Elsewhere this would slow the whole process.
    if cfg!(target_os = "linux") {
        use rustix::process::{getpid, getpriority_process, setpriority_process};
        // Relative to the main thread, because a new thread inherits its parent's priority.
        _ = getpriority_process(Some(getpid()))
            .and_then(|usual| setpriority_process(None, usual + 8));
    }
}

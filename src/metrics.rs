//! What the process counts about itself, for Prometheus. `docs/operations.md` lists the names.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::domain::Error;

type Label = [(&'static str, &'static str); 1];
type Histograms = Family<Label, Histogram, fn() -> Histogram>;

#[derive(Clone, Copy)]
pub enum Stage {
    Decode,
    Infer,
    Scan,
    /// Appending to the log and syncing it.
    Sync,
    /// Writing a segment, for sealing or compaction.
    Seal,
    /// Appending to a cluster's log.
    Append,
}

#[derive(Clone, Copy)]
pub enum Queue {
    Encode,
    Scan,
    Write,
}

const STAGES: [&str; 6] = ["decode", "infer", "scan", "sync", "seal", "append"];
const QUEUES: [&str; 3] = ["encode", "scan", "write"];

struct Metrics {
    registry: Registry,
    requests: Family<[(&'static str, &'static str); 2], Counter>,
    request_seconds: Histograms,
    stage_seconds: [Histogram; STAGES.len()],
    batch_sizes: Histograms,
    queues: [Gauge; QUEUES.len()],
    calls: Gauge,
    arriving_bytes: Gauge,
    shed: Counter,
    upkeep_failures: Counter,
    unreadable_blobs: Counter,
    log_failures: Counter,
    missing_shards: Gauge,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let seconds =
        || Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1e-4, 2.0, 19)));
    let (request_seconds, stages) = (seconds(), seconds());
    let batch_sizes =
        Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 2.0, 11)));
    let (requests, queues) = (Family::default(), Family::<Label, Gauge>::default());
    let (calls, shed, upkeep_failures) = (Gauge::default(), Counter::default(), Counter::default());

    let mut registry = Registry::with_prefix("lookalike");
    registry.register("requests", "Calls that have ended", requests.clone());
    registry.register("request_seconds", "How long calls took", request_seconds.clone());
    registry.register("stage_seconds", "How long each batch of a stage took", stages.clone());
    registry.register(
        "batch_size",
        "Pictures, queries or writes done together",
        batch_sizes.clone(),
    );
    registry.register("queue_depth", "Work that is waiting for a stage", queues.clone());
    registry.register("calls_in_flight", "Calls that have not ended", calls.clone());
    registry.register("shed", "Calls refused because the server was full", shed.clone());
    registry.register(
        "upkeep_failures",
        "Failed steps of sealing or compaction",
        upkeep_failures.clone(),
    );
    let (log_failures, missing_shards) = (Counter::default(), Gauge::default());
    registry.register(
        "log_failures",
        "Failed attempts to follow or append to a cluster's log",
        log_failures.clone(),
    );
    registry.register(
        "missing_shards",
        "Shards that no node is known to be serving",
        missing_shards.clone(),
    );
    let arriving_bytes = Gauge::default();
    registry.register(
        "arriving_bytes",
        "Memory held by large requests that have partly arrived",
        arriving_bytes.clone(),
    );
    let unreadable_blobs = Counter::default();
    registry.register(
        "unreadable_blobs",
        "Reads of a thumbnail that found it damaged or missing",
        unreadable_blobs.clone(),
    );
    Metrics {
        unreadable_blobs,
        arriving_bytes,
        log_failures,
        missing_shards,
        registry,
        requests,
        request_seconds,
        stage_seconds: STAGES.map(|stage| stages.get_or_create_owned(&[("stage", stage)])),
        batch_sizes,
        queues: QUEUES.map(|queue| queues.get_or_create_owned(&[("queue", queue)])),
        calls,
        shed,
        upkeep_failures,
    }
});

impl Stage {
    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        self.took(started.elapsed());
        result
    }

    pub fn took(self, time: Duration) {
        METRICS.stage_seconds[self as usize].observe(time.as_secs_f64());
    }

    pub fn time_batch<T>(self, size: usize, work: impl FnOnce() -> T) -> T {
        METRICS.batch_sizes.get_or_create(&[("stage", STAGES[self as usize])]).observe(size as f64);
        self.time(work)
    }
}

/// One more on a gauge, until this is dropped.
pub struct Counted(&'static Gauge);

impl Counted {
    fn on(gauge: &'static Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Queue {
    pub fn enter(self) -> Counted {
        Counted::on(&METRICS.queues[self as usize])
    }
}

pub fn call_began() -> Counted {
    Counted::on(&METRICS.calls)
}

pub fn call_ended(method: &'static str, code: &'static str, took: Duration) {
    METRICS.requests.get_or_create(&[("method", method), ("code", code)]).inc();
    METRICS.request_seconds.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
}

/// Counts a call that is refused because the server holds as many `things` as it will.
pub fn shed(things: &str) -> Error {
    METRICS.shed.inc();
    Error::unavailable(format!("the server is busy with too many {things}; try again shortly"))
}

pub fn add_arriving_bytes(change: i64) {
    METRICS.arriving_bytes.inc_by(change);
}

pub fn upkeep_failed() {
    METRICS.upkeep_failures.inc();
}

pub fn blob_unreadable() {
    METRICS.unreadable_blobs.inc();
}

pub fn log_failed() {
    METRICS.log_failures.inc();
}

pub fn set_missing_shards(count: usize) {
    METRICS.missing_shards.set(count as i64);
}

/// Everything in the OpenMetrics text format. The collections come as (name, items, segments).
pub fn render<'a>(ready: bool, collections: impl Iterator<Item = (&'a str, u64, usize)>) -> String {
    let [items, segments]: [Family<[(&str, String); 1], Gauge>; 2] = Default::default();
    for (name, count, parts) in collections {
        items.get_or_create(&[("collection", name.into())]).set(count as i64);
        segments.get_or_create(&[("collection", name.into())]).set(parts as i64);
    }
    let readiness = Gauge::<i64>::default();
    readiness.set(ready.into());
    let mut now = Registry::with_prefix("lookalike");
    now.register("items", "Items in a collection", items);
    now.register("segments", "Segments of a collection, sealed or not", segments);
    now.register("ready", "Whether the server takes calls", readiness);

    let mut text = String::new();
    for registry in [&METRICS.registry, &now] {
        encode_registry(&mut text, registry).expect("a string takes every write");
    }
    text + "# EOF\n"
}

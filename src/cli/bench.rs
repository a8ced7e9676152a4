//! `lookalike bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use futures::{StreamExt, TryStreamExt, future, stream};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::collection::create;
use super::options::{Compute, size};
use super::output::Output;
use super::progress::Bar;
use super::serve::{NO_MODEL, Setup};
use crate::client::Client;
use crate::domain::{Context, Progress, Result, Unit, Width};
use crate::files::Temporary;
use crate::hamming::InstructionSet;
use crate::model;
use crate::picture::sketch;
use crate::wire::v1::create_collection_request::Codes;
use crate::wire::v1::*;

const COLLECTION: &str = "bench";
const ITEMS_A_REQUEST: u64 = 10_000;
const CROWD: usize = 64;
const EACH: Duration = Duration::from_secs(2);

/// Measure this machine: insert, search and encode through a temporary server
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike bench --items 10M --bits 256")]
pub struct Bench {
    /// The number of random codes, which are the slowest kind to search
    #[arg(long, default_value = "1M", value_name = "N", value_parser = size)]
    items: u64,

    /// The width of the codes
    #[arg(long, default_value_t = 256, value_name = "N")]
    bits: usize,

    /// The model whose speed to measure, or `none`
    #[arg(long, default_value = model::DEFAULT, value_name = "NAME|FILE|none")]
    model: String,

    /// Put the temporary store in this folder, to measure its disk
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,

    #[command(flatten)]
    compute: Compute,
}

impl Bench {
    pub async fn run(self, output: &Output) -> Result<()> {
        let (width, items) = (Width::new(self.bits)?, self.items);
        let parent = self.folder.unwrap_or_else(std::env::temp_dir);
        let scratch = Temporary::folder_in(&parent, "lookalike-").context(|| parent.display())?;
        let (threads, with_model) = (self.compute.options().threads, self.model != NO_MODEL);
        let (server, client) =
            Setup::serve_privately(scratch.path().into(), self.model, self.compute).await?;
        output.say(format_args!(
            "{} codes of {width} bits, {threads} threads, {} kernel, through gRPC on loopback\n\n\
             {:<26}{:>12}{:>12}{:>12}",
            indicatif::HumanCount(items),
            InstructionSet::best(),
            "",
            "a second",
            "median ms",
            "p99 ms"
        ))?;

        create(&client, COLLECTION, Codes::Bits(width.bits() as u32), false).await?;
        fill(&client, items, width).await?.report("Insert codes", output)?;

        let query = |seed: u64, k| SearchRequest {
            collection: COLLECTION.into(),
            query: Some(search_request::Query::Code(random_code(
                &mut ChaCha8Rng::seed_from_u64(!seed),
                width,
            ))),
            k,
            ..Default::default()
        };
        let api = || client.image_search();
        for (work, clients, k) in [
            ("Search, k = 10", 1, 10),
            ("Search, k = 1,000", 1, 1000),
            ("Search, 64 clients", CROWD, 10),
        ] {
            repeat(clients, 1, async |n| api().search(query(n, k)).await)
                .await?
                .report(work, output)?;
        }
        let batch = async |n| {
            let requests = (0..CROWD as u64).map(|place| query(n << 8 | place, 10)).collect();
            api().batch_search(BatchSearchRequest { requests }).await
        };
        repeat(1, CROWD as u64, batch).await?.report("Search, batches of 64", output)?;

        if with_model {
            let image = bytes::Bytes::from(sketch::draw(0).to_jpeg(90));
            let encode = async |_| {
                api()
                    .encode(EncodeRequest {
                        collection: String::new(),
                        images: vec![image.clone()],
                    })
                    .await
            };
            repeat(1, 1, encode).await?.report("Encode, 1 client", output)?;
            repeat(4 * threads, 1, encode).await?.report("Encode, many clients", output)?;
        }
        drop(client);
        server.shut_down(Duration::ZERO).await
    }
}

struct Timing {
    done: u64,
    elapsed: Duration,
    calls: Vec<Duration>,
}

impl Timing {
    fn report(mut self, work: &str, output: &Output) -> Result<()> {
        self.calls.sort();
        let rate = self.done as f64 / self.elapsed.as_secs_f64();
        let [median, p99] = [50, 99].map(|share| {
            self.calls.get(self.calls.len() * share / 100).map(|call| call.as_secs_f64() * 1e3)
        });
        output.emit(
            json!({"work": work, "per_second": rate, "median_ms": median, "p99_ms": p99}),
            || {
                let times: String =
                    median.into_iter().chain(p99).map(|time| format!("{time:12.2}")).collect();
                format!(
                    "{work:<26}{:>12}{times}",
                    indicatif::HumanCount(rate.round() as u64).to_string()
                )
            },
        )
    }
}

fn random_code(rng: &mut ChaCha8Rng, width: Width) -> bytes::Bytes {
    let mut code = vec![0; width.bytes()];
    rng.fill(&mut code[..]);
    code[width.bytes() - 1] &= 0xff << (width.bytes() * 8 - width.bits());
    code.into()
}

async fn fill(client: &Client, items: u64, width: Width) -> Result<Timing> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let requests = stream::iter((0..items).step_by(ITEMS_A_REQUEST as usize)).map(move |first| {
        let item = |number: u64| Item {
            // An odd multiplier gives every number another id, in no order.
            id: format!("{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            content: Some(item::Content::Code(random_code(&mut rng, width))),
            ..Default::default()
        };
        let items = (first..items.min(first + ITEMS_A_REQUEST)).map(item).collect();
        InsertRequest { collection: COLLECTION.into(), items, ..Default::default() }
    });
    let (bar, started, mut done) = (Bar::default(), Instant::now(), 0);
    bar.start("Inserting", Some(items), Unit::Items);
    let mut responses = std::pin::pin!(client.insert(requests).await?);
    while let Some(response) = responses.try_next().await? {
        done += u64::from(response.stored);
        bar.advance(response.stored.into());
    }
    Ok(Timing { done, elapsed: started.elapsed(), calls: Vec::new() })
}

/// Each client calls again as soon as it is answered. A call does `units` of the work.
async fn repeat<T>(
    clients: usize,
    units: u64,
    call: impl AsyncFn(u64) -> Result<T, tonic::Status>,
) -> Result<Timing> {
    // The first calls load what is loaded lazily.
    future::try_join_all((0..clients as u64).map(|number| call(number))).await?;
    let started = Instant::now();
    let client = async |first: u64| {
        let mut calls = Vec::new();
        for number in (first..).step_by(clients).take_while(|_| started.elapsed() < EACH) {
            let called = Instant::now();
            call(number).await?;
            calls.push(called.elapsed());
        }
        Result::<_>::Ok(calls)
    };
    let calls = future::try_join_all((0..clients as u64).map(client)).await?.concat();
    Ok(Timing { done: calls.len() as u64 * units, elapsed: started.elapsed(), calls })
}

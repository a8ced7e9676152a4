//! No one request takes much memory, or keeps the threads that small searches need.
//!
//! Both are read from the kernel's counters for the server's process, so other load on the machine
//! does not change them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{TryStreamExt, stream};
use itertools::Itertools;
use lookalike::client::Client;
use lookalike::engine::limits::*;
use lookalike::wire::v1::*;
use prost::Message;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tonic::Code;
use tonic::Code::{InvalidArgument, NotFound, ResourceExhausted};
use tower::ServiceExt;

use super::{channel, methods};
use crate::support::process::{Home, Server};
use crate::support::requests::*;

const MOST_MEMORY: u64 = 400_000_000;

/// The processor time that one request may take on the async workers and the threads for short
/// scans. A small search waits for nothing else.
const MOST_DELAY: Duration = Duration::from_millis(300);

/// Reading the socket is allowed for on top of that, since other calls run between its frames.
const READING_A_MEGABYTE: Duration = Duration::from_millis(4);

const WORKERS: usize = 2;
const ITEMS: usize = 100_000;

/// A request, and the status that it must get.
struct Case(&'static str, Vec<u8>, Code);

fn answered(name: &'static str, request: impl Message) -> Case {
    Case(name, request.encode_to_vec(), Code::Ok)
}

fn refused(name: &'static str, code: Code, request: impl Message) -> Case {
    Case(name, request.encode_to_vec(), code)
}

/// 16 MB of empty entries in a repeated field.
fn empty_entries(field: u8) -> Case {
    Case("empty entries", [field << 3 | 2, 0].repeat(8 << 20), ResourceExhausted)
}

struct Draw(ChaCha8Rng);

impl Draw {
    fn number(&mut self) -> usize {
        self.0.random_range(0..ITEMS)
    }

    fn ids(&mut self, count: usize, length: usize) -> Vec<String> {
        (0..count).map(|_| format!("{:0>length$}", self.number())).collect()
    }

    fn filter(&mut self, terms: usize, joint: &str, term: fn(usize, usize) -> String) -> String {
        (0..terms).map(|_| term(self.number(), self.number())).join(joint)
    }

    /// Filters of 10,000 values, each with the status that it gets. The first matches nothing.
    fn filters(&mut self) -> Vec<(&'static str, String, Code)> {
        let nothing = self.filter(9999, " AND ", |a, _| format!("-a<-{a}")) + " AND b<0";
        let ranges = self.filter(9999, " AND ", |a, _| format!("-a>{a}.5")) + " AND -b:*";
        let pairs = self.filter(5000, " OR ", |a, b| format!("(a={a} AND b>{})", ITEMS + b));
        let narrow = self.filter(5000, " OR ", |a, b| format!("(a={a} AND b<{b})"));
        let broad = self.filter(5000, " OR ", |a, b| format!("(a>{a} AND b<{b})"));
        vec![
            ("a filter that matches nothing", nothing, Code::Ok),
            ("many broad negations", ranges, Code::Ok),
            ("many empty pairs", pairs, Code::Ok),
            ("many narrow pairs", narrow, Code::Ok),
            ("many broad pairs", broad, InvalidArgument),
            ("too many presence tests", ["-a:*"; 32_000].join(" OR "), InvalidArgument),
        ]
    }

    fn filtered<M: Message>(&mut self, request: impl Fn(String) -> M) -> Vec<Case> {
        let case = |(name, filter, code)| refused(name, code, request(filter));
        self.filters().into_iter().map(case).collect()
    }

    fn items(&mut self, count: usize, attributes: usize, length: usize) -> Vec<Item> {
        let item = |number| {
            let mut value =
                |name| (format!("k{name}"), json!(format!("{:0>length$}", self.number())));
            with(coded(number, number as u64), (0..attributes).map(&mut value).collect())
        };
        (0..count).map(item).collect()
    }

    /// Requests at and past a method's documented limits. A new method must be given some here.
    fn cases(&mut self, method: &str) -> Vec<Case> {
        let (long, spare) = ("n".repeat(16 << 20), || "spare".to_owned());
        let picture = lookalike::picture::sketch::draw(1);
        let size = lookalike::picture::Resize::Squeeze { width: 16, height: 16 };
        let picture = picture.resized(&size).to_jpeg(50);
        let batch = |query: SearchRequest| BatchSearchRequest { requests: vec![query; MAX_BATCH] };
        let insert = |items| InsertRequest {
            collection: spare(),
            items,
            request_id: "id".into(),
            ..Default::default()
        };
        let pictures = |count, skip_copies| InsertRequest {
            items: (0..count).map(|n| pictured(&format!("{count}-{n}"), picture.clone())).collect(),
            skip_copies,
            ..Default::default()
        };
        match method {
            "Search" => {
                let mut cases = self.filtered(|filter| SearchRequest { filter, ..near(0) });
                let mut largest = picture.clone();
                largest.resize(128 << 20, 0);
                cases.push(answered("the largest picture", like(largest)));
                cases.push(answered("the largest k", SearchRequest { k: MAX_K as u32, ..near(0) }));
                cases
            }
            "BatchSearch" => {
                let reranked = SearchRequest {
                    k: 1,
                    rerank: true,
                    rerank_candidates: 10_000,
                    ..like(picture.clone())
                };
                let mut distinct = batch(near(0));
                for (number, query) in distinct.requests.iter_mut().take(100).enumerate() {
                    query.filter = format!("a={number}") + &" OR -a:*".repeat(32_000);
                }
                let shared = self.filter(1000, " OR ", |a, _| format!("a={a}"));
                vec![
                    // Fewer than the limit, to save time. Held at once, these too would pass the bound.
                    answered(
                        "many candidates",
                        BatchSearchRequest { requests: vec![reranked; 200] },
                    ),
                    answered("the largest k", batch(SearchRequest { k: MAX_K as u32, ..near(0) })),
                    answered("one filter", batch(SearchRequest { filter: shared, ..near(0) })),
                    refused("long filters", ResourceExhausted, distinct),
                    empty_entries(1),
                ]
            }
            "Encode" => {
                let images = vec![picture.clone().into(); MAX_BATCH];
                let request = EncodeRequest { images, ..Default::default() };
                vec![answered("the most pictures", request), empty_entries(2)]
            }
            "Match" => {
                let request = |filter, count| MatchRequest {
                    images: vec![picture.clone().into(); count],
                    filter,
                    k: MAX_MATCHES as u32,
                    ..Default::default()
                };
                let mut cases = self.filtered(|filter| request(filter, 1));
                cases.push(answered("the most pictures", request(String::new(), MAX_MATCHED)));
                cases.push(empty_entries(2));
                cases
            }
            "Rename" => {
                let rename = |n| Renaming { id: format!("{n}"), new_id: format!("{n:n>1024}") };
                let items = (0..MAX_BATCH).map(rename).collect();
                let request = RenameRequest { collection: spare(), items, ..Default::default() };
                vec![answered("the most items", request), empty_entries(2)]
            }
            "Insert" => vec![
                answered("the most thumbnails", pictures(MAX_THUMBNAILS, false)),
                answered("the most copies", pictures(MAX_BATCH, true)),
                answered("the most items", insert(self.items(MAX_ITEMS, 10, 8))),
                answered("the largest attributes", insert(self.items(800, 1, 59_000))),
                answered("only bad items", insert(vec![coded("x".repeat(1025), 0); MAX_ITEMS / 2])),
                refused("many attributes", ResourceExhausted, insert(self.items(1000, 1500, 1))),
                empty_entries(2),
            ],
            "Get" => {
                let get = |ids| GetRequest { ids, thumbnails: true, ..Default::default() };
                vec![
                    answered("the most ids", get(self.ids(MAX_IDS, 1))),
                    answered("the longest ids", get(self.ids(MAX_IDS, 1024))),
                    empty_entries(2),
                ]
            }
            "List" => self.filtered(|filter| ListRequest {
                filter,
                page_size: 10_000,
                ..Default::default()
            }),
            "SetAttributes" => {
                let update = |Item { id, attributes, .. }| AttributeUpdate { id, attributes };
                let items = self.items(MAX_IDS, 30, 8).into_iter().map(update).collect();
                let request =
                    SetAttributesRequest { collection: spare(), items, ..Default::default() };
                vec![answered("the most items", request), empty_entries(2)]
            }
            "Delete" => {
                let mut cases =
                    self.filtered(|filter| DeleteRequest { filter, ..Default::default() });
                let ids = self.ids(MAX_ITEMS, 1024);
                cases.push(answered("the most ids", DeleteRequest { ids, ..Default::default() }));
                cases.push(empty_entries(2));
                cases
            }
            "FindDuplicates" => self.filtered(|filter| FindDuplicatesRequest {
                filter,
                max_distance: Some(64),
                ..Default::default()
            }),
            "CreateCollection" => {
                let codes = Some(create_collection_request::Codes::Model(long));
                let request =
                    CreateCollectionRequest { name: "a".into(), codes, ..Default::default() };
                vec![refused("a long model", NotFound, request)]
            }
            // Their first field is a name.
            "GetCollection" | "UpdateCollection" | "DeleteCollection" | "SetAlias"
            | "DeleteAlias" => {
                vec![refused("a long name", InvalidArgument, GetCollectionRequest { name: long })]
            }
            "ListCollections" => {
                let request = ListCollectionsRequest { page_size: u32::MAX, page_token: long };
                vec![answered("all", ()), refused("a long token", InvalidArgument, request)]
            }
            "ListModels" | "Backup" | "Compact" => {
                vec![answered("an unknown field", GetCollectionRequest { name: long })]
            }
            other => panic!("{other} has no requests at its limits; add some to this test"),
        }
    }
}

/// What the kernel has counted of a process.
struct Counters(String);

impl Counters {
    fn kibibytes(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("{}/status", self.0)).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// The processor time of the async workers, which are the runtime's first threads, and of the
    /// threads for short scans.
    fn foreground_time(&self) -> Duration {
        let mut threads = BTreeMap::new();
        for entry in std::fs::read_dir(format!("{}/task", self.0)).unwrap() {
            let stat = std::fs::read_to_string(entry.unwrap().path().join("stat"));
            let fields = Vec::from_iter(stat.iter().flat_map(|stat| stat.split(' ')));
            if let [id, name, ..] = fields[..] {
                let number = |at: usize| fields[at].parse::<u64>().unwrap();
                let born = (number(21), id.parse::<u32>().unwrap());
                threads.insert(born, (name.to_owned(), number(13) + number(14)));
            }
        }
        let named = |start| threads.values().filter(move |(name, _)| name.starts_with(start));
        let foreground = named("(tokio").take(WORKERS).chain(named("(scan-")).collect_vec();
        assert_eq!(foreground.len(), 2 * WORKERS, "{threads:?}");
        Duration::from_millis(10 * foreground.iter().map(|(_, ticks)| ticks).sum::<u64>())
    }

    /// The work's result, the most bytes that it added, and its foreground time.
    async fn during<T>(&self, work: impl Future<Output = T>) -> (T, u64, Duration) {
        std::fs::write(format!("{}/clear_refs", self.0), "5").unwrap();
        let (memory, time) = (self.kibibytes("VmRSS"), self.foreground_time());
        let result = work.await;
        let added = self.kibibytes("VmHWM").saturating_sub(memory) * 1024;
        (result, added, self.foreground_time() - time)
    }
}

/// Sends bytes as a message, and reads every response.
async fn send(server: &Server, path: &str, message: Vec<u8>) -> Code {
    let prefix = [&[0][..], &(message.len() as u32).to_be_bytes()].concat();
    let body =
        axum::body::Body::from_stream(stream::iter([prefix, message].map(std::io::Result::Ok)));
    let request = http::Request::post(format!("{}{path}", server.url))
        .header("content-type", "application/grpc")
        .body(tonic::body::Body::new(body));
    let response = channel(server.port("address")).await.oneshot(request.unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    let trailers = http_body_util::BodyStream::new(body)
        .try_fold(head.headers, async |last, frame| Ok(frame.into_trailers().unwrap_or(last)));
    Code::from_bytes(trailers.await.unwrap()["grpc-status"].as_bytes())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_at_the_limits_of_any_method_takes_much_memory_or_delays_a_small_search() {
    let home = Home::with_model();
    let mut command = home.command("serve --listen 127.0.0.1:0 --model tiny.onnx --threads 2");
    // Freed memory goes back to the system where it can, so that it hides little of the next request.
    command.env("TOKIO_WORKER_THREADS", WORKERS.to_string()).env("MALLOC_TRIM_THRESHOLD_", "0");
    let mut server = Server::start(command);
    server.wait_for("ready");
    let client = Client::connect(&server.url).await.unwrap();
    create(&client, "spare").await.unwrap();
    crate::api::duplicates::keep_thumbnails(&client, true).await.unwrap();
    let mut draw = Draw(ChaCha8Rng::seed_from_u64(13));
    for numbers in &(0..ITEMS).chunks(MAX_ITEMS) {
        let item = |n| with(coded(n, draw.0.random()), json!({"a": n, "b": draw.number()}));
        insert(&client, "", numbers.map(item).collect_vec()).await;
    }

    let (counters, mut faults) = (Counters(format!("/proc/{}", server.pid())), Vec::new());
    for path in methods() {
        for Case(name, message, expected) in draw.cases(path.rsplit('/').next().unwrap()) {
            let most_delay = MOST_DELAY + READING_A_MEGABYTE * (message.len() >> 20) as u32;
            let (code, memory, delay) = counters.during(send(&server, &path, message)).await;
            let line = format!("{path}, {name}: {code:?}, {} MB, {delay:?}", memory / 1_000_000);
            println!("{line}");
            if code != expected || memory > MOST_MEMORY || delay > most_delay {
                faults.push(line);
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

//! A cluster on a folder, as a single node's twin. `tests/cluster` has the faults, on a real S3 server.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;

use futures::TryStreamExt;
use lookalike::client::Client;
use lookalike::wire::v1::*;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tonic::Code;

use crate::api::duplicates::groups;
use crate::support::fixtures::{check_answers, files};
use crate::support::process::{Home, Server};
use crate::support::requests::*;

/// A node for each of `options`, all in touch.
async fn start(home: &Home, set: &str, options: &[&str]) -> Vec<(Server, Client)> {
    let free = Vec::from_iter(options.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
    let addresses =
        Vec::from_iter(free.into_iter().map(|port| port.local_addr().unwrap().to_string()));
    let common = format!(
        "--store 'file://{}' --peers {}",
        home.path("bucket").display(),
        addresses.join(",")
    );
    let mut nodes = Vec::new();
    for (number, (address, options)) in addresses.iter().zip(options).enumerate() {
        let mut server = Server::start(home.command(&format!(
            "serve --listen {address} --data {set}-{number} {common} {options}"
        )));
        server.wait_for("ready");
        let client = Client::connect(address).await.unwrap();
        nodes.push((server, client));
    }
    nodes
}

/// All that a client can see, as of a sequence number.
async fn view(client: &Client, min_sequence: u64) -> impl PartialEq + std::fmt::Debug + use<> {
    let listing = ListRequest { page_size: 70, min_sequence, ..Default::default() };
    let pages: Vec<_> = client.list_pages(listing).try_collect().await.unwrap();
    let mut searches = Vec::new();
    for filter in ["", "n < 2"] {
        let request = SearchRequest { k: 40, filter: filter.into(), min_sequence, ..near(0b1011) };
        searches.push(client.search_pages(request).try_collect::<Vec<_>>().await.unwrap());
    }
    (pages, searches, client.collection("").await.unwrap(), groups(client, Some(1), "n > 1").await)
}

#[tokio::test]
async fn any_node_of_any_shard_count_answers_as_a_single_node_does() {
    let home = Home::new();
    let (_server, single) = home.serve("--model none").await;
    let mut nodes =
        start(&home, "two", &["--model none --shard 0/2", "--model none --shard 1/2"]).await;
    create(&single, "").await.unwrap();
    create(&nodes[0].1, "").await.unwrap();

    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(9);
    for round in 0..12 {
        let item = |_| {
            with(
                coded(rng.random_range(0..400), rng.random_range(0..256)),
                json!({"n": rng.random_range(0..5)}),
            )
        };
        let (items, gone) = (Vec::from_iter((0..60).map(item)), round.to_string());
        let mut deleted = Vec::new();
        for client in [&single, &nodes[round % 2].1] {
            insert(client, "", items.clone()).await;
            deleted.push((
                delete(client, &[&gone, "7"], "").await.unwrap(),
                delete(client, &[], "n = 4").await.unwrap(),
            ));
        }
        assert_eq!(deleted[0], deleted[1]);
    }
    let (sequence, expected) = (37, view(&single, 37).await);
    assert_eq!(view(&nodes[0].1, sequence).await, expected);

    let three =
        ["--model none --shard 0/3", "--model none --shard 1/3", "--model none --shard 2/3"];
    assert_eq!(view(&start(&home, "three", &three).await[1].1, sequence).await, expected);
    home.ok(&format!("backup all.tar --server {}", nodes[1].0.url));
    home.ok("restore all.tar --data restored");
    assert_eq!(view(&home.serve("--model none --data restored").await.1, sequence).await, expected);

    nodes.pop();
    refused(search(&nodes[0].1, near(0)).await, Code::Unavailable, "shard 1 of 2 is missing");
    let partial =
        search(&nodes[0].1, SearchRequest { allow_partial: true, ..near(0) }).await.unwrap();
    assert_eq!((partial.hits.len(), partial.missing_shards), (10, vec![1]));
}

#[tokio::test]
async fn a_restored_backup_is_served_with_pictures_encoded_by_another_node() {
    let home = Home::with_model();
    (0..6).for_each(|seed| home.write(format!("photos/{seed}.jpg"), photo(seed)));
    home.ok("add photos --model tiny.onnx");
    let expected = home.json("search photos/3.jpg --rerank");
    home.ok("backup single.tar");
    let restore = format!("restore single.tar --store 'file://{}'", home.path("bucket").display());
    home.ok(&restore);
    home.fails(&restore, "used by a cluster already");

    let nodes = start(
        &home,
        "node",
        &["--shard none/2", "--model none --shard 0/2", "--model none --shard 1/2"],
    )
    .await;
    for (server, _) in &nodes {
        assert_eq!(
            home.json(&format!("search photos/3.jpg --rerank --server {}", server.url)),
            expected
        );
    }
    home.write("again.jpg", photo(2));
    let added = home.json(&format!("add again.jpg --skip-copies --server {}", nodes[1].0.url));
    assert_eq!(added[0]["copy_of"], json!(home.path("photos/2.jpg")));
}

async fn check_old_answers(client: &Client) {
    check_answers(client, "format-1-bucket/answers.jsonl").await;
}

#[tokio::test]
async fn a_bucket_of_format_1_opens_whole_and_is_fenced_and_rewritten() {
    let home = Home::new();
    home.copy_fixture("format-1-bucket/bucket", "bucket");
    let bucket = home.path("bucket");
    let count = files(&bucket).len();
    home.ok(&format!("backup old.tar --store 'file://{}'", bucket.display()));
    assert_eq!(files(&bucket).len(), count);
    home.ok("restore old.tar --data restored");
    check_old_answers(&home.serve("--data restored").await.1).await;

    let three = ["--shard none/3", "--shard 0/3", "--shard 1/3", "--shard 2/3"];
    check_old_answers(&start(&home, "three", &three).await[0].1).await;
    let nodes = start(&home, "two", &["--shard 0/2", "--shard 1/2"]).await;
    check_old_answers(&nodes[1].1).await;

    nodes[0].1.collections().compact(CompactRequest::default()).await.unwrap();
    drop(nodes);
    // Every name stays taken, the next one too, by an object that holds nothing.
    let old_log = files(&bucket.join("log"));
    assert_eq!(old_log.len(), 27);
    assert!(old_log.iter().all(|file| fs::metadata(file).unwrap().len() <= 84));
    assert!(files(&bucket).iter().all(|file| file.extension().is_none_or(|end| end != "tar")));
    check_old_answers(&start(&home, "one", &[""]).await[0].1).await;
}

#[tokio::test]
async fn a_folder_that_is_swapped_for_an_empty_one_takes_no_writes_until_it_is_back() {
    let home = Home::new();
    let (bucket, away) = (home.path("bucket"), home.path("away"));
    let (server, client) = start(&home, "node", &["--model none"]).await.remove(0);
    create(&client, "").await.unwrap();
    insert(&client, "", [coded("before", 1)]).await;
    let swap = || fs::rename(&bucket, &away).and_then(|()| fs::create_dir(&bucket)).unwrap();
    let swap_back = || fs::remove_dir(&bucket).and_then(|()| fs::rename(&away, &bucket)).unwrap();

    swap();
    refused(delete(&client, &["before"], "").await, Code::Unavailable, "no longer holds");
    assert_eq!(found(&client, near(0)).await, ["before"]);
    swap_back();
    insert(&client, "", [coded("after", 3)]).await;
    drop(server);

    let serve = format!(
        "serve --listen 127.0.0.1:0 --model none --data node-0 --store 'file://{}'",
        bucket.display()
    );
    swap();
    home.fails(&serve, "no longer holds");
    swap_back();
    let (_server, fresh) = start(&home, "fresh", &["--model none"]).await.remove(0);
    assert_eq!(found(&fresh, near(0)).await, ["before", "after"]);

    // The same identity, but without the last write.
    let is_batch = |file: &PathBuf| file.parent().unwrap().parent().unwrap().ends_with("log");
    fs::remove_file(files(&bucket).into_iter().filter(is_batch).max().unwrap()).unwrap();
    home.fails(&serve, "an older copy");
}

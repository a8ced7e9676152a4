//! What was acknowledged survives `kill -9`, a full disk, and a trip through a backup.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use futures::StreamExt;
use lookalike::client::Client;
use lookalike::domain::ErrorKind;
use lookalike::picture::sketch::{Edit, draw};
use lookalike::wire::to_json;
use lookalike::wire::v1::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::codes_only;
use super::duplicates::{thumbnail, with_thumbnails};
use crate::support::process::Home;
use crate::support::requests::*;

type Items = BTreeMap<String, Item>;

/// Writes until the server dies. Returns what was acknowledged, and that with the write in flight.
async fn write_until_killed(client: Client, mut stored: Items, mut rng: ChaCha8Rng) -> [Items; 2] {
    loop {
        let mut next = stored.clone();
        let count = rng.random_range(1..200);
        let ids: Vec<_> = (0..count).map(|_| rng.random_range(0..3000).to_string()).collect();
        let acknowledged = match rng.random_range(0..10) {
            0 => {
                let doomed = with(coded("", 0), json!({"lot": count % 20})).attributes;
                next.retain(|_, item| item.attributes != doomed);
                delete(&client, &[], &format!("lot = {}", count % 20)).await.is_ok()
            }
            1 | 2 => {
                ids.iter().for_each(|id| _ = next.remove(id));
                delete(&client, &ids.iter().map(String::as_str).collect::<Vec<_>>(), "")
                    .await
                    .is_ok()
            }
            _ => {
                let item = |id: &String| {
                    with(coded(id, rng.random()), json!({"lot": rng.random_range(0..20)}))
                };
                let items: Vec<_> = ids.iter().map(item).collect();
                next.extend(items.iter().map(|item| (item.id.clone(), item.clone())));
                try_insert(&client, "", items).await.is_ok()
            }
        };
        if !acknowledged {
            return [stored, next];
        }
        stored = next;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn kill_9_loses_no_acknowledged_write_and_revives_no_deleted_one() {
    let rounds = std::env::var("LOOKALIKE_TEST_KILLS").map_or(6, |rounds| rounds.parse().unwrap());
    let home = Home::new();
    drop(codes_only(&home).await);
    let mut possible = [Items::new(), Items::new()];
    for round in 0..=rounds {
        // Every few writes are sealed, so the kill often falls in sealing or compaction.
        let (server, client) = home.serve("--model none --seal-bytes 30k").await;
        let stored: Items =
            everything(&client).await.into_iter().map(|item| (item.id.clone(), item)).collect();
        assert!(possible.contains(&stored), "round {round}");

        let mut rng = ChaCha8Rng::seed_from_u64(round);
        let delay = Duration::from_millis(rng.random_range(20..400));
        let writing = tokio::spawn(write_until_killed(client, stored, rng));
        tokio::time::sleep(delay).await;
        drop(server);
        possible = writing.await.unwrap();
    }
    assert!(!possible[0].is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn kill_9_during_sealing_and_erasure_leaves_each_item_its_own_thumbnail() {
    const PICTURES: u64 = 5;
    let home = Home::with_model();
    let files =
        Vec::from_iter((0..PICTURES).map(|seed| Edit::Halved.apply(&draw(seed)).to_jpeg(80)));
    let (server, client) = with_thumbnails(&home).await;
    let mut thumbnails = Vec::new();
    for file in &files {
        insert(&client, "", [pictured("first", file.clone())]).await;
        thumbnails.push(thumbnail(&client, "first").await);
    }
    delete(&client, &["first"], "").await.unwrap();
    drop(server);

    // Write number n stores a picture under one of twenty ids, and says so in an attribute.
    let mut acknowledged = 0;
    for round in 0..6 {
        let (server, client) = home.serve("--seal-bytes 20k --erase-within 1").await;
        let mut numbers = Vec::new();
        for item in everything(&client).await {
            let number = to_json(item.attributes)["n"].as_f64().unwrap() as u64;
            assert_eq!(
                thumbnail(&client, &item.id).await,
                thumbnails[(number / 20 % PICTURES) as usize]
            );
            numbers.push(number);
        }
        let next = numbers.iter().max().map_or(0, |last| last + 1);
        assert!((acknowledged..=acknowledged + 1).contains(&next), "round {round}");
        assert_eq!(numbers.len() as u64, next.min(20));

        let files = files.clone();
        let writing = tokio::spawn(async move {
            for n in next.. {
                let item =
                    pictured(&(n % 20).to_string(), files[(n / 20 % PICTURES) as usize].clone());
                if try_insert(&client, "", vec![with(item, json!({"n": n}))]).await.is_err() {
                    return n;
                }
            }
            unreachable!()
        });
        let delay = ChaCha8Rng::seed_from_u64(round).random_range(100..900);
        tokio::time::sleep(Duration::from_millis(delay)).await;
        drop(server);
        acknowledged = writing.await.unwrap();
        home.ok("verify");
    }
    assert!(acknowledged > 0);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn the_most_collections_that_are_allowed_take_few_mappings_across_restarts() {
    const COLLECTIONS: u64 = 10_000;
    let home = Home::new();
    for round in 0..4 {
        let (server, client) = home.serve("--model none").await;
        let client = &client;
        // Every collection is written to once, and 1,500 of them in each round.
        let write = |number: u64| async move {
            let name = format!("c{number}");
            if round == 0 {
                create(client, &name).await.unwrap();
            }
            insert(client, &name, [coded(round, number)]).await;
        };
        let count = if round == 0 { COLLECTIONS } else { 1500 };
        futures::stream::iter(0..count).for_each_concurrent(64, write).await;
        let mappings = std::fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap();
        assert!(mappings.lines().count() < 3000, "{}", mappings.lines().count());
        assert!(server.terminate().await.success());
    }
    assert_eq!(home.ok("verify").out, "No damage: 14,500 items in 10,000 collections.\n");
}

#[tokio::test]
async fn a_deleted_top_hit_stays_gone_after_a_restart_and_in_a_backup() {
    let home = Home::with_model();
    let (server, client) = home.serve("--model tiny.onnx").await;
    insert(&client, "", [pictured("secret-original", photo(1)), pictured("other", photo(2))]).await;
    insert(&client, "", (0..50).map(|n| with(coded(n, n), json!({"n": n})))).await;
    assert!(server.terminate().await.success());

    let (server, client) = home.serve("").await;
    delete(&client, &["secret-original"], "").await.unwrap();
    insert(&client, "", [coded("unsealed", 1)]).await;
    let expected = everything(&client).await;
    home.ok(&format!("backup all.tar --server {}", server.url));
    drop(server);
    let archive = std::fs::read(home.path("all.tar")).unwrap();
    assert!(!archive.windows(6).any(|bytes| bytes == b"secret"));

    std::fs::remove_file(home.path("tiny.onnx")).unwrap();
    home.ok("restore all.tar --data copy");
    for data in ["data", "copy"] {
        let (_server, client) = home.serve(&format!("--data {data}")).await;
        assert_eq!(everything(&client).await, expected);
        assert_eq!(found(&client, like(photo(2))).await[0], "other");
    }
}

#[tokio::test]
async fn a_second_process_on_the_folder_is_told_to_use_the_server() {
    let home = Home::new();
    let _running = codes_only(&home).await;
    home.fails("list", "--server");
    home.fails(
        "serve --listen 127.0.0.1:0 --model none",
        "another process is using the data folder",
    );
}

/// `LOOKALIKE_TEST_SMALL_DISK` names a folder on a file system of a few megabytes, which this fills.
#[tokio::test]
async fn on_a_full_disk_inserts_fail_clearly_searches_go_on_and_writes_resume() {
    let Some(disk) = std::env::var_os("LOOKALIKE_TEST_SMALL_DISK") else { return };
    let (home, folder) = (Home::new(), tempfile::tempdir_in(disk).unwrap());
    let options = format!("--model none --seal-bytes 200k --data '{}'", folder.path().display());
    let (server, client) = home.serve(&options).await;
    create(&client, "").await.unwrap();
    let batch = |number: u64| (number * 1000..(number + 1) * 1000).map(|n| coded(n, n)).collect();
    try_insert(&client, "", batch(0)).await.unwrap();

    let mut ballast = tempfile::tempfile_in(folder.path()).unwrap();
    assert!((0..100_000).any(|_| ballast.write_all(&[1; 4096]).is_err()), "the disk is not small");
    let mut stored = 1;
    let error = loop {
        match try_insert(&client, "", batch(stored)).await {
            Ok(_) => stored += 1,
            Err(error) => break error,
        }
    };
    assert!(
        error.kind() == ErrorKind::Exhausted && error.message().contains("No space left"),
        "{error}"
    );
    assert_eq!(found(&client, near(7)).await[0], "7");
    drop(server);

    let (_server, client) = home.serve(&options).await;
    assert_eq!(client.collection("").await.unwrap().count, stored * 1000);
    assert!(try_insert(&client, "", batch(stored)).await.is_err());
    drop(ballast);
    insert(&client, "", batch(stored)).await;
    assert_eq!(client.collection("").await.unwrap().count, (stored + 1) * 1000);

    // Now the store fills the disk itself, with a second collection, and then that is deleted.
    create(&client, "large").await.unwrap();
    let mut batches = 0;
    while try_insert(&client, "large", batch(batches)).await.is_ok() {
        batches += 1;
    }
    assert!(batches > 100, "{batches}");
    let request = DeleteCollectionRequest { name: "large".into(), ..Default::default() };
    client.delete_collection(request).await.unwrap();
    for number in 100..150 {
        insert(&client, "", batch(number)).await;
    }
}

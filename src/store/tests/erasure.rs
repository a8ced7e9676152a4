//! Deleted and replaced data leaves every file: at once on request, and otherwise in time.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::history::{create, delete, drop_collection, pictured, put};
use super::{SimulatedDisk, Stepped, TINY};
use crate::domain::{Attributes, BlobKind, Item, Value};
use crate::store::{Op, Tuning};

/// Ids and terms are stored without the start that they share with the last, so only ends are sought.
const SOUGHT: usize = 12;

fn secret(rng: &mut impl RngExt) -> String {
    format!("{:032x}", rng.random::<u128>())
}

fn labelled(secret: &str) -> Attributes {
    Attributes::new([("label".into(), Value::Text(secret.into()))].into()).unwrap()
}

fn holds(disk: &SimulatedDisk, secret: &str) -> bool {
    let end = &secret.as_bytes()[secret.len() - SOUGHT..];
    disk.contents().values().any(|file| memchr::memmem::find(file, end).is_some())
}

#[test]
fn after_an_erasure_the_files_hold_the_live_data_and_no_other() {
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    let (mut store, mut secrets) = (Stepped::new(), Vec::new());
    store.commit(create("a"));
    for round in 1..=120 {
        let numbers: Vec<u32> = (0..8).map(|_| rng.random_range(0..300)).collect();
        let kind = rng.random_range(0..4);
        let mut new_secret = || {
            secrets.push(secret(&mut rng));
            secrets[secrets.len() - 1].clone()
        };
        store.commit(match kind {
            0 => delete(1, numbers),
            1 => {
                let update = |n| (pictured(n, 0).id, labelled(&new_secret()));
                Op::SetAttributes {
                    collection: 1,
                    updates: numbers.into_iter().map(update).collect(),
                }
            }
            _ => put(
                1,
                numbers.into_iter().map(|n| Item {
                    attributes: labelled(&new_secret()),
                    blobs: [(BlobKind::THUMBNAIL, new_secret())].into_iter().collect(),
                    ..pictured(n, 0)
                }),
            ),
        });
        (0..rng.random_range(0..3)).for_each(|_| _ = store.step().unwrap());
        if round % 30 == 0 {
            store.erase().unwrap();
            let live = format!("{:?}", store.model());
            for secret in &secrets {
                assert_eq!(holds(&store.disk, secret), live.contains(secret), "round {round}");
            }
        }
    }
    store.commit(drop_collection("a"));
    store.erase().unwrap();
    assert!(secrets.iter().all(|secret| !holds(&store.disk, secret)));
}

#[test]
fn one_deleted_item_is_erased_when_its_time_has_come_even_across_a_restart() {
    let (mut store, secret) = (Stepped::new(), secret(&mut ChaCha8Rng::seed_from_u64(4)));
    let blobs = [(BlobKind::THUMBNAIL, secret.clone())].into_iter().collect();
    let doomed = Item { attributes: labelled(&secret), blobs, ..pictured(100, 0) };
    store.commit(create("a"));
    store.commit(put(1, (0..100).map(|n| pictured(n, 10)).chain([doomed])));
    store.flush();
    store.commit(delete(1, [100]));
    store.flush();
    store.settle();
    assert!(holds(&store.disk, &secret), "one item in a hundred is not yet worth a rewrite");

    let mut later =
        Stepped::tuned(&store.disk, Tuning { erase_within: Duration::ZERO, ..TINY }).unwrap();
    later.settle();
    assert!(!holds(&later.disk, &secret));
    assert_eq!(later.collection("a").count(), 100);
}

#[test]
fn an_erasure_ends_while_writes_keep_making_other_work() {
    let mut store = Stepped::new();
    ["a", "b", "c"].into_iter().for_each(|name| store.commit(create(name)));
    store.commit(put(1, (0..20).map(|n| pictured(n, 10))));
    store.flush();
    store.commit(delete(1, [0]));
    let (waiter, mut erased) = tokio::sync::oneshot::channel();
    store.writer.request_erasure(waiter);
    let outcome = (0..10).find_map(|round| {
        for n in 0..8 {
            [2, 3].into_iter().for_each(|id| store.commit(put(id, [pictured(8 * round + n, 10)])));
            store.flush();
        }
        store.compactor.step().unwrap();
        erased.try_recv().ok()
    });
    assert_eq!(outcome, Some(Ok(())));
}

//! Blobs are written once, read only when asked for, and lost only one at a time.

use std::sync::Arc;

use super::history::{create, delete, pictured, put};
use super::{SimulatedDisk, Stepped};
use crate::domain::{Attributes, Value};
use crate::store::recovery::Recovered;
use crate::store::{Op, verify};

fn with_thumbnails(count: u32, bytes: usize) -> Stepped {
    let mut store = Stepped::new();
    store.commit(create("a"));
    store.commit(put(1, (0..count).map(|n| pictured(n, bytes))));
    store.flush();
    store.settle();
    store
}

fn check(disk: &SimulatedDisk) -> crate::domain::Result<()> {
    verify::blobs(&Recovered::read(&(Arc::new(disk.clone()) as _))?.latest)
}

#[test]
fn changing_attributes_merging_and_starting_neither_copy_nor_read_them() {
    let mut store = with_thumbnails(600, 10_000);
    let (disk, before) = (store.disk.clone(), store.disk.written());
    disk.take_reads();
    for first in (0..600).step_by(100) {
        let price = |n: u32| Attributes::new([("price".into(), Value::Number(n.into()))].into());
        let updates = (first..first + 100).map(|n| (pictured(n, 0).id, price(n).unwrap()));
        store.commit(Op::SetAttributes { collection: 1, updates: updates.collect() });
        store.settle();
    }
    store.erase().unwrap();
    let store = Stepped::open(&disk).unwrap();

    let bytes_an_item = (disk.written() - before) / 600;
    assert!(bytes_an_item < 1000, "{bytes_an_item}");
    assert!(disk.take_reads().iter().all(|name| !name.ends_with(".blobs")));
    assert!(store.model().items().all(|item| item.blobs.size() == 10_000));
}

#[test]
fn a_flipped_bit_costs_at_most_one_thumbnail_and_verify_finds_it() {
    let store = with_thumbnails(6, 20);
    let (files, whole) = (store.disk.contents(), store.model());
    let name = files.keys().find(|name| name.ends_with(".blobs")).unwrap();
    assert_eq!(check(&store.disk), Ok(()));
    for at in 0..files[name].len() {
        let mut files = files.clone();
        files.get_mut(name).unwrap()[at] ^= 1 << (at % 8);
        let disk = SimulatedDisk::holding(files);
        let found = Stepped::open(&disk).unwrap().model();
        let changed: Vec<_> = found.items().zip(whole.items()).filter(|(a, b)| a != b).collect();
        let error = check(&disk).unwrap_err();
        assert!(error.message().contains(name), "{error}");
        assert!(changed.len() <= 1 && found.items().count() == 6);
        for (item, was) in changed {
            assert!(item.blobs.is_empty() && item.code == was.code);
            assert!(error.message().contains(item.id.as_str()), "{error}");
        }
    }
}

#[test]
fn a_lost_thumbnail_is_reported_through_rewrites_until_its_item_is_replaced() {
    let mut files = with_thumbnails(6, 20).disk.contents();
    let (_, bytes) = files.iter_mut().find(|(name, _)| name.ends_with(".blobs")).unwrap();
    let at = bytes.windows(20).position(|run| run == [3; 20]).unwrap();
    bytes[at] ^= 1;
    let mut store = Stepped::open(&SimulatedDisk::holding(files)).unwrap();

    store.commit(delete(1, [0]));
    store.erase().unwrap();
    assert!(check(&store.disk).unwrap_err().message().contains("item-3"));
    store.commit(put(1, [pictured(3, 20)]));
    store.erase().unwrap();
    assert_eq!(check(&store.disk), Ok(()));
}

#[test]
fn a_missing_blob_file_leaves_the_items_and_fails_verify() {
    let mut files = with_thumbnails(6, 20).disk.contents();
    files.retain(|name, _| !name.ends_with(".blobs"));
    let disk = SimulatedDisk::holding(files);
    assert_eq!(Stepped::open(&disk).unwrap().model().items().count(), 6);
    assert!(check(&disk).unwrap_err().message().contains("6 of the thumbnails"));
}

#[test]
fn an_older_snapshot_still_reads_a_file_that_has_been_rewritten() {
    let mut store = with_thumbnails(6, 20);
    let (snapshot, whole) = (store.writer.snapshot(), store.model());
    store.commit(delete(1, 0..3));
    store.erase().unwrap();
    assert_eq!(super::Model::of(&snapshot), whole);
}

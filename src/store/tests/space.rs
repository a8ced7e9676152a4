//! A full disk does the store no harm, and deleting always makes room.

use std::io::Write;

use super::history::{create, delete, drop_collection, pictured, put};
use super::{SimulatedDisk, Stepped};
use crate::domain::{Error, ErrorKind};
use crate::store::disk::Disk;
use crate::store::{CollectionId, Op};

/// Does the background work that can be done.
fn work(store: &mut Stepped) {
    _ = (0..200).take_while(|_| store.step() != Ok(false)).count();
}

/// Writes ten items at a time until that fails. Returns how many were stored, and the error.
fn fill(store: &mut Stepped, collection: CollectionId) -> (u32, Error) {
    let mut refusal = |first| {
        work(store);
        let items = (first..first + 10).map(|n| pictured(n, 200));
        Some((first, store.try_commit(put(collection, items)).err()?))
    };
    (0..).step_by(10).find_map(&mut refusal).unwrap()
}

/// As another program would.
fn take_all_that_is_free(disk: &SimulatedDisk) {
    let free = disk.usage().unwrap().free as usize;
    disk.append("ballast").unwrap().write_all(&vec![0; free]).unwrap();
}

#[test]
fn a_full_disk_fails_writes_clearly_until_there_is_room() {
    for room in (0..60_000).step_by(1937) {
        let mut store = Stepped::new();
        let disk = store.disk.clone();
        store.commit(create("a"));
        disk.set_capacity(Some(disk.used() + room));

        let (stored, error) = fill(&mut store, 1);
        assert_eq!(error.kind(), ErrorKind::Exhausted);
        assert!(error.message().starts_with("the write was not stored"), "{error}");
        assert_eq!(store.collection("a").count(), u64::from(stored));

        let held = store.model();
        let store = Stepped::open(&disk).expect("a full disk still opens");
        assert_eq!(store.model(), held);
        disk.set_capacity(None);
        store.commit(put(1, [pictured(stored, 200)]));
        assert_eq!(Stepped::open(&disk).unwrap().collection("a").count(), u64::from(stored) + 1);
    }
}

#[test]
fn on_a_full_disk_every_kind_of_deletion_works_and_writes_resume() {
    let deletions: [fn(u32) -> Op; 3] = [
        |_| drop_collection("large"),
        |stored| delete(2, (0..stored).filter(|n| n % 4 != 0)),
        |_| Op::DeleteWhere { collection: 2, filter: "NOT n:*".into() },
    ];
    for (capacity, is_shared) in [(400_000, false), (400_000, true), (1_000_003, true)] {
        for deletion in deletions {
            let disk = SimulatedDisk::default();
            disk.set_capacity(Some(capacity));
            let mut store = Stepped::open(&disk).unwrap();
            store.commit(create("small"));
            store.commit(create("large"));
            store.commit(put(1, (0..20).map(|n| pictured(n, 200))));
            let (stored, _) = fill(&mut store, 2);
            assert!(disk.used() > capacity * 3 / 4, "{} of {capacity}", disk.used());
            if is_shared {
                take_all_that_is_free(&disk);
            }

            store.commit(deletion(stored));
            work(&mut store);
            assert!(disk.used() < capacity / 2, "{} of {capacity}", disk.used());
            store.commit(put(1, (20..200).map(|n| pictured(n, 200))));
            assert_eq!(Stepped::open(&disk).unwrap().model(), store.model());
        }
    }
}

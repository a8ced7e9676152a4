//! Sealing and compaction keep the store small, and a full disk does it no harm.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::history::{Model, create, item};
use super::{SimulatedDisk, Stepped};
use crate::domain::{Attributes, ErrorKind, Value};
use crate::store::Op;

fn put(number: u32) -> Op {
    Op::Put { collection: 1, items: vec![item(number, number as u8, Attributes::default())] }
}

#[test]
fn under_endless_churn_the_disk_and_the_segments_level_off() {
    let (disk, mut rng) = (SimulatedDisk::default(), ChaCha8Rng::seed_from_u64(1));
    let mut store = Stepped::open(&disk).unwrap();
    store.commit(create("a"));
    let mut sizes = Vec::new();
    for round in 0..400 {
        // Each round has a value of its own, which must go when its items do.
        let attributes =
            Attributes::new([("round".into(), Value::Number(round.into()))].into()).unwrap();
        let items =
            (0..100).map(|_| item(rng.random_range(0..2000), rng.random(), attributes.clone()));
        store.commit(Op::Put { collection: 1, items: items.collect() });
        store.settle();
        sizes.push(disk.used());
        assert!(store.collection("a").parts.len() < 20);
    }
    let peak = |rounds: &[usize]| *rounds.iter().max().unwrap();
    assert!(peak(&sizes[300..]) < peak(&sizes[100..200]) * 11 / 10, "{sizes:?}");

    store.commit(Op::DeleteWhere { collection: 1, filter: "round:*".into() });
    store.settle();
    assert!(disk.used() < 1000 && store.collection("a").parts.is_empty());
}

#[test]
fn replacing_one_id_again_and_again_piles_nothing_up() {
    let store = Stepped::new();
    store.commit(create("a"));
    for _ in 0..1000 {
        store.commit(put(7));
        let collection = store.collection("a");
        assert_eq!(
            (collection.count(), collection.parts.len(), collection.parts[0].segment.rows()),
            (1, 1, 1)
        );
    }
}

#[test]
fn unsealed_writes_stay_in_few_segments() {
    let store = Stepped::new();
    store.commit(create("a"));
    (0..3000).for_each(|number| store.commit(put(number)));
    assert!(store.collection("a").parts.len() < 20);
}

#[test]
fn a_full_disk_fails_writes_clearly_until_there_is_room() {
    for room in (0..6000).step_by(137) {
        let disk = SimulatedDisk::default();
        let mut store = Stepped::open(&disk).unwrap();
        store.commit(create("a"));
        disk.set_capacity(Some(disk.used() + room));

        let write = |store: &mut Stepped, number| {
            while store.keeper.step().inspect_err(|error| store.writer.report(Some(error.clone())))
                == Ok(true)
            {}
            store
                .writer
                .wait_for_room()
                .and_then(|()| store.writer.commit(&[put(number).into()]).remove(0))
        };
        let (stored, error) =
            (0..).find_map(|number| Some((number, write(&mut store, number).err()?))).unwrap();
        assert_eq!(error.kind(), ErrorKind::Exhausted);
        assert!(error.message().starts_with("the write was not stored"), "{error}");
        assert_eq!(store.collection("a").count(), u64::from(stored));

        let held = Model::of(&store.writer.snapshot());
        let mut store = Stepped::open(&disk).expect("a full disk still opens");
        assert_eq!(Model::of(&store.writer.snapshot()), held);
        disk.set_capacity(None);
        write(&mut store, stored).unwrap();
        assert_eq!(Stepped::open(&disk).unwrap().collection("a").count(), u64::from(stored) + 1);
    }
}

//! Sealing and compaction keep the store small, and its files within their bounds.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::history::{create, item};
use super::{SimulatedDisk, Stepped, TINY};
use crate::domain::{Attributes, Value};
use crate::store::{Op, Tuning};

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
    let reserve = disk.contents()[crate::store::space::RESERVE].len();
    assert!(disk.used() - reserve < 1000 && store.collection("a").parts.is_empty());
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
fn items_with_many_large_attributes_make_no_segment_past_the_limit() {
    let (disk, mut rng) = (SimulatedDisk::default(), ChaCha8Rng::seed_from_u64(2));
    let tuning = Tuning { seal_bytes: 8 << 20, segment_bytes: 4 << 20, ..TINY };
    let mut store = Stepped::tuned(&disk, tuning).unwrap();
    store.commit(create("a"));
    let mut largest = 0;
    for round in 0..4 {
        // Short values in a list are the most that a segment can add to what was sent.
        let items = (0..60).map(|n| {
            let tags = (0..4000).map(|_| format!("{:06x}", rng.random_range(0..1 << 24)));
            let tags = [("t".into(), Value::List(tags.collect()))];
            item(round * 60 + n, 0, Attributes::new(tags.into()).unwrap())
        });
        store.commit(Op::Put { collection: 1, items: items.collect() });
        store.flush();
        while store.step().unwrap() {}
        let sizes = store.collection("a").parts.iter().map(|part| part.segment.bytes().len()).max();
        largest = largest.max(sizes.unwrap());
    }
    assert!((2 << 20..=4 << 20).contains(&largest), "{largest}");
    assert_eq!(store.collection("a").count(), 240);
}

#[test]
fn sealing_goes_on_while_a_merge_is_under_way() {
    let mut store = Stepped::new();
    store.commit(create("a"));
    for round in 0..3 {
        (0..4).for_each(|n| store.commit(put(round * 4 + n)));
        store.flush();
    }
    // The compactor is stopped in the middle of writing its segment.
    let (writer, sealer) = (store.writer.clone(), store.sealer.clone());
    store.disk.before_next_write(move || {
        writer
            .commit(&[put(99).into(), put(0).into()])
            .into_iter()
            .for_each(|put| _ = put.unwrap());
        sealer.try_lock().expect("the merge holds no lock").flush().unwrap();
    });
    assert!(store.compactor.step().unwrap());
    store.settle();
    assert_eq!(store.collection("a").count(), 13);
    assert_eq!(Stepped::open(&store.disk).unwrap().model(), store.model());
}

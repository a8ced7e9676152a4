//! Searches and listings against a sorted vector, whatever the segments look like.

use std::collections::BTreeMap;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Query, list, scan};
use crate::domain::{Attributes, Code, Filter, Id, Item, Name, SharedFilter, Value, Width};
use crate::hamming::InstructionSet;
use crate::store::tests::Stepped;
use crate::store::{Collection, Op};

type Test = fn(&BTreeMap<String, Value>) -> bool;

fn n(values: &BTreeMap<String, Value>) -> f64 {
    if let Some(&Value::Number(n)) = values.get("n") { n } else { f64::NAN }
}

fn has(values: &BTreeMap<String, Value>, test: fn(&str) -> bool) -> bool {
    match values.get("t") {
        Some(Value::Text(text)) => test(text),
        Some(Value::List(texts)) => texts.iter().any(|text| test(text)),
        _ => false,
    }
}

/// Narrow and broad filters, each with what it means.
const FILTERS: [(&str, Test); 20] = [
    ("", |_| true),
    ("n = 7", |v| n(v) == 7.0),
    ("n < -480", |v| n(v) < -480.0),
    ("n >= 0", |v| n(v) >= 0.0),
    ("n > -3 AND n <= 3", |v| n(v) > -3.0 && n(v) <= 3.0),
    ("n != 0 AND n > 1000", |_| false),
    ("n = (1 OR 2 OR 499) OR n < -498", |v| [1.0, 2.0, 499.0, -499.0, -500.0].contains(&n(v))),
    ("n = (1 OR 3 OR 4 OR 9) AND n > 1 AND n <= 4", |v| [3.0, 4.0].contains(&n(v))),
    ("n != 1 AND -t:a AND n != 2", |v| n(v) != 1.0 && n(v) != 2.0 && !has(v, |t| t == "a")),
    ("(n = 3 AND t:a) OR (n = 4 AND -t:b) OR (n = 900 AND t:*)", |v| {
        n(v) == 3.0 && has(v, |t| t == "a") || n(v) == 4.0 && !has(v, |t| t == "b")
    }),
    ("-(n < 0 AND t:a) AND -(t:b OR -n:*)", |v| {
        !(n(v) < 0.0 && has(v, |t| t == "a") || has(v, |t| t == "b")) && v.contains_key("n")
    }),
    ("NOT (n = 900 OR t = zz) AND --n < -490", |v| n(v) < -490.0),
    ("n = 900 OR (t = zz AND n:*)", |_| false),
    ("NOT n:*", |v| !v.contains_key("n")),
    ("t:b", |v| has(v, |t| t == "b")),
    ("t >= b AND t < bb", |v| has(v, |t| t >= "b") && has(v, |t| t < "bb")),
    ("t = ''", |v| has(v, str::is_empty)),
    ("t:* AND -t:a", |v| v.contains_key("t") && !has(v, |t| t == "a")),
    ("n = 5 AND t = true OR NOT t:a", |v| n(v) == 5.0 && !has(v, |t| t == "a")),
    ("t = false OR (t:a AND n < 0)", |v| {
        v.get("t") == Some(&Value::Flag(false)) || has(v, |t| t == "a") && n(v) < 0.0
    }),
];

fn attributes(rng: &mut ChaCha8Rng) -> Attributes {
    let word = |rng: &mut ChaCha8Rng| ["", "a", "b", "bb"].choose(rng).unwrap().to_string();
    let t = match rng.random_range(0..4) {
        0 => Some(Value::Text(word(rng))),
        1 => Some(Value::List((0..rng.random_range(0..4)).map(|_| word(rng)).collect())),
        2 => Some(Value::Flag(rng.random())),
        _ => None,
    };
    let n = rng.random_bool(0.9).then(|| Value::Number(rng.random_range(-500..500).into()));
    let values =
        [("n", n), ("t", t)].into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
    Attributes::new(values.collect()).unwrap()
}

/// Codes around some centres, with a share of their bits flipped.
struct Shape {
    bits: usize,
    centres: usize,
    flipped: f64,
    ids: usize,
}

struct World {
    rng: ChaCha8Rng,
    shape: Shape,
    centres: Vec<Code>,
    store: Stepped,
    items: BTreeMap<Id, Item>,
}

impl World {
    fn new(seed: u64, shape: Shape) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let centres = (0..shape.centres)
            .map(|_| Code::from_bits((0..shape.bits).map(|_| rng.random())))
            .collect();
        let store = Stepped::new();
        store.commit(Op::Create {
            name: Name::new("").unwrap(),
            width: Width::new(shape.bits).unwrap(),
            model: None,
            thumbnails: false,
        });
        Self { rng, shape, centres, store, items: BTreeMap::new() }
    }

    fn code(&mut self) -> Code {
        let centre = self.centres.choose(&mut self.rng).unwrap();
        let flipped = if self.rng.random_bool(0.03) { 0.5 } else { self.shape.flipped };
        Code::from_bits(
            (0..self.shape.bits).map(|bit| centre.bit(bit) ^ self.rng.random_bool(flipped)),
        )
    }

    fn id(&mut self) -> Id {
        Id::new(self.rng.random_range(0..self.shape.ids).to_string()).unwrap()
    }

    fn write(&mut self, puts: usize, deletions: usize) {
        let new = (0..puts).map(|_| Item {
            id: self.id(),
            code: self.code(),
            attributes: attributes(&mut self.rng),
            blobs: Default::default(),
        });
        let items: Vec<_> = new.collect();
        self.items.extend(items.iter().map(|item| (item.id.clone(), item.clone())));
        self.store.commit(Op::Put { collection: 1, items });
        let ids: Vec<_> = (0..deletions).map(|_| self.id()).collect();
        ids.iter().for_each(|id| _ = self.items.remove(id));
        self.store.commit(Op::Delete { collection: 1, ids });
    }

    fn query(&mut self, (filter, test): (&str, Test)) -> (Query, Vec<(u32, Id)>) {
        let (code, bits) = (self.code(), self.shape.bits as u32);
        let passing = self.items.values().filter(|item| test(item.attributes.values()));
        let mut all: Vec<_> =
            passing.map(|item| (item.code.distance(&code), item.id.clone())).collect();
        all.sort();
        let query = Query {
            code,
            k: *[1, 10, 10, 700].choose(&mut self.rng).unwrap(),
            max_distance: *[None, None, Some(0), Some(bits / 8), Some(bits / 2)]
                .choose(&mut self.rng)
                .unwrap(),
            filter: SharedFilter::parse(filter).unwrap(),
            after: all.get(self.rng.random_range(0..200)).filter(|_| self.rng.random()).cloned(),
        };
        all.retain(|hit| {
            Some(hit) > query.after.as_ref()
                && query.max_distance.is_none_or(|radius| hit.0 <= radius)
        });
        all.truncate(query.k);
        (query, all)
    }

    fn check(&mut self) {
        let collection = self.store.collection("");
        let (queries, expected): (Vec<_>, Vec<_>) =
            FILTERS.into_iter().chain([FILTERS[0]; 10]).map(|filter| self.query(filter)).unzip();
        for (threads, together) in [(1, 1), (3, 1), (3, queries.len())] {
            let found =
                queries.chunks(together).flat_map(|batch| search(&collection, batch, threads));
            for ((found, expected), query) in found.zip(&expected).zip(&queries) {
                assert_eq!(&found, expected, "{threads} threads, {together} together, {query:?}");
            }
        }
        for (filter, test) in FILTERS {
            let (filter, after) = (Filter::parse(filter).unwrap(), self.id());
            let prefix = &after.as_str()[..self.rng.random_range(0..2)];
            let wanted = |item: &&Item| {
                item.id > after
                    && item.id.as_str().starts_with(prefix)
                    && test(item.attributes.values())
            };
            let expected = self.items.values().filter(wanted).take(300).cloned();
            assert!(
                list(&collection, filter.as_ref(), prefix, Some(&after))
                    .map(|(segment, rank)| collection.item(segment, rank))
                    .take(300)
                    .eq(expected),
                "{filter:?}"
            );
        }
    }

    /// Checks with writes in memory, then sealed and grouped, then with both and with dead rows.
    /// Says whether any segment was grouped.
    fn live_a_life(mut self) -> bool {
        let ids = self.shape.ids;
        [ids, ids / 10, 5].into_iter().for_each(|puts| self.write(puts, puts / 20));
        self.check();
        self.store.settle();
        self.check();
        let grouped =
            self.store.collection("").parts.iter().any(|part| part.segment.cells().is_some());
        self.write(ids / 10, ids / 10);
        self.check();
        self.write(ids / 10, ids / 2);
        self.store.settle();
        self.check();
        grouped
    }
}

fn search(collection: &Collection, queries: &[Query], threads: usize) -> Vec<Vec<(u32, Id)>> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let found = pool.install(|| {
        scan::search(collection, &Vec::from_iter(queries), InstructionSet::best(), &|| true)
    });
    found
        .into_iter()
        .map(|matches| matches.into_iter().map(|m| (m.distance, m.id)).collect())
        .collect()
}

#[test]
fn random_codes_are_found_exactly() {
    assert!(!World::new(1, Shape { bits: 100, centres: 1, flipped: 0.5, ids: 5000 }).live_a_life());
}

#[test]
fn clustered_codes_are_grouped_and_found_exactly() {
    assert!(
        World::new(2, Shape { bits: 256, centres: 100, flipped: 0.08, ids: 40_000 }).live_a_life()
    );
}

#[test]
fn massively_tied_codes_are_found_in_id_order() {
    assert!(
        World::new(3, Shape { bits: 12, centres: 10, flipped: 0.0, ids: 30_000 }).live_a_life()
    );
}

#[test]
fn a_segment_of_several_chunks_is_searched_exactly() {
    let mut world = World::new(4, Shape { bits: 256, centres: 1, flipped: 0.5, ids: 10_000_000 });
    world.write(140_000, 0);
    world.check();
}

#[test]
fn equal_codes_give_the_same_top_ten_at_any_thread_count_order_and_stage() {
    let mut expected: Vec<_> = (0..1000).map(|n| (0, Id::new(format!("id{n}")).unwrap())).collect();
    expected.sort();
    for seed in 0..4 {
        let mut world = World::new(seed, Shape { bits: 64, centres: 1, flipped: 0.0, ids: 0 });
        let code = world.centres[0].clone();
        let mut ids: Vec<_> = expected.iter().map(|(_, id)| id.clone()).collect();
        ids.shuffle(&mut world.rng);
        let query =
            [Query { code: code.clone(), k: 10, max_distance: None, filter: None, after: None }];
        for ids in ids.chunks(70) {
            let item = |id: &Id| Item {
                id: id.clone(),
                code: code.clone(),
                attributes: Attributes::default(),
                blobs: Default::default(),
            };
            world.store.commit(Op::Put { collection: 1, items: ids.iter().map(item).collect() });
        }
        for threads in [1, 2, 7, 1] {
            assert_eq!(search(&world.store.collection(""), &query, threads)[0], expected[..10]);
            world.store.settle();
        }
    }
}

#[test]
fn when_only_the_farthest_items_match_they_all_come_back() {
    let world = World::new(5, Shape { bits: 64, centres: 1, flipped: 0.0, ids: 0 });
    let code = |ones: usize| Code::from_bits((0..64).map(|bit| bit < ones));
    let item = |n: usize| {
        let values = [("near".to_owned(), Value::Flag(n >= 10))].into();
        let code = code(if n < 10 { 64 } else { n % 20 });
        Item {
            id: Id::new(n.to_string()).unwrap(),
            code,
            attributes: Attributes::new(values).unwrap(),
            blobs: Default::default(),
        }
    };
    world.store.commit(Op::Put { collection: 1, items: (0..20_000).map(item).collect() });
    for filter in ["near = false", "NOT near = true"] {
        let query = Query {
            code: code(0),
            k: 10,
            max_distance: None,
            filter: SharedFilter::parse(filter).unwrap(),
            after: None,
        };
        let expected: Vec<_> = (0..10).map(|n| (64, item(n).id)).collect();
        assert_eq!(search(&world.store.collection(""), &[query], 2)[0], expected);
    }
}

#[test]
fn a_narrow_filter_on_a_large_segment_is_exact_when_threads_share_its_tiles() {
    let mut world = World::new(9, Shape { bits: 32, centres: 50, flipped: 0.3, ids: 1 << 30 });
    world.write(320_000, 0);
    let narrow: (_, Test) = ("n = 7 AND t:*", |v| n(v) == 7.0 && v.contains_key("t"));
    for _ in 0..12 {
        let (query, expected) = world.query(narrow);
        assert_eq!(search(&world.store.collection(""), &[query], 3), [expected]);
    }
}

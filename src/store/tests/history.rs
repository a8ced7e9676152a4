//! Random writes, and the plain maps that say what they should leave.

use std::collections::BTreeMap;

use rand::Rng;

use crate::domain::{Attributes, BlobKind, Code, Id, Item, Name, Value, Width};
use crate::store::{CollectionId, Op, Snapshot};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub sequence: u64,
    names: BTreeMap<Name, CollectionId>,
    items: BTreeMap<CollectionId, BTreeMap<Id, Item>>,
}

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

pub fn create(text: &str) -> Op {
    Op::Create { name: name(text), width: Width::new(8).unwrap(), model: None, thumbnails: true }
}

pub fn item(number: u32, code: u8, attributes: Attributes) -> Item {
    let thumbnail = vec![number as u8; (number % 4 * u32::from(code % 2)) as usize];
    let blobs =
        (!thumbnail.is_empty()).then_some((BlobKind::LIKENESS, thumbnail)).into_iter().collect();
    let code = Code::new(vec![code], Width::new(8).unwrap()).unwrap();
    Item { id: Id::new(format!("item-{number}")).unwrap(), code, attributes, blobs }
}

fn attributes(rng: &mut impl Rng) -> Attributes {
    let n =
        (rng.random_bool(0.7)).then(|| ("n".into(), Value::Number(rng.random_range(0..5).into())));
    Attributes::new(n.into_iter().collect()).unwrap()
}

impl Model {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut items = BTreeMap::new();
        for collection in snapshot.collections() {
            let held: &mut BTreeMap<_, _> = items.entry(collection.id).or_default();
            for part in &collection.parts {
                for row in (0..part.segment.rows() as u32).filter(|&row| part.is_live(row)) {
                    let item = collection.item(&part.segment, part.segment.rank_of(row));
                    assert!(held.insert(item.id.clone(), item).is_none(), "an id is live twice");
                }
            }
        }
        Self { sequence: snapshot.sequence, names: (*snapshot.names).clone(), items }
    }

    /// Makes up a write that is valid now, and applies it here.
    pub fn invent(&mut self, rng: &mut impl Rng) -> Op {
        self.sequence += 1;
        let own = ["a", "b"][usize::from(rng.random_bool(0.2))];
        let Some(&collection) = self.names.get(&name(own)) else {
            self.names.insert(name(own), self.sequence);
            self.items.insert(self.sequence, BTreeMap::new());
            return create(own);
        };
        let items = self.items.get_mut(&collection).unwrap();
        let count = rng.random_range(1..40);
        let some_items = (0..count)
            .map(|_| item(rng.random_range(0..150), rng.random_range(0..2), attributes(rng)));
        let some_items: Vec<_> = some_items.collect();
        match rng.random_range(0..20) {
            0 if self.names.get(&name("alias")) != Some(&collection) => {
                self.names.remove(&name(own));
                self.items.remove(&collection);
                Op::Drop { name: name(own) }
            }
            0 | 1 => {
                self.names.insert(name("alias"), collection);
                Op::SetAlias { alias: name("alias"), collection: name(own), replace: false }
            }
            2 | 3 => {
                items.retain(|_, item| {
                    item.attributes.values().get("n") != Some(&Value::Number(3.0))
                });
                Op::DeleteWhere { collection, filter: "n = 3".into() }
            }
            4..=6 => {
                let ids: Vec<_> = some_items.into_iter().map(|item| item.id).collect();
                items.retain(|id, _| !ids.contains(id));
                Op::Delete { collection, ids }
            }
            7..=9 => {
                for new in &some_items {
                    items
                        .entry(new.id.clone())
                        .and_modify(|item| item.attributes = new.attributes.clone());
                }
                let updates =
                    some_items.into_iter().map(|item| (item.id, item.attributes)).collect();
                Op::SetAttributes { collection, updates }
            }
            _ => {
                items.extend(some_items.iter().map(|item| (item.id.clone(), item.clone())));
                Op::Put { collection, items: some_items }
            }
        }
    }
}

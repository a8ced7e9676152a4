//! Random writes, and the plain maps that say what they should leave.

use std::collections::BTreeMap;

use rand::RngExt;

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
        (!thumbnail.is_empty()).then_some((BlobKind::THUMBNAIL, thumbnail)).into_iter().collect();
    let code = Code::new(vec![code], Width::new(8).unwrap()).unwrap();
    Item { id: Id::new(format!("item-{number}")).unwrap(), code, attributes, blobs }
}

/// With a thumbnail of so many bytes, each of which is its number.
pub fn pictured(number: u32, bytes: usize) -> Item {
    let blobs = [(BlobKind::THUMBNAIL, vec![number as u8; bytes])].into_iter().collect();
    Item { blobs, ..item(number, number as u8, Attributes::default()) }
}

pub fn put(collection: CollectionId, items: impl IntoIterator<Item = Item>) -> Op {
    Op::Put { collection, items: items.into_iter().collect() }
}

pub fn delete(collection: CollectionId, numbers: impl IntoIterator<Item = u32>) -> Op {
    Op::Delete { collection, ids: numbers.into_iter().map(|n| pictured(n, 0).id).collect() }
}

pub fn drop_collection(text: &str) -> Op {
    Op::Drop { name: name(text) }
}

fn attributes(rng: &mut impl RngExt) -> Attributes {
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
            assert_eq!(collection.blobs.live, collection.live_keys().len());
        }
        Self { sequence: snapshot.sequence, names: (*snapshot.names).clone(), items }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.values().flat_map(BTreeMap::values)
    }

    /// Makes up a write that is valid now.
    pub fn invent(&self, rng: &mut impl RngExt) -> Op {
        let own = ["a", "b"][usize::from(rng.random_bool(0.2))];
        let Some(&collection) = self.names.get(&name(own)) else { return create(own) };
        let count = rng.random_range(1..40);
        let items = (0..count)
            .map(|_| item(rng.random_range(0..150), rng.random_range(0..2), attributes(rng)));
        let items = items.collect::<Vec<_>>().into_iter();
        match rng.random_range(0..20) {
            0 if self.names.get(&name("alias")) != Some(&collection) => drop_collection(own),
            0 | 1 => Op::SetAlias { alias: name("alias"), collection: name(own), replace: false },
            2 | 3 => Op::DeleteWhere { collection, filter: "n = 3".into() },
            4..=6 => Op::Delete { collection, ids: items.map(|item| item.id).collect() },
            7..=9 => {
                let updates = items.map(|item| (item.id, item.attributes)).collect();
                Op::SetAttributes { collection, updates }
            }
            _ => put(collection, items),
        }
    }

    /// Applies an invented write. `None` if an earlier one that it relies on was refused.
    pub fn apply(&mut self, op: &Op) -> Option<()> {
        match op {
            Op::Create { name, .. } if !self.names.contains_key(name) => {
                self.names.insert(name.clone(), self.sequence + 1);
                self.items.insert(self.sequence + 1, BTreeMap::new());
            }
            Op::Drop { name } => _ = self.items.remove(&self.names.remove(name)?),
            Op::SetAlias { alias, collection, .. } => {
                self.names.insert(alias.clone(), *self.names.get(collection)?);
            }
            Op::DeleteWhere { collection, .. } => self
                .items
                .get_mut(collection)?
                .retain(|_, item| item.attributes.values().get("n") != Some(&Value::Number(3.0))),
            Op::Delete { collection, ids } => {
                self.items.get_mut(collection)?.retain(|id, _| !ids.contains(id));
            }
            Op::SetAttributes { collection, updates } => {
                let items = self.items.get_mut(collection)?;
                for (id, new) in updates {
                    items.entry(id.clone()).and_modify(|item| item.attributes = new.clone());
                }
            }
            Op::Put { collection, items } => {
                let items = items.iter().map(|item| (item.id.clone(), item.clone()));
                self.items.get_mut(collection)?.extend(items);
            }
            _ => return None,
        }
        self.sequence += 1;
        Some(())
    }

    /// A copy with some writes applied.
    pub fn after<'a>(&self, ops: impl Iterator<Item = &'a Op>) -> Self {
        let mut next = self.clone();
        ops.for_each(|op| _ = next.apply(op));
        next
    }
}

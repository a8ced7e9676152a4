//! Writes whose effect depends on what came before them.

use super::Stepped;
use super::history::{create, pictured, put};
use crate::domain::{Attributes, ErrorKind, Item, Value};
use crate::store::{Op, Series, Store, Tuning, Write};

#[test]
fn a_conditional_deletion_spares_an_item_that_has_been_written_since() {
    let store = Stepped::new();
    store.commit(create("a"));
    store.commit(put(1, (0..3).map(|n| pictured(n, 5))));
    let attributes = Attributes::new([("new".into(), Value::Flag(true))].into()).unwrap();
    store.commit(Op::SetAttributes {
        collection: 1,
        updates: vec![(pictured(1, 0).id, attributes)],
    });
    store.commit(put(1, [Item { code: pictured(9, 0).code, ..pictured(2, 5) }]));

    let items = (0..4).map(|n| pictured(n, 0)).collect();
    assert_eq!(store.try_commit(Op::DeleteUnchanged { collection: 1, items }).unwrap().deleted, 1);
    let reopened = Stepped::open(&store.disk).unwrap().model();
    assert_eq!(Vec::from_iter(reopened.items().map(|item| item.id.as_str())), ["item-1", "item-2"]);
}

#[tokio::test]
async fn no_write_of_a_series_is_stored_after_one_has_failed() {
    let folder = tempfile::tempdir().unwrap();
    let (store, series) =
        (Store::open(folder.path(), Tuning::default()).unwrap(), Series::default());
    store.commit(create("a")).await.unwrap();
    let send = async |collection| {
        let write =
            Write { series: Some(series.clone()), ..put(collection, [pictured(0, 0)]).into() };
        store.submit(write).await.await.map(drop).map_err(|error| error.kind())
    };
    assert_eq!(send(1).await, Ok(()));
    assert_eq!(send(7).await, Err(ErrorKind::NotFound));
    assert_eq!(send(1).await, Err(ErrorKind::Unavailable));
    assert_eq!(store.snapshot().sequence, 2);
}

//! Collections, aliases, backups and erasure.

use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::ids;
use crate::support::fixtures::files;
use crate::support::process::Home;
use crate::support::requests::photo;

fn with_items() -> Home {
    let home = Home::new();
    home.write("items.csv", "id,code,price\na,00,1\nb,01,2\nesc\u{1b}[2J,ff,3\n");
    home.ok("import items.csv");
    home
}

#[test]
fn items_can_be_read_changed_and_deleted() {
    let home = with_items();
    home.ok(r#"set-attributes a '{"tags": ["x"], "price": null}'"#);
    assert_eq!(
        home.json("get a"),
        [json!({"id": "a", "code": "00", "attributes": {"tags": ["x"]}})]
    );
    home.fails("get a z", "no item \"z\"");
    assert_eq!(home.ok("search --code FF -k 1").out, "   0  esc\\u{1b}[2J\n");
    assert_eq!(ids(&home.json("search --id a --max-distance 1")), ["b"]);
    assert_eq!(home.ok("delete --filter 'price > 1'").out, "Deleted 2 items.\n");
    assert_eq!(home.ok("delete a z").out, "Deleted 1 item.\n");
    home.fails("list --data elsewhere", "there is no store");
    assert!(!home.path("elsewhere").exists());
}

#[test]
fn deleting_a_collection_asks_first() {
    let home = with_items();
    home.fails("collection delete default", "Delete the collection default and its 3 items?");
    assert!(!home.run_with_input("collection delete default", "n\n").status.success());
    home.ok("collection create new --bits 12");
    home.fails("alias set default new --replace", "nothing was deleted");
    assert_eq!(home.json("collection list").len(), 2);
    assert!(home.run_with_input("collection delete default", "y\n").status.success());
    home.ok("alias set default new");
    assert_eq!(home.json("collection show")[0]["bits"], 12);
}

#[test]
fn a_damaged_or_cut_backup_restores_nothing() {
    let home = with_items();
    home.ok("backup good.tar");
    assert_eq!(home.ok("verify good.tar").out, "No damage: 3 items in 1 collection.\n");
    home.fails("restore good.tar", "already holds a store");

    let mut archive = std::fs::read(home.path("good.tar")).unwrap();
    home.write("cut.tar", &archive[..archive.len() / 2]);
    archive[700] ^= 1;
    home.write("bad.tar", archive);
    home.fails("restore cut.tar --data new", "not a whole Lookalike backup");
    home.fails("restore items.csv --data new", "not a whole Lookalike backup");
    home.fails("restore bad.tar --data new", "000000000001.segment: damaged");
    home.ok("restore good.tar --data new");
    assert_eq!(home.json("list --data new"), home.json("list"));
}

#[test]
fn verify_names_a_damaged_file() {
    let home = with_items();
    home.ok("verify");
    let mut segment = std::fs::read(home.path("data/000000000001.segment")).unwrap();
    segment[100] ^= 1;
    home.write("data/000000000001.segment", segment);
    home.fails("verify", "000000000001.segment: damaged");
    home.fails("search --code 00", "000000000001.segment: damaged");
}

#[test]
fn a_restore_that_was_killed_at_any_point_works_when_it_is_run_again() {
    let home = with_items();
    home.ok("backup all.tar");
    home.ok("restore all.tar --data whole");
    let mut restored = files(&home.path("whole"));
    restored.retain(|file| file.extension().unwrap() != "lock");
    restored.sort_by_key(|file| file.ends_with("lookalike.manifest"));
    // The files leave the staging folder one by one, the manifest last, and then that folder goes.
    for moved in 0..=restored.len() {
        let data = format!("killed-{moved}");
        let staging = Path::new(&data).join("lookalike.restoring");
        home.write(staging.join("lookalike.lock"), "");
        for (place, file) in restored.iter().enumerate() {
            let folder = if place < moved { Path::new(&data) } else { &staging };
            home.write(folder.join(file.file_name().unwrap()), std::fs::read(file).unwrap());
        }
        if moved < restored.len() {
            let refused = home.run_with_input(&format!("import items.csv --data {data}"), "");
            assert!(refused.err.contains("run `lookalike restore` again"), "{refused:?}");
        }
        home.ok(&format!("restore all.tar --data {data}"));
        assert_eq!(home.json(&format!("list --data {data}")), home.json("list"));
        assert!(!home.path(staging).exists());
    }
}

#[test]
fn compact_erases_a_deleted_items_thumbnail_and_attributes_from_the_files() {
    let home = Home::with_model();
    (0..20).for_each(|seed| home.write(format!("album/{seed}.jpg"), photo(seed)));
    home.ok("add album --model tiny.onnx --id-prefix ''");
    home.ok(r#"set-attributes 7.jpg '{"owner": "a name to forget"}'"#);
    // A thumbnail is stored beside the digest of its file.
    let traces = [b"a name to forget".to_vec(), Sha256::digest(photo(7)).to_vec()];
    let held = || {
        let contents =
            files(&home.path("data")).into_iter().map(|file| std::fs::read(file).unwrap());
        let all = contents.collect::<Vec<_>>().concat();
        traces.each_ref().map(|trace| memchr::memmem::find(&all, trace).is_some())
    };
    home.ok("compact");
    assert_eq!(held(), [true, true]);
    home.ok("delete 7.jpg");
    home.ok("compact");
    assert_eq!(held(), [false, false]);
    assert_eq!(home.ok("verify").out, "No damage: 19 items in 1 collection.\n");
}

#[test]
fn bench_reports_every_kind_of_work() {
    let lines = Home::with_model().json("bench --items 3k --bits 12 --model tiny.onnx");
    assert!(
        lines.len() == 7 && lines.iter().all(|line| line["per_second"].as_f64() > Some(0.0)),
        "{lines:?}"
    );
}

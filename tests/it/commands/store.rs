//! Collections, aliases, backups, and stores that earlier releases wrote.

use std::path::Path;

use serde_json::json;

use super::ids;
use crate::support::process::Home;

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

/// Each folder of fixtures was written by the release of that format, and never changes.
#[test]
fn the_store_and_the_backup_of_every_format_still_open_whole() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let home = Home::new();
    for file in std::fs::read_dir(fixtures.join("store")).unwrap().map(Result::unwrap) {
        home.write(Path::new("data").join(file.file_name()), std::fs::read(file.path()).unwrap());
    }
    home.ok(&format!("restore '{}' --data restored", fixtures.join("backup.tar").display()));
    let expected = std::fs::read_to_string(fixtures.join("items.jsonl")).unwrap();

    for data in ["data", "restored"] {
        let run = |line: &str| home.json(&format!("{line} --data {data}"));
        assert_eq!(home.ok(&format!("export - -c current --data {data}")).out, expected);
        assert_eq!(run("get shoe-3 -c current")[0]["attributes"], json!({"price": 99.5}));
        assert_eq!(
            ids(&run("list -c current --filter 'tags:red AND price < 9 AND new = true'")),
            ["shoe-4", "shoe-8"]
        );
        assert_eq!(run("collection show tied")[0]["count"], 600);
        assert_eq!(ids(&run("search --code f0f0 -k 2 -c tied")), ["1", "10"]);
        assert_eq!(
            run(&format!("search '{}' -c pictures", fixtures.join("picture.png").display()))[0]["distance"],
            0
        );
        run("collection set pictures --thumbnails true");
        let again =
            format!("add '{}' -c pictures --skip-copies", fixtures.join("picture.png").display());
        assert_eq!(run(&again)[0]["copy_of"], "picture.png");
        assert_eq!(run("collection list").len(), 3);
    }
}

#[test]
fn bench_reports_every_kind_of_work() {
    let lines = Home::with_model().json("bench --items 3k --bits 12 --model tiny.onnx");
    assert!(
        lines.len() == 7 && lines.iter().all(|line| line["per_second"].as_f64() > Some(0.0)),
        "{lines:?}"
    );
}

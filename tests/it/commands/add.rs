//! `demo`, `add`, `search` and `encode`.

use serde_json::json;

use super::ids;
use crate::support::process::Home;
use crate::support::requests::photo;

fn with_photos() -> Home {
    let home = Home::with_model();
    home.write("photos/a.jpg", photo(1));
    home.write("photos/deep/B b.JPG", photo(2));
    home.write("photos/broken.jpg", &photo(3)[..2000]);
    home.write("photos/notes.txt", "not a picture");
    home
}

#[test]
fn demo_finds_every_original_and_leaves_no_store() {
    let home = Home::new();
    assert!(home.ok("demo").out.contains("The original came first 5 times out of 5."));
    assert!(!home.path("data").exists());
}

#[test]
fn add_reports_bad_files_goes_on_and_then_skips_what_has_not_changed() {
    let home = with_photos();
    let first = home.ok("add photos --model tiny.onnx");
    assert_eq!(first.out, "Added 2 pictures, 1 failed. Skipped: 1 not a picture.\n");
    assert!(first.err.contains("broken.jpg: "), "{first:?}");
    let a = home.path("photos/a.jpg").display().to_string();
    let hit = &home.json("search photos/a.jpg -k 1")[..];
    assert_eq!((ids(hit), &hit[0]["distance"]), (vec![&*a], &json!(0)));

    home.ok(&format!(r#"set-attributes '{a}' '{{"shop": "x"}}'"#));
    assert!(home.ok("add ./photos/../photos").out.starts_with("Added 0 pictures, 2 unchanged"));
    home.write("photos/a.jpg", photo(4));
    assert!(home.ok("add photos").out.starts_with("Added 1 picture, 1 unchanged"));
    assert_eq!(home.json("search photos/a.jpg --filter 'shop = x'")[0]["distance"], 0);

    home.fails("add photos/broken.jpg", "named");
    home.fails("add nowhere", "nowhere");
    home.fails("search photos/notes.txt", "error: ");
}

#[test]
fn add_refuses_another_model_before_reading_anything() {
    let home = with_photos();
    crate::support::model::tiny(64, 2).save(home.path("other.onnx")).unwrap();
    home.ok("add photos/a.jpg --model tiny.onnx");
    let refusal = home.fails("add photos --model other.onnx", "fill a new collection");
    assert_eq!(refusal.err.lines().count(), 1);
}

#[test]
fn prune_drops_only_files_that_are_gone_and_not_when_the_folder_is() {
    for prefix in ["", "--id-prefix shop/"] {
        let home = with_photos();
        home.write("photos2/c.jpg", photo(5));
        home.ok(&format!("add photos --model tiny.onnx {prefix}"));
        home.ok("add photos2");

        std::fs::rename(home.path("photos"), home.path("away")).unwrap();
        home.fails(&format!("add photos --prune {prefix}"), "photos");
        std::fs::create_dir(home.path("photos")).unwrap();
        home.fails(&format!("add photos --prune {prefix}"), "not mounted");
        std::fs::rename(home.path("away"), home.path("photos")).unwrap();
        assert_eq!(home.json("list").len(), 3);

        std::fs::remove_file(home.path("photos/a.jpg")).unwrap();
        std::fs::remove_file(home.path("photos2/c.jpg")).unwrap();
        assert!(home.ok(&format!("add photos --prune {prefix}")).out.contains("1 pruned"));
        let left = home.json("list");
        assert!(left.len() == 2 && ids(&left).iter().all(|id| !id.ends_with("a.jpg")), "{left:?}");
    }
}

#[test]
fn prune_spares_an_empty_subfolder_as_it_does_an_empty_top_folder() {
    for prefix in ["", "--id-prefix shop/"] {
        let home = with_photos();
        home.write("photos/share/2020/c.jpg", photo(5));
        home.ok(&format!("add photos --model tiny.onnx {prefix}"));
        std::fs::rename(home.path("photos/share"), home.path("away")).unwrap();
        home.write("photos/share/.DS_Store", "");
        std::fs::remove_file(home.path("photos/a.jpg")).unwrap();

        let printed = home.fails(&format!("add photos --prune {prefix}"), "share is empty");
        assert!(printed.out.contains("1 pruned"), "{printed:?}");
        assert!(ids(&home.json("list"))[1].ends_with("share/2020/c.jpg"));

        std::fs::remove_dir_all(home.path("photos/share")).unwrap();
        assert!(home.ok(&format!("add photos --prune {prefix}")).out.contains("1 pruned"));
    }
}

#[test]
fn system_folders_and_excluded_files_are_reported_and_never_pruned() {
    let home = Home::with_model();
    for name in ["a.jpg", "@eaDir/a.jpg/thumb.jpg", "#recycle/old.jpg", "drafts/b.jpg"] {
        home.write(format!("nas/{name}"), photo(1));
    }
    assert_eq!(
        home.ok("add nas --model tiny.onnx").out,
        "Added 2 pictures. Skipped: 2 system folder (#recycle, @eaDir).\n"
    );
    assert!(home.ok("add nas --prune --exclude drafts").out.contains("1 excluded"));
    assert_eq!(home.json("list").len(), 2);
    home.fails("add nas --exclude '[a'", "not a glob pattern");
}

#[test]
fn two_files_are_never_given_one_id() {
    let home = with_photos();
    home.write("more/a.jpg", photo(6));
    home.fails("add photos more --id-prefix p/ --model tiny.onnx", "would get the same id");
}

#[tokio::test]
async fn the_same_commands_work_through_a_server() {
    let home = with_photos();
    let (server, _) = home.serve("--model tiny.onnx").await;
    let remote = format!("--server {} --collection new", server.url);
    home.ok(&format!("add photos --id-prefix p/ {remote}"));
    assert_eq!(
        ids(&home.json(&format!("search photos/a.jpg {remote}"))),
        ["p/a.jpg", "p/deep/B b.JPG"]
    );
    home.fails(&format!("list --data other {remote}"), "not both");
    drop(server);
    home.fails(&format!("list {remote}"), "is `lookalike serve` running");
}

#[test]
fn encode_prints_the_codes_that_add_stores() {
    let home = with_photos();
    let encoded = home.json("encode photos --model tiny.onnx");
    assert!(encoded.len() == 3 && encoded[1]["error"].is_string(), "{encoded:?}");
    home.ok("add photos --model tiny.onnx");
    let stored = home.json("list");
    assert_eq!((&encoded[0]["path"], &encoded[0]["code"]), (&stored[0]["id"], &stored[0]["code"]));
}

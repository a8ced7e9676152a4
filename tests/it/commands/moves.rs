//! `add` after files were moved, renamed or converted, and `--skip-copies`.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use lookalike::picture::sketch::{Edit, draw};
use serde_json::{Value, json};

use crate::support::process::Home;
use crate::support::requests::photo;

/// Adds three photos in `library/trip`, and gives each its first name as the attribute `was`.
fn library(options: &str) -> Home {
    let home = Home::with_model();
    (0..3).for_each(|seed| home.write(format!("library/trip/{seed}.jpg"), photo(seed)));
    home.ok(&format!("add library --model tiny.onnx {options}"));
    for (seed, item) in home.json("list").iter().enumerate() {
        home.ok(&format!(r#"set-attributes {} '{{"was": {seed}}}'"#, item["id"].as_str().unwrap()));
    }
    home
}

/// Each id from the home folder, with its attribute `was`.
fn items(home: &Home) -> Value {
    let top = home.path("").display().to_string();
    let entry = |item: &Value| {
        (item["id"].as_str().unwrap().replace(&top, ""), item["attributes"]["was"].clone())
    };
    Value::Object(home.json("list").iter().map(entry).collect())
}

fn rename(home: &Home, from: &str, to: &str) {
    fs::rename(home.path(from), home.path(to)).unwrap();
}

#[test]
fn a_renamed_folder_keeps_its_items_and_nothing_is_encoded() {
    for (prefix, start) in [("", "library/"), ("--id-prefix p/", "p/")] {
        let home = library(prefix);
        rename(&home, "library/trip", "library/italy");
        rename(&home, "library/italy/2.jpg", "library/best.jpg");
        let file = File::open(home.path("library/best.jpg")).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1000)).unwrap();

        let add = format!("add library --skip-copies --prune {prefix}");
        assert_eq!(home.ok(&add).out, "Added 0 pictures, 3 moved.\n");
        let names = ["italy/0.jpg", "italy/1.jpg", "best.jpg"].map(|name| format!("{start}{name}"));
        assert_eq!(items(&home), json!({&names[0]: 0, &names[1]: 1, &names[2]: 2}));
        assert_eq!(home.ok(&add).out, "Added 0 pictures, 3 unchanged.\n");
    }
}

#[test]
fn the_named_folder_itself_may_be_renamed_but_a_copied_one_is_new() {
    let home = library("");
    rename(&home, "library", "photos");
    assert_eq!(home.ok("add photos").out, "Added 0 pictures, 3 moved.\n");
    home.write("second/0.jpg", photo(0));
    assert_eq!(home.ok("add second").out, "Added 1 picture.\n");
    assert_eq!(items(&home)["photos/trip/0.jpg"], 0);
}

#[test]
fn another_folder_with_the_same_prefix_takes_no_item() {
    let home = library("--id-prefix p/");
    home.write("second/same.jpg", photo(0));
    assert_eq!(home.ok("add second --id-prefix p/").out, "Added 1 picture.\n");
    assert_eq!(items(&home)["p/trip/0.jpg"], 0);
}

#[test]
fn a_file_with_the_size_and_time_of_a_deleted_one_is_not_taken_for_it() {
    let home = Home::with_model();
    let padded = |name: &str, seed| {
        home.write(name, photo(seed));
        let file = File::options().write(true).open(home.path(name)).unwrap();
        file.set_len(500_000).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_millis(1500)).unwrap();
    };
    padded("library/a.jpg", 0);
    home.ok("add library --model tiny.onnx");
    fs::remove_file(home.path("library/a.jpg")).unwrap();
    padded("library/b.jpg", 1);
    assert_eq!(home.ok("add library --prune").out, "Added 1 picture, 1 pruned.\n");
}

#[test]
fn a_photo_that_was_shrunk_under_a_new_name_is_not_lost_to_pruning() {
    let home = library("");
    fs::remove_file(home.path("library/trip/1.jpg")).unwrap();
    home.write("library/small.jpg", Edit::Halved.apply(&draw(1)).to_jpeg(85));
    assert_eq!(home.ok("add library --skip-copies --prune").out, "Added 1 picture, 2 unchanged.\n");
    assert_eq!(
        items(&home),
        json!({"library/small.jpg": 1, "library/trip/0.jpg": 0, "library/trip/2.jpg": 2})
    );
}

#[test]
fn the_better_copy_is_kept_whichever_comes_first() {
    let home = Home::with_model();
    home.write("album/hill-small.jpg", Edit::Halved.apply(&draw(0)).to_jpeg(85));
    home.ok("add album --model tiny.onnx --id-prefix ''");
    home.ok(r#"set-attributes hill-small.jpg '{"was": 0}'"#);
    home.write("album/hill.jpg", photo(0));
    let lines = home.json("add album --skip-copies --id-prefix ''");
    assert_eq!(
        lines[0],
        json!({"path": home.path("album/hill.jpg"), "replaces": "hill-small.jpg"})
    );
    assert_eq!((&lines[1]["replaced"], items(&home)), (&json!(1), json!({"hill.jpg": 0})));

    let lines = home.json("add album --skip-copies --id-prefix '' --model tiny.onnx -c at-once");
    assert_eq!(lines[0], json!({"path": home.path("album/hill-small.jpg"), "copy_of": "hill.jpg"}));
    assert_eq!((&lines[1]["added"], &lines[1]["copies"]), (&json!(1), &json!(1)));
}

#[test]
fn a_file_that_moves_between_folders_which_were_added_apart_keeps_its_item() {
    let home = library("");
    fs::create_dir_all(home.path("far/away")).unwrap();
    rename(&home, "library/trip/1.jpg", "far/away/1.jpg");
    home.ok("add far/away --skip-copies");
    home.ok("add library --prune");
    assert_eq!(
        items(&home),
        json!({"far/away/1.jpg": 1, "library/trip/0.jpg": 0, "library/trip/2.jpg": 2})
    );
}

#[test]
fn a_disk_that_is_not_mounted_loses_no_item_to_a_worse_copy_or_to_an_excluded_link() {
    let home = library("");
    let before = items(&home);
    home.write("library/small.jpg", Edit::Halved.apply(&draw(1)).to_jpeg(85));
    rename(&home, "library/trip", "unmounted");
    fs::create_dir(home.path("library/trip")).unwrap();
    home.ok("add library --skip-copies");
    assert_eq!(items(&home), before);

    fs::remove_dir(home.path("library/trip")).unwrap();
    std::os::unix::fs::symlink(home.path("nowhere"), home.path("library/trip")).unwrap();
    home.ok("add library --skip-copies --prune --exclude trip");
    assert_eq!(items(&home), before);
}

#[test]
fn a_new_hard_link_leaves_the_file_to_its_stored_name_and_force_keeps_attributes() {
    let home = library("");
    let before = items(&home);
    fs::hard_link(home.path("library/trip/1.jpg"), home.path("library/a.jpg")).unwrap();
    assert_eq!(home.json("add library")[0]["unchanged"], 3);
    assert_eq!(home.json("add library --force")[0]["added"], 3);
    assert_eq!(items(&home), before);
}

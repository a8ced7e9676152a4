//! `duplicates`, and `add --skip-copies`.

use lookalike::picture::sketch::{Edit, draw};
use serde_json::json;

use crate::support::process::Home;
use crate::support::requests::photo;

fn album() -> Home {
    let home = Home::with_model();
    home.write("album/<b>.jpg", photo(0));
    home.write("album/other.jpg", photo(1));
    home.write("album/small.png", Edit::Halved.apply(&draw(0)).to_png());
    home
}

#[test]
fn a_folders_copies_are_reported_with_no_store_made_and_no_file_touched() {
    let home = album();
    let groups = home.json("duplicates album --model tiny.onnx --report report.html");
    assert_eq!(groups[0]["kind"], "copy");
    assert_eq!(groups[0]["ids"], json!([home.path("album/<b>.jpg"), home.path("album/small.png")]));
    assert!(!home.path("data").exists() && home.path("album").read_dir().unwrap().count() == 3);

    let report = std::fs::read_to_string(home.path("report.html")).unwrap();
    assert!(report.contains("&lt;b&gt;.jpg") && !report.contains("<b>.jpg"));
    assert!(report.matches("data:image/jpeg").count() >= 2);
    home.fails("duplicates missing --model tiny.onnx", "missing");
}

#[test]
fn add_keeps_thumbnails_unless_told_not_to_and_can_skip_copies() {
    let home = album();
    home.ok("add album --model tiny.onnx");
    assert_eq!(home.json("duplicates")[0]["kind"], "copy");
    home.ok("add album --model tiny.onnx -c bare --no-thumbnails");
    assert_eq!(home.json("duplicates -c bare")[0]["kind"], "similar");
    home.fails("add album -c bare --skip-copies", "--thumbnails true");

    let lines = home.json("add album --model tiny.onnx -c unique --skip-copies --id-prefix ''");
    assert_eq!(lines[0], json!({"path": home.path("album/small.png"), "copy_of": "<b>.jpg"}));
    assert_eq!((&lines[1]["added"], &lines[1]["copies"]), (&json!(2), &json!(1)));
}

#[test]
fn completions_name_the_commands_and_their_options() {
    let script = Home::new().ok("completions bash").out;
    assert!(script.contains("duplicates") && script.contains("--skip-copies"));
}

//! `duplicates`, `match`, and `add --skip-copies`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use lookalike::picture::sketch::{Edit, draw};
use serde_json::{Value, json};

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

/// The names in a keep-list, from the home folder.
fn kept(home: &Home, end: u8) -> Vec<String> {
    let (list, top) = (fs::read(home.path("keep")).unwrap(), home.path(""));
    let name = |path: &[u8]| path[top.as_os_str().len()..].escape_ascii().to_string();
    list.strip_suffix(&[end]).unwrap().split(|&byte| byte == end).map(name).collect()
}

fn of_kind<'a>(groups: &'a [Value], kind: &str) -> Vec<&'a Value> {
    groups.iter().filter(|group| group["kind"] == kind).collect()
}

#[test]
fn the_best_file_leads_and_only_its_copies_are_left_out_of_the_keep_list() {
    let home = Home::with_model();
    home.write("album/a small.jpg", Edit::Halved.apply(&draw(0)).to_jpeg(85));
    home.write("album/best.jpg", photo(0));
    home.write("album/broken.jpg", &photo(1)[..2000]);
    home.write("album/film.mp4", "not a picture");
    home.write("album/grey.jpg", Edit::Grey.apply(&draw(0)).to_jpeg(90));
    let run = "duplicates album --model tiny.onnx --keep-list keep";
    let groups = home.json(run);
    let copies = of_kind(&groups, "copy")[0];
    assert_eq!(copies["ids"], json!([home.path("album/best.jpg"), home.path("album/a small.jpg")]));
    let [best, small] = [0, 1].map(|place| &copies["sources"][place]);
    assert_eq!(best["size_bytes"], photo(0).len());
    assert_eq!(best["width"].as_u64().unwrap() / 2, small["width"]);
    assert_eq!(of_kind(&groups, "edit")[0]["ids"][1], json!(home.path("album/grey.jpg")));
    let names = ["album/best.jpg", "album/broken.jpg", "album/film.mp4", "album/grey.jpg"];
    assert_eq!(kept(&home, b'\n'), names);

    home.write("album/two\nlines.jpg", photo(2));
    home.fails(run, "--null");
    assert_eq!(kept(&home, b'\n'), names);
    let odd = cfg!(target_os = "linux").then_some(r"album/z\xe9 \'.jpg");
    odd.inspect(|_| home.write(OsStr::from_bytes(b"album/z\xe9 '.jpg"), photo(3)));
    home.ok(&format!("{run} --null"));
    assert_eq!(
        kept(&home, 0)[4..],
        Vec::from_iter([r"album/two\nlines.jpg"].into_iter().chain(odd))
    );
}

#[test]
fn links_are_one_file_and_are_never_offered_for_deletion() {
    let home = album();
    home.write("outside/far.jpg", photo(0));
    fs::hard_link(home.path("album/other.jpg"), home.path("album/other-hard.jpg")).unwrap();
    fs::hard_link(home.path("album/<b>.jpg"), home.path("album/hard.jpg")).unwrap();
    symlink("other.jpg", home.path("album/soft.jpg")).unwrap();
    symlink("../outside/far.jpg", home.path("album/0-far.jpg")).unwrap();
    let groups = home.json("duplicates album --model tiny.onnx --keep-list keep");
    let [group] = of_kind(&groups, "copy")[..] else { panic!("{groups:?}") };
    assert_eq!(group["ids"], json!([home.path("album/<b>.jpg"), home.path("album/small.png")]));
    let link = |path, to| json!({"path": home.path(path), "to": home.path(to)});
    assert_eq!(
        group["links"],
        json!([
            link("album/hard.jpg", "album/<b>.jpg"),
            link("album/0-far.jpg", "outside/far.jpg")
        ])
    );
    assert_eq!(kept(&home, b'\n').len(), 6);

    // A collection can hold both names of a file.
    home.ok("add album/other.jpg --model tiny.onnx");
    home.ok("add album/other-hard.jpg");
    assert_eq!(home.json("duplicates"), [] as [Value; 0]);
}

#[test]
fn a_copy_stays_in_the_keep_list_if_its_original_has_gone_since_it_was_added() {
    let home = album();
    home.ok("add album --model tiny.onnx");
    home.ok("duplicates --keep-list keep");
    assert_eq!(kept(&home, b'\n'), ["album/<b>.jpg", "album/other.jpg"]);
    fs::remove_file(home.path("album/<b>.jpg")).unwrap();
    home.ok("duplicates --keep-list keep");
    assert!(kept(&home, b'\n').contains(&"album/small.png".into()));
}

#[test]
fn a_copy_stays_in_the_keep_list_if_its_original_was_overwritten_by_a_file_as_large() {
    let home = album();
    home.ok("add album --model tiny.onnx");
    home.write("album/<b>.jpg", vec![0; photo(0).len()]);
    home.ok("duplicates --keep-list keep");
    assert!(kept(&home, b'\n').contains(&"album/small.png".into()));
}

#[test]
fn a_file_is_not_left_out_as_a_copy_of_its_own_former_name_or_of_its_hard_link() {
    let home = Home::with_model();
    home.write("album/b.jpg", photo(0));
    home.ok("add album --model tiny.onnx");
    fs::hard_link(home.path("album/b.jpg"), home.path("album/a.jpg")).unwrap();
    home.ok("duplicates album --against default --keep-list keep");
    assert_eq!(kept(&home, b'\n'), ["album/a.jpg", "album/b.jpg"]);
    fs::remove_file(home.path("album/b.jpg")).unwrap();
    home.ok("duplicates album --against default --keep-list keep");
    assert_eq!(kept(&home, b'\n'), ["album/a.jpg"]);
}

#[test]
fn one_set_is_compared_against_another_as_files_or_as_a_collection() {
    let home = album();
    home.write("test/leak.jpg", draw(1).to_jpeg(80));
    home.ok("add test --model tiny.onnx -c test");
    home.ok("add album --model tiny.onnx");
    for own in ["album", ""] {
        let groups =
            home.json(&format!("duplicates {own} --against test --keep-list keep --report r.html"));
        let [group] = of_kind(&groups, "copy")[..] else { panic!("{groups:?}") };
        assert_eq!(group["ids"], json!([home.path("album/other.jpg"), home.path("test/leak.jpg")]));
        assert_eq!(kept(&home, b'\n'), ["album/<b>.jpg", "album/small.png"]);
        assert!(
            fs::read_to_string(home.path("r.html")).unwrap().matches("data:image/jpeg").count()
                >= 2
        );
    }
    // Each of two copies is the other's original here, and neither file is its own.
    home.ok("duplicates album --against default --keep-list keep");
    assert_eq!(kept(&home, b'\n').len(), 3);
    home.fails("duplicates --against missing", "missing");
}

#[test]
fn match_prints_a_line_for_each_file_and_finding_nothing_is_no_failure() {
    let home = Home::with_model();
    home.write("known/a.jpg", photo(0));
    home.ok("add known --model tiny.onnx --id-prefix ''");
    home.write("inbox/1.jpg", Edit::Halved.apply(&draw(0)).to_jpeg(85));
    home.write("inbox/2.jpg", Edit::Mirrored.apply(&draw(0)).to_jpeg(85));
    home.write("inbox/3.jpg", photo(1));
    home.write("inbox/4.jpg", &photo(1)[..2000]);
    let lines = home.json("match inbox");
    let [copy, edit, unseen, broken] = &lines[..] else { panic!("{lines:?}") };
    let facts =
        |line: &Value| ["id", "kind", "mirrored"].map(|name| line["matches"][0][name].clone());
    assert_eq!(facts(copy), [json!("a.jpg"), json!("copy"), json!(false)]);
    assert_eq!(facts(edit), [json!("a.jpg"), json!("edit"), json!(true)]);
    assert_eq!(
        (&copy["path"], &copy["matches"][0]["score"]),
        (&json!(home.path("inbox/1.jpg")), &json!(1.0))
    );
    assert!(unseen["matches"] == json!([]) && broken["error"].is_string());

    assert!(home.ok("match inbox/3.jpg").out.ends_with("3.jpg: no match\n"));
    assert_eq!(home.json("match inbox/1.jpg --filter 'bytes < 1'")[0]["matches"], json!([]));
    home.fails("match inbox/1.jpg inbox/4.jpg", "named");
}

#[test]
fn completions_name_the_commands_and_their_options() {
    let script = Home::new().ok("completions bash").out;
    assert!(script.contains("duplicates") && script.contains("--skip-copies"));
}

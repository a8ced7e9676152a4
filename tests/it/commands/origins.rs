//! Which codes may enter a model's collection, and lists of PDQ hashes.

use serde_json::{Value, json};

use super::ids;
use crate::support::model::tiny;
use crate::support::process::Home;
use crate::support::requests::photo;

/// The collections `default` and `other` have different models, and the same id.
fn two_models() -> Home {
    let home = Home::with_model();
    tiny(64, 2).save(home.path("other.onnx")).unwrap();
    home.write("photos/a.jpg", photo(1));
    home.ok("add photos --id-prefix '' --model tiny.onnx");
    home.ok("add photos --id-prefix '' --model other.onnx -c other");
    home
}

fn fingerprint(home: &Home, collection: &str) -> String {
    home.json(&format!("collection show {collection}"))[0]["fingerprint"].as_str().unwrap().into()
}

#[test]
fn an_export_enters_only_a_collection_of_its_own_model() {
    let home = two_models();
    home.ok(r#"set-attributes a.jpg '{"model_fingerprint": "mine"}'"#);
    let (own, other) = (home.json("list"), home.json("list -c other"));
    for format in ["csv", "jsonl", "npy"] {
        home.ok(&format!("export out.{format}"));
        let import = format!("import out.{format}");
        for claim in [String::new(), format!("--fingerprint {}", fingerprint(&home, "other"))] {
            home.fails(&format!("{import} -c other {claim}"), "cannot be compared");
        }
        home.fails(&format!("{import} -c new --model other.onnx"), "cannot be compared");
        home.ok(&import);
        home.ok(&format!("{import} -c {format} --model tiny.onnx"));
        assert_eq!(home.json(&format!("list -c {format}")), own);
        assert_eq!(ids(&home.json(&format!("search photos/a.jpg -c {format}"))), ["a.jpg"]);
    }
    assert_eq!((home.json("list"), home.json("list -c other")), (own, other));
    home.fails("collection show new", "new");
    let csv = std::fs::read_to_string(home.path("out.csv")).unwrap();
    assert!(csv.starts_with("id,code,bytes,model_fingerprint:text,modified,model_fingerprint\n"));
}

#[test]
fn codes_of_unknown_origin_need_the_users_word() {
    let home = two_models();
    home.write("a.csv", "id,code\nb,00000000000000ff\n");
    let own = fingerprint(&home, "default");
    home.fails("import a.csv", &format!("--fingerprint {own}"));
    home.fails("import a.csv --model other.onnx", "has the model tiny");
    home.fails(&format!("import a.csv --fingerprint {own} -c other"), "has the model tiny");
    home.fails(&format!("import a.csv --fingerprint {own} -c new"), "--model");
    let mut by_variable = home.command("import a.csv");
    assert!(!by_variable.env("LOOKALIKE_MODEL", "tiny.onnx").output().unwrap().status.success());
    assert_eq!(home.json("list").len(), 1);
    for word in [&format!("--fingerprint {own}"), "--model tiny", "--model tiny.onnx"] {
        home.ok(&format!("import a.csv {word}"));
    }
    assert_eq!(ids(&home.json("list")), ["a.jpg", "b"]);
}

#[test]
fn a_foreign_line_far_down_a_joined_file_fails_alone() {
    let home = two_models();
    let (own, foreign) = (home.ok("export -").out, home.ok("export - -c other").out);
    let before = home.json("list");
    home.write("joined.jsonl", own.repeat(150) + &foreign);
    assert!(home.fails("import joined.jsonl", "1 line could not").err.contains("line 151: it was"));
    assert_eq!(home.json("list"), before);
}

#[test]
fn the_output_of_encode_imports_as_it_is() {
    let home = two_models();
    home.write("codes.jsonl", home.ok("encode photos --model tiny.onnx --json").out);
    home.fails("import codes.jsonl -c other", "cannot be compared");
    home.ok("import codes.jsonl");
    assert_eq!(home.json("list --id-prefix /")[0]["attributes"], json!({}));
}

#[test]
fn hash_lists_are_read_in_every_usual_layout() {
    let (a, b, digest) = ("0f".repeat(32), "a5".repeat(32), "77".repeat(32));
    let named = json!({"quality": 100, "filename": "x y.jpg"});
    for (list, attributes) in [
        ("A\nB\n", json!({})),
        ("\u{feff}# banned\r\npdq_hash\r\n\"A\"\r\n\r\nB", json!({})),
        ("A,100,x y.jpg\rB,7,c.jpg\r", named.clone()),
        ("pdq A\npdq B\n", json!({})),
        ("A,100,x y.jpg\nB,7,c,d.jpg\n", named.clone()),
        ("A,x y.jpg\nB,c.jpg\n", json!({"column_2": "x y.jpg"})),
        ("A  x y.jpg\nB  c.jpg\n", json!({"column_2": "x y.jpg"})),
        ("17\tA\tspam\n18\tB\t\n", json!({"column_1": "17", "column_3": "spam"})),
        ("hash=A,quality=100,filename=x y.jpg\nhash=B,quality=3,filename=c\n", named.clone()),
        ("Our list\nfilename;Hash;quality\nx y.jpg;A;100\n# later\nc.jpg;B;5\n", named),
        ("sha256,pdq\nD,A\nD,B\n", json!({"sha256": digest})),
    ] {
        let home = Home::new();
        home.write(
            "list.txt",
            list.replace('D', &digest).replace('A', &a).replace('B', &b.to_uppercase()),
        );
        home.ok("import list.txt");
        let items = home.json("list");
        assert_eq!(ids(&items), [&a, &b], "{list}");
        assert_eq!(items[0], json!({"id": a, "code": a, "attributes": attributes}), "{list}");
    }

    let home = Home::new();
    home.write("ids.csv", format!("id,pdq\ncase-1,{a}\n"));
    home.ok("import ids.csv");
    assert_eq!(ids(&home.json("list")), ["case-1"]);
    home.write("names.csv", format!("name,code\ncase-1,{a}\n"));
    home.fails("import names.csv", "id,code");
    home.write("two.txt", format!("{digest},{a}\n"));
    home.fails("import two.txt", "call that column pdq");
    home.write("cut.txt", format!("{}\n{a}\n{}\n", &b[1..], &b[2..]));
    let printed = home.fails("import cut.txt", "2 lines could not be imported");
    assert!(printed.err.contains("line 1: column 1 is not a hash"), "{printed:?}");
}

#[test]
fn a_hash_list_makes_a_collection_that_pictures_can_search() {
    let home = Home::new();
    (0..2).for_each(|seed| home.write(format!("photos/{seed}.jpg"), photo(seed)));
    let encoded = home.json("encode photos --model pdq");
    let hashes: Vec<_> = encoded.iter().map(|line| line["code"].as_str().unwrap()).collect();
    home.write("list.pdq", hashes.join("\n"));
    home.ok("import list.pdq --model pdq");
    let hit = &home.json("search photos/1.jpg")[0];
    assert_eq!((&hit["id"], &hit["distance"]), (&json!(hashes[1]), &json!(0)));
    home.fails("import list.pdq", "does not say which model");
}

#[test]
fn exports_of_the_first_release_import_whole() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1-exports");
    let lines = std::fs::read_to_string(format!("{folder}/items.jsonl")).unwrap();
    let items: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(items.len(), 4);
    let home = Home::with_model();
    for format in ["csv", "jsonl", "npy"] {
        for (collection, word) in [("bare", ""), ("own", "--model tiny.onnx")] {
            let place = format!("-c {collection}-{format}");
            home.ok(&format!("import '{folder}/items.{format}' {place} {word}"));
            assert_eq!(home.json(&format!("list {place}")), items, "{place}");
        }
    }
}

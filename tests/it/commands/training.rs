//! `train` and `eval`, and serving what was trained.

use lookalike::picture::{Resize, sketch};
use serde_json::Value;

use crate::support::process::Home;

/// `tiny.onnx`, and drawings of three subjects in `train/` and `test/`, a folder a subject.
fn home_with_sets() -> Home {
    let home = Home::with_model();
    let subjects = [0, 1, 2].map(sketch::subject);
    let seeds = (0..).filter(|&seed| subjects.contains(&sketch::subject(seed)));
    for (seed, set) in seeds.zip([["train"; 18], ["test"; 18]].concat()) {
        let picture = sketch::draw(seed).resized(&Resize::Fit { side: 48 });
        home.write(format!("{set}/{}/{seed}.png", sketch::subject(seed)), picture.to_png());
    }
    home
}

fn number(json: &Value, pointer: &str) -> f64 {
    json.pointer(pointer).and_then(Value::as_f64).unwrap()
}

#[cfg(feature = "train")]
#[tokio::test]
async fn a_model_from_each_method_is_served_and_finds_the_subject_of_a_copy() {
    let home = home_with_sets();
    let methods = ["msfp", "pts3h", "deepbit", "itq", "lsh"];
    for method in methods {
        let line = format!("train --method {method} --backbone tiny.onnx --bits 20 --images train");
        home.ok(&format!("{line} --out {method}.onnx"));
    }
    let (server, _) = home.serve(&methods.map(|m| format!("--model {m}.onnx")).join(" ")).await;
    let subject = sketch::subject(0);
    home.write("copy.jpg", sketch::draw(0).to_jpeg(90));
    for method in methods {
        let remote = format!("--server {}", server.url);
        home.ok(&format!("collection create {method} --model {method} {remote}"));
        home.ok(&format!("add train --collection {method} {remote}"));
        let hits = home.json(&format!("search copy.jpg -k 1 --collection {method} {remote}"));
        assert!(hits[0]["id"].as_str().unwrap().contains(subject), "{method}: {hits:?}");
    }
}

#[test]
fn eval_scores_the_codes_that_encode_prints() {
    let home = home_with_sets();
    let coded = |set: &str| {
        let entry = |line: &Value| {
            let path = std::path::Path::new(line["path"].as_str().unwrap());
            let code = u64::from_str_radix(line["code"].as_str().unwrap(), 16).unwrap();
            let digest = <sha2::Sha256 as sha2::Digest>::digest(std::fs::read(path).unwrap());
            (code, digest, path.parent().unwrap().file_name().unwrap().to_owned())
        };
        Vec::from_iter(home.json(&format!("encode {set} --model tiny.onnx")).iter().map(entry))
    };
    let (queries, mut database) = (coded("test"), coded("train"));
    let mut total = 0.0;
    for (code, _, subject) in &queries {
        database.sort_by_key(|(other, digest, _)| ((code ^ other).count_ones(), *digest));
        let ranks: Vec<_> = (1..).zip(&database).filter(|(_, hit)| hit.2 == *subject).collect();
        let precisions =
            (1..).zip(&ranks).map(|(found, (rank, _))| f64::from(found) / f64::from(*rank));
        total += precisions.sum::<f64>() / ranks.len() as f64;
    }
    for route in ["", "--cache"] {
        let line = format!("eval --model tiny.onnx --queries test --database train {route}");
        let map = number(&home.json(&line)[0], "/hamming/map");
        assert!((map - total / queries.len() as f64).abs() < 1e-12, "{map} {route}");
    }
}

#[test]
fn constant_codes_score_no_better_than_chance_on_a_set_sorted_by_class() {
    let home = Home::with_model();
    for n in 0..200 {
        let grey = lookalike::picture::Picture::from_fn(1 + n, 1, |_, _| [200; 3]);
        home.write(format!("set/{}/{n}.png", n % 10), grey.to_png());
    }
    let scores = &home.json("eval --model tiny.onnx --queries set")[0];
    assert_eq!(number(scores, "/bit_use/distinct_codes"), 1.0);
    assert!(number(scores, "/hamming/map") < 0.14, "{scores}");
}

#[test]
fn the_report_is_one_file_in_which_labels_stay_text() {
    let home = home_with_sets();
    std::fs::rename(home.path("test").join(sketch::subject(0)), home.path("test/<script>\""))
        .unwrap();
    home.ok("eval --model tiny.onnx --queries test --report report.html");
    let page = std::fs::read_to_string(home.path("report.html")).unwrap();
    assert!(page.contains("&lt;script&gt;&quot;") && !page.contains("<script"));
    assert_eq!(page.matches("src=\"data:image/jpeg").count(), 8 * 11);
    assert_eq!(page.matches("<polyline").count(), 2);
}

#[test]
fn pairs_are_matched_and_sets_that_share_no_label_are_refused() {
    let home = Home::with_model();
    for (name, seed, side) in
        [("a/0/x", 0, 64), ("a/1/y", 1, 64), ("b/2/x", 0, 90), ("b/3/y", 1, 90)]
    {
        home.write(
            format!("{name}.png"),
            sketch::draw(seed).resized(&Resize::Fit { side }).to_png(),
        );
    }
    home.write("pairs.csv", "first,second,similar\na/0/x.png,b/2/x.png,1\na/0/x.png,b/3/y.png,0\n");
    let matched = &home.json("eval --model tiny.onnx --pairs pairs.csv")[0];
    assert_eq!(number(matched, "/matching/false_positives_at_95_recall"), 0.0);
    home.fails("eval --model tiny.onnx --queries a --database b", "have no label in common");
}

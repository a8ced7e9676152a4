//! Model files, and the graphs of the built-in models.

mod pdq;

use std::fs;

use lookalike::domain::{ErrorKind, Silent};
use lookalike::encoder::{Options, Session};
use lookalike::model::{BUILT_IN, Card, DEFAULT, Dinov2, Graph, Model, Recipe, Tensor, Value};
use lookalike::picture::Resize;

use crate::support::model::{SQUEEZE, recipe, tiny, tiny_graph};
use crate::support::process::Home;

fn run(graph: Graph, outputs: &[&Value], [height, width]: [usize; 2]) -> Vec<Tensor> {
    let pixels = (0..3 * height * width).map(|index| (index % 251) as f32 / 64.0 - 2.0);
    let mut session = Session::new(&graph.finish(outputs), Options::default(), &Silent).unwrap();
    session.run(&Tensor::new([1, 3, height, width], pixels.collect())).unwrap()
}

/// `reference` is every 64th feature, from `benches/dinov2_reference.py --pinned`.
fn assert_matches(features: &[f32], reference: [f32; 6]) {
    let ours: Vec<f32> = features.iter().copied().step_by(64).collect();
    assert_eq!(ours.len(), reference.len());
    assert!(ours.iter().zip(reference).all(|(a, b)| (a - b).abs() < 1e-3), "{ours:?}");
}

#[test]
fn the_default_model_gives_the_class_token_of_the_reference_implementation() {
    let (graph, class) = Model::load(DEFAULT, &Silent).unwrap().backbone().unwrap();
    let outputs = run(graph, &[&class], [224, 224]);
    assert_matches(&outputs[0].values, [-1.0911, -1.5223, -1.4561, 0.3080, 2.5461, 0.9146]);
}

#[test]
fn dinov2_gives_the_reference_tokens_on_a_picture_of_any_shape() {
    let mut graph = Graph::new(None);
    let tokens = Dinov2::fetch(&Silent).unwrap().tokens(&mut graph).unwrap();
    let outputs = run(graph, &[&tokens.class, &tokens.grid], [56, 84]);
    assert_matches(&outputs[0].values, [-0.4931, -1.3108, 1.2067, 1.2068, 1.8904, -0.3546]);
    assert_eq!(outputs[1].shape, [1, 384, 4, 6]);
    let patch: Vec<f32> = outputs[1].values.iter().copied().skip(8).step_by(4 * 6).collect();
    assert_matches(&patch, [-1.2963, -1.9872, 1.8051, 1.6184, 1.2226, 0.9860]);
}

#[test]
fn the_fast_model_stays_close_to_the_floats_that_it_rounds() {
    let size = [182, 182];
    let mut graph = Graph::new(Some(size));
    let class = Dinov2::fetch(&Silent).unwrap().class_token(&mut graph).unwrap();
    let exact = run(graph, &[&class], size).remove(0).values;
    let (graph, class) = Model::load("dinov2-small-fast", &Silent).unwrap().backbone().unwrap();
    let rounded = run(graph, &[&class], size).remove(0).values;
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let cosine = dot(&exact, &rounded) / (dot(&exact, &exact) * dot(&rounded, &rounded)).sqrt();
    assert!(cosine > 0.98, "{cosine}");
}

#[test]
fn the_fingerprints_of_the_built_in_models_never_change() {
    assert_eq!(
        BUILT_IN.map(|model| model.card().fingerprint),
        [
            "8e5222a5c47cfc30b79ae92f5834f9b3",
            "a9d1f9413f109507bb24004be360cf40",
            "c5ff4899754fbdf1215cb706ff4d8441"
        ]
    );
}

#[test]
fn a_fingerprint_follows_the_weights_and_the_preprocessing_but_not_the_name() {
    let fingerprint = |seed, recipe| {
        let (graph, outputs) = tiny_graph(8, seed);
        Model::new(graph, &outputs, recipe).card().fingerprint.clone()
    };
    let plain = recipe(8, SQUEEZE);
    let first = fingerprint(0, plain.clone());
    assert_eq!(first, fingerprint(0, Recipe { name: "renamed".into(), ..plain.clone() }));
    assert_ne!(first, fingerprint(1, plain.clone()));
    assert_ne!(first, fingerprint(0, recipe(8, Resize::Crop { short_side: 20, side: 16 })));
    let mut darker = plain;
    darker.preprocess.mean[2] = 0.6;
    assert_ne!(first, fingerprint(0, darker));
}

#[test]
fn a_saved_model_loads_unless_a_weight_was_changed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tiny.onnx");
    let load = || Model::load(path.to_str().unwrap(), &Silent);
    let model = tiny(32, 0);
    model.save(&path).unwrap();
    assert_eq!(load().unwrap().card(), model.card());

    let mut bytes = model.to_bytes().to_vec();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&path, bytes).unwrap();
    let error = load().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    assert!(error.message().contains("changed since its card was written"), "{error}");
}

#[test]
fn what_is_not_a_model_is_refused_with_the_remedy() {
    let message = |bytes: Vec<u8>| Model::from_bytes(bytes.into()).unwrap_err().to_string();
    let (graph, outputs) = tiny_graph(8, 0);
    assert!(message(graph.finish(&[&outputs])).contains("lookalike model import"));
    assert!(message(b"not a model".into()).contains("not an ONNX file"));
    assert!(message(tiny(8, 0).to_bytes()[..1000].into()).contains("cut short"));
    assert!(Model::load("dinov9", &Silent).unwrap_err().message().contains(DEFAULT));
}

#[test]
fn models_that_the_release_of_format_1_imported_or_trained_keep_their_cards_and_codes() {
    let (home, folder) = (Home::new(), env!("CARGO_MANIFEST_DIR"));
    let folder = format!("{folder}/tests/fixtures/format-1-model");
    for name in ["imported", "trained"] {
        let recorded = |kind| fs::read_to_string(format!("{folder}/{name}.{kind}")).unwrap();
        let card: Card = serde_json::from_str(&recorded("card.json")).unwrap();
        let path = format!("{folder}/{name}.onnx");
        assert_eq!(Model::open(path.as_ref()).unwrap().card(), &card);

        let printed = home.ok(&format!("encode '{folder}/pictures' --model '{path}'")).out;
        let codes = |text: &str| {
            Vec::from_iter(text.lines().map(|line| line.split(' ').next().map(str::to_owned)))
        };
        assert_eq!(codes(&printed), codes(&recorded("codes.txt")), "{name}");
    }
}

//! Wrapping ONNX files that have no card.

use std::fs;

use lookalike::domain::{Result, Silent, Width};
use lookalike::encoder::{Import, Options, Session};
use lookalike::model::Attribute::Ints;
use lookalike::model::{Graph, Model, Tensor, Value};
use lookalike::picture::{Resize, sketch};

use crate::support::model::{SIDE, SQUEEZE, tiny, tiny_graph};

fn settings() -> Import {
    let (mean, deviation) = ([0.5; 3], [0.5; 3]);
    Import { name: "mine".into(), output: None, resize: None, mean, deviation, bits: None, seed: 0 }
}

fn import(onnx: &[u8], settings: Import) -> Result<Model> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, onnx).unwrap();
    settings.run(file.path(), &Silent)
}

/// The tiny network with something more at its end.
fn tiny_then(more: impl FnOnce(&mut Graph, &Value) -> Value) -> Vec<u8> {
    let (mut graph, outputs) = tiny_graph(24, 0);
    let outputs = more(&mut graph, &outputs);
    graph.finish(&[&outputs])
}

fn outputs(onnx: &[u8], seeds: &[u64]) -> Tensor {
    let preprocess = tiny(1, 0).card().preprocess.clone();
    let pixels = seeds.iter().flat_map(|&n| preprocess.tensor(&sketch::draw(n).resized(&SQUEEZE)));
    let pixels = Tensor::new([seeds.len(), 3, SIDE, SIDE], pixels.collect());
    Session::new(onnx, Options::default(), &Silent).unwrap().run(&pixels).unwrap().remove(0)
}

#[test]
fn an_imported_network_keeps_its_outputs_and_gets_a_fingerprint_of_its_own() {
    let original = tiny(24, 0);
    let model = import(&original.to_bytes(), settings()).unwrap();
    let model = Model::from_bytes(model.to_bytes()).unwrap();
    assert_eq!((model.card().bits.bits(), model.card().preprocess.resize), (24, SQUEEZE));
    assert_ne!(model.card().fingerprint, original.card().fingerprint);
    assert_eq!(outputs(&model.to_bytes(), &[5, 6]), outputs(&original.to_bytes(), &[5, 6]));
}

#[test]
fn an_embedding_is_projected_to_bits_and_stays_available_as_a_backbone() {
    let onnx = tiny_then(|graph, outputs| graph.op("Relu", &[outputs]));
    assert!(import(&onnx, settings()).unwrap_err().message().contains("--bits"));

    let model = import(&onnx, Import { bits: Width::new(100).ok(), ..settings() }).unwrap();
    assert_eq!(outputs(&model.to_bytes(), &[1, 2]).shape, [2, 100]);
    let (graph, embedding) = model.backbone().unwrap();
    assert_eq!(outputs(&graph.finish(&[&embedding]), &[1, 2]), outputs(&onnx, &[1, 2]));
}

#[test]
fn a_network_that_mixes_its_batch_is_run_one_picture_at_a_time() {
    let onnx = tiny_then(|graph, outputs| {
        let largest = graph.op_with("ReduceMax", &[outputs], &[("axes", Ints(&[0, 1]))]);
        graph.op("Div", &[outputs, &largest])
    });
    let model = import(&onnx, settings()).unwrap().to_bytes();
    let alone = [1, 2, 3].map(|seed| outputs(&onnx, &[seed]).values).concat();
    assert_ne!(outputs(&onnx, &[1, 2, 3]).values, alone);
    assert_eq!(outputs(&model, &[1, 2, 3]).values, alone);
}

#[test]
fn a_network_that_cannot_serve_is_refused_with_the_reason() {
    let refusal = |onnx: &[u8], settings| import(onnx, settings).unwrap_err().to_string();
    let random = tiny_then(|graph, outputs| graph.op("RandomNormalLike", &[outputs]));
    assert!(refusal(&random, settings()).contains("different outputs each time"));
    let constant = tiny_then(|graph, outputs| graph.op("Sub", &[outputs, outputs]));
    assert!(refusal(&constant, settings()).contains("the same output"));
    let not_finite = tiny_then(|graph, outputs| graph.op("Sqrt", &[outputs]));
    assert!(refusal(&not_finite, settings()).contains("not a finite number"));

    let (graph, outputs) = tiny_graph(8, 0);
    let pixels = graph.pixels();
    assert!(refusal(&graph.finish(&[&outputs, &pixels]), settings()).contains("--output"));
    let any_shape = Import { resize: Some(Resize::Fit { side: 16 }), ..settings() };
    assert!(refusal(&tiny(8, 0).to_bytes(), any_shape).contains("only pictures of 16x16"));
    assert!(refusal(b"", settings()).contains("0 inputs"));
}

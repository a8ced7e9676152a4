//! Real ONNX models that are small enough to make and run in a millisecond.

use lookalike::domain::Width;
use lookalike::model::{Graph, Model, Precision, Recipe, Value, projection};
use lookalike::picture::{Preprocess, Resize};

pub const SIDE: usize = 16;
pub const SQUEEZE: Resize = Resize::Squeeze { width: SIDE as u32, height: SIDE as u32 };

/// The model `tiny`: a projection of the picture's 16x16 pixels. Each seed has its own fingerprint.
pub fn tiny(bits: usize, seed: u64) -> Model {
    let (graph, outputs) = tiny_graph(bits, seed);
    Model::new(graph, &outputs, recipe(bits, SQUEEZE))
}

pub fn tiny_graph(bits: usize, seed: u64) -> (Graph, Value) {
    let mut graph = Graph::new(Some([SIDE; 2]));
    let flat = graph.op("Flatten", &[&graph.pixels()]);
    let outputs = graph.linear(&flat, &projection(3 * SIDE * SIDE, bits, seed), None);
    (graph, outputs)
}

pub fn recipe(bits: usize, resize: Resize) -> Recipe {
    Recipe {
        name: "tiny".into(),
        bits: Width::new(bits).unwrap(),
        preprocess: Preprocess { resize, mean: [0.5; 3], deviation: [0.5; 3] },
        precision: Precision::Fp32,
        method: "lsh".into(),
    }
}

//! Rewrites a model's graph for a GPU, as it is loaded. The model's file and fingerprint stay.

use std::collections::HashSet;

use itertools::Itertools;

use super::file::parse;
use super::graph::{describe_bytes, lengths};
use super::onnx::NodeProto;
use super::onnx::tensor_proto::DataType;
use super::{Graph, Model, Tensor, Value};
use crate::domain::Result;
use crate::picture::Preprocess;

const NORM: &str = "LayerNormalization";
const FUSED_NORM: &str = "SkipLayerNormalization";

impl Model {
    /// An ONNX file that takes `[batch, height, width, 3]` bytes, a quarter of the floats' size.
    ///
    /// A transformer that Lookalike wrote runs in fp16. Any other network keeps its precision,
    /// because nothing shows that its values stay within the range of fp16.
    pub fn for_gpu(&self) -> Result<Vec<u8>> {
        let mut graph = Graph::reopen(parse(self.to_bytes())?);
        let floats = graph.take_bytes(&self.card().preprocess);
        if graph.file.producer_name() == env!("CARGO_PKG_NAME") {
            graph.fuse_residuals();
            graph.halve(&floats);
        }
        let outputs = std::mem::take(&mut graph.graph.output);
        Ok(graph.encode(outputs))
    }
}

impl Graph {
    /// Puts the normalisation in front of the network. Returns the bytes as floats.
    fn take_bytes(&mut self, preprocess: &Preprocess) -> Value {
        let (pixels, network) = (self.pixels(), std::mem::take(&mut self.graph.node));
        let bytes = self.fresh("bytes");
        self.graph.input[0] = describe_bytes(&bytes.0, &lengths(&self.graph.input[0]));

        let planes = self.transpose(&bytes, &[0, 3, 1, 2]);
        let floats = self.cast(&planes, DataType::Float);
        let [mean, scale] = [
            preprocess.mean.map(|mean| mean * 255.0),
            preprocess.deviation.map(|deviation| 1.0 / (deviation * 255.0)),
        ]
        .map(|levels| self.floats(&Tensor::new([3, 1, 1], levels.into())));
        let centred = self.op("Sub", &[&floats, &mean]);
        self.op("Mul", &[&centred, &scale]);
        self.last_node().output = vec![pixels.0];
        self.graph.node.extend(network);
        floats
    }

    /// Does a bias, a residual connection and the normalisation after them in one pass over memory.
    fn fuse_residuals(&mut self) {
        let nodes = std::mem::take(&mut self.graph.node);
        let uses = nodes.iter().flat_map(|node| &node.input).counts();
        let mut rest = &nodes[..];
        while let [first, others @ ..] = rest {
            match rest {
                [product, biased, sum, norm, after @ ..]
                    if [product, biased, sum, norm].map(NodeProto::op_type)
                        == ["MatMul", "Add", "Add", NORM]
                        && biased.input[0] == product.output[0]
                        && sum.input[1] == biased.output[0]
                        && norm.input[0] == sum.output[0]
                        && uses[&biased.output[0]] == 1 =>
                {
                    let inputs = [
                        &biased.input[0],
                        &sum.input[0],
                        &norm.input[1],
                        &norm.input[2],
                        &biased.input[1],
                    ];
                    self.graph.node.push(product.clone());
                    self.op(&format!("com.microsoft.{FUSED_NORM}"), &[]);
                    let fused = self.last_node();
                    fused.input = inputs.map(String::clone).into();
                    fused.output =
                        [&norm.output[0], "", "", &sum.output[0]].map(String::from).into();
                    fused.attribute = norm.attribute.clone();
                    rest = after;
                }
                _ => {
                    self.graph.node.push(first.clone());
                    rest = others;
                }
            }
        }
    }

    /// Computes in fp16 from `start` to the last layer normalisation. What follows is small, and
    /// decides the signs. The runtime folds the casts of constants as it loads the graph.
    fn halve(&mut self, start: &Value) {
        let is_norm = |node: &NodeProto| [NORM, FUSED_NORM].contains(&node.op_type());
        let Some(last) = self.graph.node.iter().rposition(is_norm) else { return };
        let mut halved = HashSet::new();
        for (index, mut node) in std::mem::take(&mut self.graph.node).into_iter().enumerate() {
            let floats = match node.op_type() {
                _ if index > last => 0,
                _ if !node.input.iter().any(|name| *name == start.0 || halved.contains(name)) => 0,
                "Pad" | "Reshape" | "Slice" | "Transpose" => 1,
                "Add" | "Sub" | "Mul" | "Conv" | "MatMul" | "BiasGelu" | "MultiHeadAttention"
                | NORM | FUSED_NORM => node.input.len(),
                _ => 0,
            };
            for (place, name) in node.input.iter_mut().enumerate() {
                let kind = match (place < floats, halved.contains(name)) {
                    (true, false) if !name.is_empty() => DataType::Float16,
                    (false, true) => DataType::Float,
                    _ => continue,
                };
                *name = self.cast(&Value(name.clone()), kind).0;
            }
            if floats > 0 {
                halved.extend(node.output.iter().filter(|name| !name.is_empty()).cloned());
            }
            self.graph.node.push(node);
        }
        for index in 0..self.graph.output.len() {
            let output = Value(self.graph.output[index].name().into());
            if halved.contains(&output.0) {
                self.graph.output[index].name = Some(self.cast(&output, DataType::Float).0);
            }
        }
    }

    fn last_node(&mut self) -> &mut NodeProto {
        self.graph.node.last_mut().expect("an operator was just added")
    }
}

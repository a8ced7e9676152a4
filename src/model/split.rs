//! Cuts a model in two at its embedding, so that the costly half can be cached.

use std::collections::HashSet;

use super::onnx::{GraphProto, ModelProto, NodeProto};
use super::{Graph, Model, Value};
use crate::domain::Result;

impl Graph {
    /// An ONNX file of this graph as it stood when `embedding` was added. What came later leaves no
    /// trace in it, so models that share a backbone give the same bytes.
    pub fn trunk(&self, embedding: &Value) -> Vec<u8> {
        let (before, after) = self.cut(embedding);
        let (kept, dropped) = (inputs(before), inputs(after));
        let needed = |name: &str| kept.contains(name) || !dropped.contains(name);
        let constants = self.graph.initializer.iter().filter(|tensor| needed(tensor.name()));
        let graph = GraphProto {
            name: Some("trunk".into()),
            node: before.to_vec(),
            initializer: constants.cloned().collect(),
            sparse_initializer: self.graph.sparse_initializer.clone(),
            input: self.graph.input.iter().filter(|input| needed(input.name())).cloned().collect(),
            ..Default::default()
        };
        let file = ModelProto { metadata_props: Vec::new(), ..self.file.clone() };
        Self::assemble(file, graph).finish(&[embedding])
    }

    /// An ONNX file from `embedding` to `output`.
    fn head(&self, embedding: &Value, output: &Value) -> Vec<u8> {
        let mut needed = HashSet::from([output.0.as_str()]);
        let mut nodes = Vec::new();
        for node in self.cut(embedding).1.iter().rev() {
            if node.output.iter().any(|name| needed.contains(name.as_str())) {
                needed.extend(node.input.iter().map(String::as_str));
                nodes.push(node.clone());
            }
        }
        nodes.reverse();
        let constants = self.graph.initializer.iter().filter(|t| needed.contains(t.name()));
        let graph = GraphProto {
            name: Some("head".into()),
            node: nodes,
            initializer: constants.cloned().collect(),
            input: vec![super::graph::describe(&embedding.0, None)],
            ..Default::default()
        };
        Self::assemble(self.file.clone(), graph).finish(&[output])
    }

    fn assemble(file: ModelProto, graph: GraphProto) -> Self {
        Self::reopen(ModelProto { graph: Some(graph), ..file })
    }

    /// The nodes up to the one that computes `value`, and those after it.
    fn cut(&self, value: &Value) -> (&[NodeProto], &[NodeProto]) {
        let place = self.graph.node.iter().position(|node| node.output.contains(&value.0));
        self.graph.node.split_at(place.map_or(0, |place| place + 1))
    }
}

impl Model {
    /// Two ONNX files that, run one after the other, are this model: from pixels to the embedding,
    /// and from there to the outputs.
    pub fn halves(&self) -> Result<[Vec<u8>; 2]> {
        let (graph, embedding) = self.backbone()?;
        let output = graph.graph.output.first().map(|output| output.name()).unwrap_or_default();
        Ok([graph.trunk(&embedding), graph.head(&embedding, &Value(output.into()))])
    }
}

fn inputs(nodes: &[NodeProto]) -> HashSet<&str> {
    nodes.iter().flat_map(|node| &node.input).map(String::as_str).collect()
}

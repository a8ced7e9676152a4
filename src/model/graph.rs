//! A builder of ONNX graphs that take a batch of pictures.

use prost::Message;

use super::Tensor;
use super::onnx::attribute_proto::AttributeType;
use super::onnx::tensor_proto::DataType;
use super::onnx::tensor_shape_proto::{Dimension, dimension};
use super::onnx::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    TensorShapeProto, TypeProto, ValueInfoProto, type_proto,
};

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;

/// A tensor that flows through a [`Graph`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value(pub(super) String);

impl Value {
    /// Holds the place of an optional input that is left out.
    pub fn absent() -> Self {
        Self(String::new())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Attribute<'a> {
    Int(i64),
    Ints(&'a [i64]),
    Float(f32),
    Text(&'a str),
}

/// An ONNX graph under construction, in opset 17. Its one input is `[batch, 3, height, width]`.
#[derive(Clone)]
pub struct Graph {
    /// The file around the graph, whose own `graph` is empty until the end.
    file: ModelProto,
    graph: GraphProto,
    size: Option<[usize; 2]>,
}

impl Graph {
    /// A graph for pictures of this height and width, or of any.
    pub fn new(size: Option<[usize; 2]>) -> Self {
        let [height, width] =
            size.map_or([free("height"), free("width")], |sides| sides.map(fixed));
        let pixels = describe("pixels", Some(vec![free("batch"), fixed(3), height, width]));
        let file = ModelProto {
            ir_version: Some(IR_VERSION),
            producer_name: Some(env!("CARGO_PKG_NAME").into()),
            opset_import: vec![operator_set("", OPSET)],
            ..Default::default()
        };
        let graph =
            GraphProto { name: Some("encoder".into()), input: vec![pixels], ..Default::default() };
        Self { file, graph, size }
    }

    pub fn pixels(&self) -> Value {
        Value(self.graph.input[0].name().into())
    }

    /// The height and width of the input, where they are fixed.
    pub fn size(&self) -> Option<[usize; 2]> {
        self.size
    }

    pub fn op(&mut self, operator: &str, inputs: &[&Value]) -> Value {
        self.op_with(operator, inputs, &[])
    }

    /// Adds an operator with one output. One from outside the standard is named with its domain,
    /// as in `com.microsoft.BiasGelu`.
    pub fn op_with(
        &mut self,
        operator: &str,
        inputs: &[&Value],
        attributes: &[(&str, Attribute)],
    ) -> Value {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let imports = &mut self.file.opset_import;
        if !domain.is_empty() && imports.iter().all(|import| import.domain() != domain) {
            imports.push(operator_set(domain, 1));
        }
        let output = self.fresh(operator);
        self.graph.node.push(NodeProto {
            name: Some(output.0.clone()),
            op_type: Some(operator.into()),
            domain: Some(domain.into()),
            input: inputs.iter().map(|input| input.0.clone()).collect(),
            output: vec![output.0.clone()],
            attribute: attributes.iter().map(|&(name, value)| attribute(name, value)).collect(),
            ..Default::default()
        });
        output
    }

    pub fn floats(&mut self, tensor: &Tensor) -> Value {
        let bytes = tensor.values.iter().flat_map(|value| value.to_le_bytes());
        self.constant(DataType::Float, &tensor.shape, bytes.collect())
    }

    pub fn vector(&mut self, values: &[f32]) -> Value {
        self.floats(&Tensor::new([values.len()], values.to_vec()))
    }

    pub fn scalar(&mut self, value: f32) -> Value {
        self.floats(&Tensor::new([], vec![value]))
    }

    pub fn ints(&mut self, values: &[i64]) -> Value {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes());
        self.constant(DataType::Int64, &[values.len()], bytes.collect())
    }

    pub fn int(&mut self, value: i64) -> Value {
        self.constant(DataType::Int64, &[], value.to_le_bytes().into())
    }

    /// A dense layer on the last axis. `weight` is `[outputs, inputs]`, as PyTorch keeps it.
    pub fn linear(&mut self, input: &Value, weight: &Tensor, bias: Option<&[f32]>) -> Value {
        let weight = self.floats(&weight.transposed());
        let product = self.op("MatMul", &[input, &weight]);
        let Some(bias) = bias else { return product };
        let bias = self.vector(bias);
        self.op("Add", &[&product, &bias])
    }

    /// In `shape`, 0 keeps the length of that axis and -1 takes whatever is left.
    pub fn reshape(&mut self, input: &Value, shape: &[i64]) -> Value {
        let shape = self.ints(shape);
        self.op("Reshape", &[input, &shape])
    }

    pub fn transpose(&mut self, input: &Value, axes: &[i64]) -> Value {
        self.op_with("Transpose", &[input], &[("perm", Attribute::Ints(axes))])
    }

    /// The positions from `start` up to `end` along one axis.
    pub fn slice(&mut self, input: &Value, axis: i64, start: i64, end: i64) -> Value {
        let [start, end, axis] = [start, end, axis].map(|bound| self.ints(&[bound]));
        self.op("Slice", &[input, &start, &end, &axis])
    }

    /// An ONNX file with these outputs, in order, and no card.
    pub fn finish(self, outputs: &[&Value]) -> Vec<u8> {
        let outputs = outputs.iter().map(|output| describe(&output.0, None)).collect();
        self.into_file(outputs).encode_to_vec()
    }

    fn into_file(self, output: Vec<ValueInfoProto>) -> ModelProto {
        ModelProto { graph: Some(GraphProto { output, ..self.graph }), ..self.file }
    }

    pub(super) fn constant(&mut self, kind: DataType, shape: &[usize], bytes: Vec<u8>) -> Value {
        let value = self.fresh("constant");
        self.graph.initializer.push(TensorProto {
            name: Some(value.0.clone()),
            data_type: Some(kind.into()),
            dims: shape.iter().map(|&length| length as i64).collect(),
            raw_data: Some(bytes.into()),
            ..Default::default()
        });
        value
    }

    /// A graph only grows, so its size is a number that no earlier name has used.
    fn fresh(&self, kind: &str) -> Value {
        Value(format!("lookalike/{kind}_{}", self.graph.node.len() + self.graph.initializer.len()))
    }
}

fn operator_set(domain: &str, version: i64) -> OperatorSetIdProto {
    OperatorSetIdProto { domain: Some(domain.into()), version: Some(version) }
}

fn fixed(length: usize) -> Dimension {
    Dimension { value: Some(dimension::Value::DimValue(length as i64)), denotation: None }
}

fn free(name: &str) -> Dimension {
    Dimension { value: Some(dimension::Value::DimParam(name.into())), denotation: None }
}

fn describe(name: &str, shape: Option<Vec<Dimension>>) -> ValueInfoProto {
    let tensor = type_proto::Tensor {
        elem_type: Some(DataType::Float.into()),
        shape: shape.map(|dim| TensorShapeProto { dim }),
    };
    let kind = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), denotation: None };
    ValueInfoProto { name: Some(name.into()), r#type: Some(kind), ..Default::default() }
}

fn attribute(name: &str, value: Attribute) -> AttributeProto {
    let of = |kind: AttributeType| AttributeProto {
        name: Some(name.into()),
        r#type: Some(kind.into()),
        ..Default::default()
    };
    match value {
        Attribute::Int(int) => AttributeProto { i: Some(int), ..of(AttributeType::Int) },
        Attribute::Ints(ints) => AttributeProto { ints: ints.into(), ..of(AttributeType::Ints) },
        Attribute::Float(float) => AttributeProto { f: Some(float), ..of(AttributeType::Float) },
        Attribute::Text(text) => {
            AttributeProto { s: Some(text.to_owned().into()), ..of(AttributeType::String) }
        }
    }
}

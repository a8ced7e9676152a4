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
const PREFIX: &str = "lookalike/";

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
    pub(super) file: ModelProto,
    pub(super) graph: GraphProto,
    /// The highest number in any name so far.
    named: u64,
}

impl Graph {
    /// A graph for pictures of this height and width, or of any.
    pub fn new(size: Option<[usize; 2]>) -> Self {
        let (height, width) = size.map(<(usize, usize)>::from).unzip();
        let pixels = describe_pixels("pixels", None, height, width);
        let file = ModelProto {
            ir_version: Some(IR_VERSION),
            producer_name: Some(env!("CARGO_PKG_NAME").into()),
            opset_import: vec![operator_set("", OPSET)],
            ..Default::default()
        };
        let graph =
            GraphProto { name: Some("encoder".into()), input: vec![pixels], ..Default::default() };
        Self { file, graph, named: 0 }
    }

    /// Goes on with a graph that was finished before.
    pub(super) fn reopen(mut file: ModelProto) -> Self {
        let graph = file.graph.take().unwrap_or_default();
        let computed = graph.node.iter().flat_map(|node| &node.output).map(String::as_str);
        let names = computed.chain(graph.initializer.iter().map(TensorProto::name));
        let number = |name: &str| name.strip_prefix(PREFIX)?.rsplit_once('_')?.1.parse().ok();
        let named = names.filter_map(number).max().map_or(0, |named: u32| named.into());
        Self { file, graph, named }
    }

    pub fn pixels(&self) -> Value {
        Value(self.graph.input[0].name().into())
    }

    /// The height and width of the input, where they are fixed.
    pub fn size(&self) -> Option<[usize; 2]> {
        let [_, _, height, width] = lengths(&self.graph.input[0])[..] else { return None };
        Some([height?, width?])
    }

    /// The size of a batch, where it is fixed.
    pub fn batch(&self) -> Option<usize> {
        *lengths(&self.graph.input[0]).first()?
    }

    /// Fixes the batch at one picture, so that nothing can pass from one picture to another.
    pub fn isolate_pictures(&mut self) {
        let input = &mut self.graph.input[0];
        let lengths = lengths(input);
        *input = describe_pixels(input.name(), Some(1), lengths[2], lengths[3]);
    }

    /// Names the floats that a projection turns into bits, for [`super::Model::backbone`].
    pub fn mark_embedding(&mut self, embedding: &Value) {
        self.file.metadata_props.push(super::file::entry(super::file::EMBEDDING, &embedding.0));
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
        self.encode(outputs)
    }

    /// An ONNX file whose one output is `[batch, bits]`.
    pub(super) fn finish_as_encoder(self, outputs: &Value, bits: usize) -> Vec<u8> {
        let shape = vec![axis("batch", self.batch()), axis("bits", Some(bits))];
        self.encode(vec![describe(&outputs.0, Some(shape))])
    }

    pub(super) fn encode(self, output: Vec<ValueInfoProto>) -> Vec<u8> {
        ModelProto { graph: Some(GraphProto { output, ..self.graph }), ..self.file }.encode_to_vec()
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

    pub(super) fn fresh(&mut self, kind: &str) -> Value {
        self.named += 1;
        Value(format!("{PREFIX}{kind}_{}", self.named))
    }
}

fn operator_set(domain: &str, version: i64) -> OperatorSetIdProto {
    OperatorSetIdProto { domain: Some(domain.into()), version: Some(version) }
}

pub(super) fn tensor_type(value: &ValueInfoProto) -> Option<&type_proto::Tensor> {
    match value.r#type.as_ref()?.value.as_ref()? {
        type_proto::Value::TensorType(tensor) => Some(tensor),
        _ => None,
    }
}

/// The length of each axis, where it is fixed.
pub(super) fn lengths(value: &ValueInfoProto) -> Vec<Option<usize>> {
    let length = |axis: &Dimension| match axis.value {
        Some(dimension::Value::DimValue(length @ 1..)) => Some(length as usize),
        _ => None,
    };
    let shape = tensor_type(value).and_then(|tensor| tensor.shape.as_ref());
    shape.map(|shape| shape.dim.iter().map(length).collect()).unwrap_or_default()
}

fn axis(name: &str, length: Option<usize>) -> Dimension {
    let value = match length {
        Some(length) => dimension::Value::DimValue(length as i64),
        None => dimension::Value::DimParam(name.into()),
    };
    Dimension { value: Some(value), denotation: None }
}

pub(super) fn describe_pixels(
    name: &str,
    batch: Option<usize>,
    height: Option<usize>,
    width: Option<usize>,
) -> ValueInfoProto {
    let axes = [("batch", batch), ("colour", Some(3)), ("height", height), ("width", width)];
    describe(name, Some(axes.map(|(name, length)| axis(name, length)).into()))
}

/// Rows of RGB bytes, for the pictures whose planes have these `lengths`.
pub(super) fn describe_bytes(name: &str, lengths: &[Option<usize>]) -> ValueInfoProto {
    let axes = [("batch", 0), ("height", 2), ("width", 3), ("colour", 1)];
    let shape = axes.map(|(name, place)| axis(name, lengths.get(place).copied().flatten()));
    describe_as(DataType::Uint8, name, Some(shape.into()))
}

pub(super) fn describe(name: &str, shape: Option<Vec<Dimension>>) -> ValueInfoProto {
    describe_as(DataType::Float, name, shape)
}

fn describe_as(element: DataType, name: &str, shape: Option<Vec<Dimension>>) -> ValueInfoProto {
    let tensor = type_proto::Tensor {
        elem_type: Some(element.into()),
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

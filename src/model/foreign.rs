//! ONNX files that other tools wrote, adapted to the input and output that we expect.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use super::Attribute::Int;
use super::file::{lookup, parse};
use super::graph::{describe_pixels, lengths, tensor_type};
use super::onnx::tensor_proto::{DataLocation, DataType};
use super::onnx::{GraphProto, NodeProto, TensorProto};
use super::{Graph, Precision, Value};
use crate::domain::{Context, Error, Result};

/// The first version of the format in which constants need not be listed as inputs.
const MIN_IR_VERSION: i64 = 4;
/// Protobuf's limit, less room for a projection.
const MAX_BYTES: u64 = 1500 << 20;

impl Graph {
    /// The network in any ONNX file that takes colour pictures, and its output as
    /// `[batch, features]` floats. `output` chooses among several.
    pub fn import(path: &Path, output: Option<&str>) -> Result<(Self, Value)> {
        let mut room = MAX_BYTES;
        spend(&mut room, fs::metadata(path)?.len())?;
        let mut graph = Self::reopen(parse(fs::read(path)?.into())?);
        let mut tensors = Vec::new();
        collect_tensors(&mut graph.graph, &mut tensors);
        for tensor in tensors {
            inline(tensor, &path.with_file_name(""), &mut room)?;
        }
        graph.file.ir_version = graph.file.ir_version.max(Some(MIN_IR_VERSION));
        graph.file.metadata_props.retain(|entry| !entry.key().starts_with("lookalike."));
        graph.adapt_input()?;
        let output = graph.choose_output(output)?;
        let output = graph.cast(&output, DataType::Float);
        let output = graph.op("Flatten", &[&output]);
        Ok((graph, output))
    }

    /// The lowest precision that the network computes in.
    pub fn precision(&self) -> Precision {
        let quantised = |node: &NodeProto| {
            ["Quantize", "Integer", "QLinear", "NBits"].iter().any(|n| node.op_type().contains(n))
        };
        let half = |tensor: &TensorProto| tensor.data_type() == i32::from(DataType::Float16);
        if self.graph.node.iter().any(quantised) {
            Precision::Int8
        } else if self.graph.initializer.iter().any(half) {
            Precision::Fp16
        } else {
            Precision::Fp32
        }
    }

    pub(super) fn cast(&mut self, value: &Value, to: DataType) -> Value {
        self.op_with("Cast", &[value], &[("to", Int(to as i64))])
    }

    /// Puts an input of planar 32-bit floats in front of the network's own.
    fn adapt_input(&mut self) -> Result<()> {
        let constants: HashSet<_> = self.graph.initializer.iter().map(TensorProto::name).collect();
        self.graph.input.retain(|input| !constants.contains(input.name()));
        let [input] = &self.graph.input.clone()[..] else {
            return Err(Error::invalid(format!(
                "it has {} inputs; export it with one, the pictures",
                self.graph.input.len()
            )));
        };
        let element = tensor_type(input).and_then(|tensor| tensor.elem_type().try_into().ok());
        let Some(element @ (DataType::Float | DataType::Float16 | DataType::Double)) = element
        else {
            return Err(Error::invalid("its input is not floats; export it to take floats"));
        };
        let (axes, batch, height, width) = match lengths(input)[..] {
            [batch, Some(3), height, width] => ([0, 1, 2, 3], batch, height, width),
            [batch, height, width, Some(3)] => ([0, 2, 3, 1], batch, height, width),
            [batch, None, height, width] => ([0, 1, 2, 3], batch, height, width),
            _ => {
                return Err(Error::invalid(
                    "its input is neither [batch, 3, height, width] nor [batch, height, width, 3]; \
                     export it to take colour pictures",
                ));
            }
        };
        let own_nodes = std::mem::take(&mut self.graph.node);
        let pixels = self.fresh("pixels");
        self.graph.input = vec![describe_pixels(&pixels.0, batch, height, width)];
        let arranged = self.transpose(&pixels, &axes);
        self.cast(&arranged, element);
        self.graph.node[1].output = vec![input.name().into()];
        self.graph.node.extend(own_nodes);
        Ok(())
    }

    fn choose_output(&self, wanted: Option<&str>) -> Result<Value> {
        let names: Vec<_> = self.graph.output.iter().map(|output| output.name()).collect();
        match (wanted, &names[..]) {
            (None, &[name]) => Ok(Value(name.into())),
            (Some(name), _) if names.contains(&name) => Ok(Value(name.into())),
            _ => Err(Error::invalid(format!(
                "its outputs are {}; choose one with --output",
                names.join(", ")
            ))),
        }
    }
}

fn collect_tensors<'a>(graph: &'a mut GraphProto, tensors: &mut Vec<&'a mut TensorProto>) {
    tensors.extend(&mut graph.initializer);
    for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
        tensors.extend(attribute.t.iter_mut().chain(&mut attribute.tensors));
        for nested in attribute.g.iter_mut().chain(&mut attribute.graphs) {
            collect_tensors(nested, tensors);
        }
    }
}

/// Brings in weights that lie in a file beside the graph, as PyTorch leaves them by default.
fn inline(tensor: &mut TensorProto, folder: &Path, room: &mut u64) -> Result<()> {
    if tensor.data_location() != DataLocation::External {
        return Ok(());
    }
    let entries = std::mem::take(&mut tensor.external_data);
    let location = Path::new(lookup(&entries, "location").unwrap_or_default());
    let number = |key| lookup(&entries, key).and_then(|text| text.parse::<u64>().ok());
    let mut read = || {
        if !location.components().all(|c| matches!(c, Component::Normal(_) | Component::CurDir)) {
            return Err(Error::invalid("that is outside the model's folder"));
        }
        let mut file = File::open(folder.join(location))?;
        let offset = file.seek(SeekFrom::Start(number("offset").unwrap_or(0)))?;
        let length = number("length").unwrap_or(file.metadata()?.len().saturating_sub(offset));
        spend(room, length)?;
        let mut bytes = vec![0; length as usize];
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = read().context(|| format!("it keeps weights in {}", location.display()))?;
    tensor.raw_data = Some(bytes.into());
    tensor.data_location = None;
    Ok(())
}

fn spend(room: &mut u64, bytes: u64) -> Result<()> {
    *room = room.checked_sub(bytes).ok_or_else(|| {
        Error::invalid(format!("a model is one file of at most {} MiB", MAX_BYTES >> 20))
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::super::file::entry;
    use super::super::onnx::ModelProto;
    use super::*;

    /// Imports a graph that adds a constant, four bytes of which it says are in `location`.
    fn import_with_weights_in(location: &str) -> Result<Graph> {
        let mut graph = Graph::new(Some([2, 2]));
        let constant = graph.scalar(0.0);
        let sum = graph.op("Add", &[&graph.pixels(), &constant]);
        let mut file: ModelProto = parse(graph.finish(&[&sum]).into())?;
        let tensor = &mut file.graph.as_mut().unwrap().initializer[0];
        tensor.raw_data = None;
        tensor.set_data_location(DataLocation::External);
        tensor.external_data =
            vec![entry("location", location), entry("offset", "2"), entry("length", "4")];

        let root = tempfile::tempdir()?;
        let path = root.path().join("model/graph.onnx");
        fs::create_dir(root.path().join("model"))?;
        fs::write(&path, file.encode_to_vec())?;
        fs::write(path.with_file_name("weights"), "abcdefgh")?;
        fs::write(root.path().join("private"), "abcdefgh")?;
        Ok(Graph::import(&path, None)?.0)
    }

    #[test]
    fn weights_are_read_from_the_models_own_folder_only() {
        let graph = import_with_weights_in("weights").unwrap();
        assert_eq!(graph.graph.initializer[0].raw_data(), b"cdef");
        let refusal = |location| import_with_weights_in(location).err().unwrap().to_string();
        assert!(refusal("../private").contains("outside the model's folder"));
        assert!(refusal("missing").contains("it keeps weights in missing"));
    }
}

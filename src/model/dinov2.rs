//! DINOv2-small (Oquab et al., 2023), a vision transformer, as a part of a graph.

use super::Attribute::{Float, Int, Ints, Text};
use super::{Graph, Source, Tensor, Value, Weights};
use crate::domain::{Progress, Result};

const LAYERS: usize = 12;
const HEADS: i64 = 6;
const WIDTH: i64 = Dinov2::FEATURES as i64;
/// The side of the grid of patches that the published position embeddings are for.
const TRAINED_GRID: usize = 37;
const NORM_EPSILON: f32 = 1e-6;

/// The backbone. It reads a graph's pixels, whose sides are multiples of [`Self::PATCH`].
pub struct Dinov2 {
    weights: Weights,
    linear: fn(&mut Graph, &Value, &Tensor, Option<&[f32]>) -> Value,
}

/// The backbone's outputs, after its final normalisation.
pub struct Tokens {
    /// `[batch, FEATURES]`
    pub class: Value,
    /// `[batch, FEATURES, height / PATCH, width / PATCH]`
    pub grid: Value,
}

/// Which tokens a layer computes.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    All,
    Class,
}

struct Dense {
    weight: Tensor,
    bias: Vec<f32>,
}

impl Dinov2 {
    pub const SOURCE: Source = Source {
        repo: "facebook/dinov2-small",
        sha256: "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    };
    pub const FEATURES: usize = 384;
    pub const PATCH: usize = 14;

    pub fn fetch(progress: &dyn Progress) -> Result<Self> {
        Ok(Self { weights: Weights::fetch(&Self::SOURCE, progress)?, linear: Graph::linear })
    }

    /// The backbone with its dense layers in 8-bit integers. Rounding magnifies small differences,
    /// so a change that is harmless in floats, such as folding a scale, changes its codes.
    pub(super) fn int8(self) -> Self {
        Self { linear: Graph::int8_linear, ..self }
    }

    /// [`Tokens::class`] alone, which spares most of the last layer.
    pub fn class_token(&self, graph: &mut Graph) -> Result<Value> {
        let patches = self.patches(graph)?;
        let class = self.transform(graph, &patches, Keep::Class)?;
        Ok(graph.reshape(&class, &[0, WIDTH]))
    }

    pub fn tokens(&self, graph: &mut Graph) -> Result<Tokens> {
        let patches = self.patches(graph)?;
        let tokens = self.transform(graph, &patches, Keep::All)?;
        let class = graph.slice(&tokens, 1, 0, 1);
        let grid = graph.slice(&tokens, 1, 1, i64::MAX);
        let grid = graph.transpose(&grid, &[0, 2, 1]);
        let shape = graph.op("Shape", &[&patches]);
        Ok(Tokens {
            class: graph.reshape(&class, &[0, WIDTH]),
            grid: graph.op("Reshape", &[&grid, &shape]),
        })
    }

    /// The grid of embedded patches.
    fn patches(&self, graph: &mut Graph) -> Result<Value> {
        let Dense { weight, bias } = self.dense("embeddings.patch_embeddings.projection")?;
        let inputs = [&graph.pixels(), &graph.floats(&weight), &graph.vector(&bias)];
        Ok(graph.op_with("Conv", &inputs, &[("strides", Ints(&[Self::PATCH as i64; 2]))]))
    }

    fn transform(&self, graph: &mut Graph, patches: &Value, last: Keep) -> Result<Value> {
        let mut tokens = self.sequence(graph, patches)?;
        for index in 0..LAYERS {
            let layer = format!("encoder.layer.{index}");
            let keep = if index == LAYERS - 1 { last } else { Keep::All };
            tokens = self.attention(graph, &layer, &tokens, keep)?;
            tokens = self.perceptron(graph, &layer, &tokens)?;
        }
        self.norm(graph, "layernorm", &tokens)
    }

    /// The class token and then the patches, each with its position added: `[batch, tokens, WIDTH]`.
    fn sequence(&self, graph: &mut Graph, patches: &Value) -> Result<Value> {
        let positions = self.weights.tensor("embeddings.position_embeddings")?.values;
        let (class_position, positions) = positions.split_at(Self::FEATURES);
        let positions = resample(graph, positions, patches);
        let class = self.weights.tensor("embeddings.cls_token")?.values;
        let class = class.iter().zip(class_position).map(|(token, position)| token + position);
        let class = graph.floats(&Tensor::new([1, 1, Self::FEATURES], class.collect()));
        let offsets = graph.op_with("Concat", &[&class, &positions], &[("axis", Int(1))]);

        let patches = flatten(graph, patches);
        let room_for_class = graph.ints(&[0, 1, 0, 0, 0, 0]);
        let tokens = graph.op("Pad", &[&patches, &room_for_class]);
        Ok(graph.op("Add", &[&tokens, &offsets]))
    }

    fn attention(
        &self,
        graph: &mut Graph,
        layer: &str,
        input: &Value,
        keep: Keep,
    ) -> Result<Value> {
        let part = |name| self.dense(&format!("{layer}.attention.{name}"));
        let (query, key) = (part("attention.query")?, part("attention.key")?);
        let (value, mut output) = (part("attention.value")?, part("output.dense")?);
        // Softmax ignores the key's bias; and its weights sum to one, so the value's passes through.
        for (bias, row) in output.bias.iter_mut().zip(output.weight.rows()) {
            *bias += row.iter().zip(&value.bias).map(|(weight, bias)| weight * bias).sum::<f32>();
        }
        let output = output.scaled(&self.weights.tensor(&format!("{layer}.layer_scale1.lambda1"))?);

        let normed = self.norm(graph, &format!("{layer}.norm1"), input)?;
        let [input, asking] = [input, &normed].map(|tokens| match keep {
            Keep::All => tokens.clone(),
            Keep::Class => graph.slice(tokens, 1, 0, 1),
        });
        let inputs = [
            &(self.linear)(graph, &asking, &query.weight, Some(&query.bias)),
            &(self.linear)(graph, &normed, &key.weight, None),
            &(self.linear)(graph, &normed, &value.weight, None),
        ];
        let mixed = graph.op_with(
            "com.microsoft.MultiHeadAttention",
            &inputs,
            &[("num_heads", Int(HEADS))],
        );
        let change = (self.linear)(graph, &mixed, &output.weight, Some(&output.bias));
        Ok(graph.op("Add", &[&input, &change]))
    }

    fn perceptron(&self, graph: &mut Graph, layer: &str, input: &Value) -> Result<Value> {
        let widen = self.dense(&format!("{layer}.mlp.fc1"))?;
        let scale = self.weights.tensor(&format!("{layer}.layer_scale2.lambda1"))?;
        let narrow = self.dense(&format!("{layer}.mlp.fc2"))?.scaled(&scale);

        let normed = self.norm(graph, &format!("{layer}.norm2"), input)?;
        let inputs =
            [&(self.linear)(graph, &normed, &widen.weight, None), &graph.vector(&widen.bias)];
        let hidden = graph.op("com.microsoft.BiasGelu", &inputs);
        let change = (self.linear)(graph, &hidden, &narrow.weight, Some(&narrow.bias));
        Ok(graph.op("Add", &[input, &change]))
    }

    fn norm(&self, graph: &mut Graph, name: &str, input: &Value) -> Result<Value> {
        let Dense { weight, bias } = self.dense(name)?;
        let inputs = [input, &graph.floats(&weight), &graph.vector(&bias)];
        Ok(graph.op_with("LayerNormalization", &inputs, &[("epsilon", Float(NORM_EPSILON))]))
    }

    fn dense(&self, name: &str) -> Result<Dense> {
        Ok(Dense {
            weight: self.weights.tensor(&format!("{name}.weight"))?,
            bias: self.weights.tensor(&format!("{name}.bias"))?.values,
        })
    }
}

impl Dense {
    /// The layer with a scale on each of its outputs folded in.
    fn scaled(mut self, scales: &Tensor) -> Self {
        let inputs = self.weight.row_len();
        let rows = self.weight.values.chunks_exact_mut(inputs).zip(&mut self.bias);
        for ((row, bias), scale) in rows.zip(&scales.values) {
            row.iter_mut().for_each(|weight| *weight *= scale);
            *bias *= scale;
        }
        self
    }
}

/// The trained positions, resampled to the grid of `patches` as PyTorch's bicubic does. Where the
/// graph's size is fixed, the runtime computes this once, as it loads.
fn resample(graph: &mut Graph, positions: &[f32], patches: &Value) -> Value {
    let by_place = Tensor::new([TRAINED_GRID * TRAINED_GRID, Dinov2::FEATURES], positions.into());
    let shape = [1, Dinov2::FEATURES, TRAINED_GRID, TRAINED_GRID];
    let trained = graph.floats(&Tensor::new(shape, by_place.transposed().values));
    let grid = match graph.size() {
        Some(sides) => graph.ints(&sides.map(|side| (side / Dinov2::PATCH) as i64)),
        None => graph.op_with("Shape", &[patches], &[("start", Int(2))]),
    };
    let leading = graph.ints(&[1, WIDTH]);
    let sizes = graph.op_with("Concat", &[&leading, &grid], &[("axis", Int(0))]);
    let inputs = [&trained, &Value::absent(), &Value::absent(), &sizes];
    let resized = graph.op_with("Resize", &inputs, &[("mode", Text("cubic"))]);
    flatten(graph, &resized)
}

/// From `[batch, WIDTH, rows, columns]` to `[batch, rows * columns, WIDTH]`.
fn flatten(graph: &mut Graph, grid: &Value) -> Value {
    let flat = graph.reshape(grid, &[0, WIDTH, -1]);
    graph.transpose(&flat, &[0, 2, 1])
}

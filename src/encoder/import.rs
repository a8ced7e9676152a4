//! Makes a model of a user's own ONNX file, after trying it on sample pictures.

use std::path::Path;

use super::network::sizes;
use super::{Options, Session};
use crate::domain::{Code, Context, Error, Progress, Result, Width};
use crate::model::{Graph, Model, Recipe, Tensor, Value, projection};
use crate::picture::{Preprocess, Resize, sketch};

const SAMPLES: u64 = 4;
/// Bounds the time that a projection takes to make, and its size.
const MAX_FEATURES: usize = 32_768;
/// The relative difference between two runs that rounding can explain.
const TOLERANCE: f32 = 1e-4;

/// What an ONNX file does not say about itself.
#[derive(Clone, Debug)]
pub struct Import {
    pub name: String,
    /// Which output to use, where there are several.
    pub output: Option<String>,
    /// `None` squeezes pictures to the size that the file fixes.
    pub resize: Option<Resize>,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
    /// Projects the output to this width. With `None`, each output is a bit.
    pub bits: Option<Width>,
    pub seed: u64,
}

impl Import {
    pub fn run(self, path: &Path, progress: &dyn Progress) -> Result<Model> {
        self.wrap(path, progress).context(|| format!("cannot import {}", path.display()))
    }

    fn wrap(self, path: &Path, progress: &dyn Progress) -> Result<Model> {
        let (mut graph, embedding) = Graph::import(path, self.output.as_deref())?;
        let preprocess = self.preprocess(&graph)?;
        let embeddings = try_out(&mut graph, &embedding, &preprocess, progress)?;
        let (outputs, bits) = match self.bits {
            Some(bits) => (project(&mut graph, &embedding, &embeddings, bits, self.seed)?, bits),
            None => (embedding, width_of_signs(&embeddings)?),
        };
        let (name, precision) = (self.name, graph.precision());
        let recipe = Recipe { name, bits, preprocess, precision, method: "imported".into() };
        Ok(Model::new(graph, &outputs, recipe))
    }

    fn preprocess(&self, graph: &Graph) -> Result<Preprocess> {
        let side = |side| u32::try_from(side).unwrap_or(u32::MAX);
        let fixed = graph.size().map(|[height, width]| (side(width), side(height)));
        let squeeze = fixed.map(|(width, height)| Resize::Squeeze { width, height });
        let resize = self.resize.or(squeeze).ok_or_else(|| {
            Error::invalid("it takes pictures of any size; choose one with --resize")
        })?;
        resize.validate()?;
        if let Some((width, height)) = fixed.filter(|&fixed| sizes(&resize) != [fixed]) {
            return Err(Error::invalid(format!(
                "it takes only pictures of {width}x{height}; make --resize agree, or leave it out"
            )));
        }
        let Self { mean, deviation, .. } = *self;
        if !mean.iter().all(|m| m.is_finite()) || !deviation.iter().all(|d| d.is_normal()) {
            return Err(Error::invalid("the mean must be finite, and the deviation not zero"));
        }
        Ok(Preprocess { resize, mean, deviation })
    }
}

/// The embeddings of the samples. A network that mixes up a batch is given one picture at a time.
fn try_out(
    graph: &mut Graph,
    embedding: &Value,
    preprocess: &Preprocess,
    progress: &dyn Progress,
) -> Result<Tensor> {
    let onnx = graph.clone().finish(&[embedding]);
    let mut session = Session::new(&onnx, Options::default(), progress)?;
    let mut run = |seeds: std::ops::Range<u64>, (width, height): (u32, u32)| -> Result<Tensor> {
        let sample = |seed| sketch::draw(seed).resized(&Resize::Squeeze { width, height });
        let pixels = seeds.clone().flat_map(|seed| preprocess.tensor(&sample(seed))).collect();
        let pixels = Tensor::new([seeds.count(), 3, height as usize, width as usize], pixels);
        let outputs = session.run(&pixels).context(|| format!("on a sample of {width}x{height}"));
        Ok(outputs?.remove(0))
    };
    let size = preprocess.resize.size(1, 1);
    let alone: Vec<_> = (0..SAMPLES).map(|n| run(n..n + 1, size)).collect::<Result<_>>()?;
    let features = alone[0].row_len();
    let alone: Vec<f32> = alone.into_iter().flat_map(|row| row.values).collect();
    let mut same_length = alone.len() == SAMPLES as usize * features && features > 0;
    for other in sizes(&preprocess.resize) {
        same_length &= run(0..1, other)?.row_len() == features;
    }
    if !same_length {
        return Err(Error::invalid("its output varies in length; export it with a pooled one"));
    }
    if !agree(&run(0..1, size)?.values, &alone[..features]) {
        return Err(Error::invalid(
            "it gives one picture different outputs each time; export it after model.eval()",
        ));
    }
    if !run(0..SAMPLES, size).is_ok_and(|together| agree(&together.values, &alone)) {
        if graph.batch().is_some() {
            return Err(Error::invalid(
                "a picture's output depends on the others in its batch; export it after \
                 model.eval(), or with a batch of one",
            ));
        }
        graph.isolate_pictures();
    }
    if alone.chunks(features).all(|row| row == &alone[..features]) {
        return Err(Error::invalid("it gives every picture the same output; check its weights"));
    }
    Ok(Tensor::new([SAMPLES as usize, features], alone))
}

fn agree(a: &[f32], b: &[f32]) -> bool {
    let error: f32 = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum();
    a.len() == b.len() && error <= TOLERANCE.powi(2) * b.iter().map(|b| b * b).sum::<f32>()
}

fn never_negative(embeddings: &Tensor) -> bool {
    embeddings.values.iter().all(|&value| value >= 0.0)
}

fn width_of_signs(embeddings: &Tensor) -> Result<Width> {
    let remedy = "add --bits 256 to project it to a code";
    let width = Width::new(embeddings.row_len())
        .map_err(|error| Error::invalid(format!("its output is too long ({error}); {remedy}")))?;
    let mut codes = embeddings.rows().map(Code::from_outputs);
    let first = codes.next();
    if never_negative(embeddings) || codes.all(|code| Some(code) == first) {
        return Err(Error::invalid(format!(
            "the signs of its output, which would be the bits, hardly tell pictures apart; {remedy}"
        )));
    }
    Ok(width)
}

fn project(
    graph: &mut Graph,
    embedding: &Value,
    embeddings: &Tensor,
    bits: Width,
    seed: u64,
) -> Result<Value> {
    let features = embeddings.row_len();
    if features > MAX_FEATURES {
        return Err(Error::invalid(format!(
            "its output has {features} values, and at most {MAX_FEATURES} can be projected; \
             export it with a pooled one"
        )));
    }
    let mut matrix = projection(features, bits.bits(), seed);
    // Outputs of a ReLU all lean along the diagonal, which would fix many bits for every picture.
    if never_negative(embeddings) {
        for row in matrix.values.chunks_exact_mut(features) {
            let mean = row.iter().sum::<f32>() / features as f32;
            row.iter_mut().for_each(|weight| *weight -= mean);
        }
    }
    graph.mark_embedding(embedding);
    Ok(graph.linear(embedding, &matrix, None))
}

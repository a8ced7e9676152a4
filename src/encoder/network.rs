//! A model loaded on one device, from resized pictures to outputs.

use itertools::Itertools;

use super::{Device, Options, Session, cuda};
use crate::domain::{Error, Progress, Result};
use crate::model::{Model, Precision, Tensor};
use crate::picture::{Picture, Preprocess, Resize, sketch};

/// The pixels in a batch on the CPU. More would leave the cache and keep queries waiting.
const CPU_BATCH_PIXELS: usize = 224 * 224;
const MAX_CPU_BATCH: usize = 32;
const GPU_BATCH_PIXELS: usize = 64 * 224 * 224;
const MAX_GPU_BATCH: usize = 256;
/// The pictures on which each smaller batch must equal the largest. Their number is prime, so
/// that each changes its place in the batch when they are repeated.
const COMPARED: usize = 17;

pub struct Network {
    session: Session,
    /// `None` on a GPU, which is sent the bytes and normalises them itself.
    preprocess: Option<Preprocess>,
    batch: usize,
}

impl Network {
    /// On a GPU, it has run every shape that it will be given.
    pub fn open(model: &Model, options: Options, progress: &dyn Progress) -> Result<Self> {
        let card = model.card();
        let (width, height) = card.preprocess.resize.size(1, 1);
        let new = |session: Session, preprocess, pixels: usize, most| {
            let fitting = (pixels / (width * height) as usize).clamp(1, most);
            let batch = session.batches().last().copied().unwrap_or(fitting);
            Self { session, preprocess, batch }
        };
        let Device::Cuda(gpus) = options.device else {
            let session = Session::new(&model.to_bytes(), options, progress)?;
            return Ok(new(
                session,
                Some(card.preprocess.clone()),
                CPU_BATCH_PIXELS,
                MAX_CPU_BATCH,
            ));
        };
        if card.precision == Precision::Int8 {
            return Err(Error::precondition(
                "CUDA would leave most of an int8 network to the CPU; use --device cpu, or an fp32 model",
            ));
        }
        let session = Session::new(&model.for_gpu()?, options, progress)?;
        let mut network = new(session, None, GPU_BATCH_PIXELS, MAX_GPU_BATCH);
        let settled = network.settle_batches(&card.preprocess.resize);
        settled.map_err(|error| cuda::explain(gpus, error.message()))?;
        Ok(network)
    }

    /// The most pictures that are worth running together.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// The first output, with a row for each picture. The pictures all have one size.
    pub fn run(&mut self, pictures: &[&Picture]) -> Result<Tensor> {
        let (height, width) = (pictures[0].height() as usize, pictures[0].width() as usize);
        let outputs = match &self.preprocess {
            Some(preprocess) => {
                let planes = pictures.iter().map(|picture| preprocess.tensor(picture)).concat();
                self.session.run_unchecked(&planes, &[3, height, width])?
            }
            None => {
                let bytes = pictures.iter().map(|picture| picture.rgb()).collect_vec().concat();
                self.session.run_unchecked(&bytes, &[height, width, 3])?
            }
        };
        outputs.into_iter().next().ok_or_else(|| Error::internal("the network has no output"))
    }

    /// The runtime keeps some of a GPU's plans for each thread, so the one that will run it calls this.
    pub fn warm_up(&mut self, resize: &Resize) -> Result<()> {
        if self.preprocess.is_none() {
            let (batches, samples) = (self.session.batches().to_vec(), samples(resize, 1).concat());
            for (batch, picture) in batches.into_iter().cartesian_product(&samples) {
                self.run(&vec![picture; batch])?;
            }
        }
        Ok(())
    }

    /// A GPU plans its kernels anew for each size of batch, and different kernels round differently.
    /// So batches are padded to a few sizes: the largest in which a picture's place does not matter,
    /// and those smaller ones that give exactly its outputs.
    fn settle_batches(&mut self, resize: &Resize) -> Result<()> {
        let samples = samples(resize, COMPARED);
        // The largest first, so that the others fit in the memory that it leaves in the arena.
        let candidates = match self.session.batches() {
            [] => [1, 4, 16, MAX_GPU_BATCH].map(|part| self.batch.div_ceil(part)).into(),
            fixed => fixed.to_vec(),
        };
        let (mut kept, mut reference) = (Vec::new(), None);
        for &batch in candidates.iter().dedup() {
            self.session.pad_to(vec![batch]);
            let outputs: Vec<_> = match samples.iter().map(|s| self.steady(s, batch)).try_collect()
            {
                // A large network may have the memory for a smaller batch.
                Err(_) if reference.is_none() && Some(&batch) != candidates.last() => continue,
                outputs => outputs?,
            };
            let Some(outputs) = outputs.into_iter().collect::<Option<Vec<_>>>() else { continue };
            if *reference.get_or_insert_with(|| outputs.clone()) == outputs {
                kept.insert(0, batch);
            }
        }
        // A network that never repeats itself, or whose batch is fixed, leaves no choice.
        kept.extend(candidates.last().filter(|_| reference.is_none()));
        self.batch = kept[kept.len() - 1];
        self.session.pad_to(kept);
        Ok(())
    }

    /// The bits of the samples' outputs, or `None` if they vary with a sample's place in the batch.
    fn steady(&mut self, samples: &[Picture], batch: usize) -> Result<Option<Vec<u32>>> {
        let repeated = samples.iter().cycle().take(2 * batch.max(samples.len())).collect_vec();
        let outputs = self.run(&repeated)?;
        let bits = outputs.values.iter().map(|value| value.to_bits()).collect_vec();
        let once = &bits[..samples.len() * outputs.row_len()];
        Ok(bits.iter().zip(once.iter().cycle()).all(|(a, b)| a == b).then(|| once.into()))
    }
}

/// Drawn pictures in each shape that a rule gives, with the largest shape first.
fn samples(resize: &Resize, count: usize) -> Vec<Vec<Picture>> {
    let drawn = (0..count as u64).map(sketch::draw).collect_vec();
    let shaped = |(width, height)| {
        drawn.iter().map(|picture| picture.resized(&Resize::Squeeze { width, height })).collect()
    };
    let by_area = sizes(resize).into_iter().sorted_by_key(|(width, height)| width * height);
    by_area.rev().map(shaped).collect()
}

/// The widths and heights that a rule gives to pictures from square to panoramic.
pub(super) fn sizes(resize: &Resize) -> Vec<(u32, u32)> {
    let all = (10..=40).flat_map(|long| [resize.size(long, 10), resize.size(10, long)]);
    all.sorted().dedup().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{Code, Silent};
    use crate::model::{DEFAULT, Graph, Value};

    /// The CPU can run the graph that a GPU is given, if slowly.
    #[test]
    fn the_graph_for_a_gpu_gives_the_same_codes() {
        let (model, options) = (Model::load(DEFAULT, &Silent).unwrap(), Options::default());
        let onnx = model.for_gpu().unwrap();
        assert!(memchr::memmem::find(&onnx, b"SkipLayerNormalization").is_some());
        let session = Session::new(&onnx, options, &Silent).unwrap();
        let mut rewritten = Network { session, preprocess: None, batch: 4 };
        rewritten.session.pad_to(vec![4]);

        let drawn =
            [0, 1, 2].map(|seed| sketch::draw(seed).resized(&model.card().preprocess.resize));
        let plain =
            Network::open(&model, options, &Silent).unwrap().run(&drawn.each_ref()).unwrap();
        let outputs = rewritten.run(&drawn.each_ref()).unwrap();
        assert_eq!(outputs.shape, plain.shape);
        for (a, b) in outputs.rows().zip(plain.rows()) {
            assert!(Code::from_outputs(a).distance(&Code::from_outputs(b)) <= 2);
        }
    }

    /// The batches that are kept for a network whose outputs are the colours' means, altered.
    fn settled(alter: impl FnOnce(&mut Graph, Value) -> Value) -> Vec<usize> {
        let mut graph = Graph::new(None);
        let means = graph.op("GlobalAveragePool", &[&graph.pixels()]);
        let means = graph.op("Flatten", &[&means]);
        let outputs = alter(&mut graph, means);
        let session =
            Session::new(&graph.finish(&[&outputs]), Options::default(), &Silent).unwrap();
        let resize = Resize::Fit { side: 16 };
        let preprocess = Some(Preprocess { resize, mean: [0.0; 3], deviation: [1.0; 3] });
        let mut network = Network { session, preprocess, batch: 64 };
        network.settle_batches(&resize).unwrap();
        network.session.batches().into()
    }

    #[test]
    fn only_batches_that_leave_the_outputs_unchanged_are_kept() {
        assert_eq!(settled(|_, means| means), [1, 4, 16, 64]);
        let by_size = |graph: &mut Graph, means: Value| {
            let size = graph.op("Size", &[&means]);
            let size = graph.op("CastLike", &[&size, &means]);
            graph.op("Add", &[&means, &size])
        };
        assert_eq!(settled(by_size), [64]);
        let by_place = |graph: &mut Graph, means: Value| {
            let axis = graph.int(0);
            graph.op("CumSum", &[&means, &axis])
        };
        assert_eq!(settled(by_place), [1]);
    }
}

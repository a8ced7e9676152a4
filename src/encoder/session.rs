//! One network loaded in ONNX Runtime, run on the caller's thread.

use ort::ep::cuda::ConvAlgorithmSearch;
use ort::ep::{ArenaExtendStrategy, CUDA, ExecutionProviderDispatch};
use ort::logging::LogLevel;
use ort::session::builder::SessionBuilder;
use ort::value::{PrimitiveTensorElementType, TensorRef};

use super::{Device, Options, cuda, runtime};
use crate::domain::{Error, Progress, Result};
use crate::model::Tensor;

const GPU_ARENA_BYTES: usize = 4 << 30;
/// Long enough to bridge the gap between two operators without a wake-up.
const SPIN_MICROSECONDS: &str = "100";

/// A number in a network's input.
pub(super) trait Sample:
    PrimitiveTensorElementType + Copy + Default + std::fmt::Debug + 'static
{
}
impl Sample for f32 {}
impl Sample for u8 {}

pub struct Session {
    session: ort::session::Session,
    batches: Vec<usize>,
}

impl Session {
    /// Loads an ONNX file whose one input has a row for each picture. Of several GPUs, it uses the
    /// first.
    pub fn new(onnx: &[u8], options: Options, progress: &dyn Progress) -> Result<Self> {
        let device = options.device;
        let environment = runtime::environment(device, progress)?;
        let builder = ort::session::Session::builder(&environment)
            .and_then(|builder| configure(builder, options))
            .map_err(|error| Error::internal(format!("cannot configure ONNX Runtime: {error}")))?;
        let mut builder = match device {
            Device::Cpu => builder,
            Device::Cuda(gpus) => builder
                .with_execution_providers([provider(gpus.first())])
                .map_err(|error| cuda::explain(gpus, &error.to_string()))?,
        };
        let session = builder.commit_from_memory(onnx).map_err(|error| match device {
            Device::Cpu => Error::invalid(format!("ONNX Runtime refuses the network: {error}")),
            Device::Cuda(gpus) => cuda::explain(gpus, &error.to_string()),
        })?;
        let shape = session.inputs().first().and_then(|input| input.dtype().tensor_shape());
        let batches = match shape.and_then(|shape| shape.first()) {
            Some(&fixed @ 1..) => vec![fixed as usize],
            _ => Vec::new(),
        };
        Ok(Self { session, batches })
    }

    /// The only sizes of batch that the network is given, in rising order. Empty if any will do.
    pub fn batches(&self) -> &[usize] {
        &self.batches
    }

    pub(super) fn pad_to(&mut self, batches: Vec<usize>) {
        self.batches = batches;
    }

    /// Each output of the network, with a row for each picture. Any number of pictures will do.
    pub fn run(&mut self, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let outputs = self.run_unchecked(&pixels.values, &pixels.shape[1..])?;
        outputs.iter().try_for_each(|output| require_finite(&output.values))?;
        Ok(outputs)
    }

    /// [`Self::run`] for pictures of the shape `picture`, leaving [`require_finite`] to the caller.
    pub(super) fn run_unchecked(
        &mut self,
        pixels: &[impl Sample],
        picture: &[usize],
    ) -> Result<Vec<Tensor>> {
        let picture_len: usize = picture.iter().product();
        let most = self.batches.last().map_or(pixels.len(), |largest| largest * picture_len);
        let mut outputs: Vec<Tensor> = Vec::new();
        for chunk in pixels.chunks(most.max(1)) {
            let parts = self.run_padded(chunk, picture)?;
            if outputs.is_empty() {
                outputs = parts;
                continue;
            }
            for (output, part) in outputs.iter_mut().zip(parts) {
                output.shape[0] += part.shape[0];
                output.values.extend(part.values);
            }
        }
        Ok(outputs)
    }

    fn run_padded(&mut self, pixels: &[impl Sample], picture: &[usize]) -> Result<Vec<Tensor>> {
        let picture_len: usize = picture.iter().product();
        let count = pixels.len() / picture_len;
        let batch = self.batches.iter().copied().find(|&size| size >= count).unwrap_or(count);
        let mut pixels = std::borrow::Cow::from(pixels);
        if batch > count {
            pixels.to_mut().resize(batch * picture_len, Default::default());
        }
        let failed = |error: ort::Error| Error::internal(format!("the network failed: {error}"));
        let input = TensorRef::from_array_view(([&[batch], picture].concat(), &*pixels));
        let outputs = self.session.run(ort::inputs![input.map_err(failed)?]).map_err(failed)?;
        let unpadded = outputs.values().map(|output| {
            let (shape, values) = output.try_extract_tensor::<f32>().map_err(failed)?;
            let mut shape: Vec<usize> = shape.iter().map(|&length| length as usize).collect();
            if shape.first() != Some(&batch) {
                let message = format!("the network gave the shape {shape:?} for {batch} pictures");
                return Err(Error::internal(message));
            }
            shape[0] = count;
            Ok(Tensor::new(shape, values[..values.len() / batch * count].into()))
        });
        unpadded.collect()
    }
}

pub(super) fn require_finite(outputs: &[f32]) -> Result<()> {
    if outputs.iter().all(|output| output.is_finite()) {
        return Ok(());
    }
    Err(Error::internal(
        "the network gave an output that is not a finite number; check its weights and its \
         mean and deviation",
    ))
}

fn configure(builder: SessionBuilder, options: Options) -> ort::Result<SessionBuilder> {
    let builder = builder
        .with_intra_threads(options.threads.max(1))?
        // On a GPU, each shape would take a block of its own from the limited arena.
        .with_memory_pattern(options.device == Device::Cpu)?
        .with_config_entry("session.intra_op.spin_duration_us", SPIN_MICROSECONDS)?
        // Between runs the cores belong to the scan.
        .with_config_entry("session.force_spinning_stop", "1")?
        // Every failure also comes back as an error, which its caller reports.
        .with_log_level(LogLevel::Fatal)?;
    Ok(builder)
}

fn provider(number: u16) -> ExecutionProviderDispatch {
    CUDA::default()
        .with_device_id(number.into())
        // TF32, which is on by default, rounds enough to flip bits.
        .with_tf32(false)
        .with_memory_limit(GPU_ARENA_BYTES)
        .with_arena_extend_strategy(ArenaExtendStrategy::SameAsRequested)
        // The exhaustive search times each kernel, so two starts could choose differently.
        .with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic)
        .with_conv_max_workspace(false)
        .build()
        .error_on_failure()
}

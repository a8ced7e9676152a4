//! The encoder that requests share: a pool of decoders feeds a few runners through bounded queues.
//!
//! Threads that each take a picture of their own get through more than threads that split every
//! operator, but a lone picture is done soonest when they do split. So there is one session with all
//! the threads, for a batch that has its lane to itself, and each runner loads a session with its
//! share of them when it first meets a crowd. A GPU has one runner and one session.
//!
//! PDQ has no runners: its decoders hash each picture while they hold its pixels, and answer.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::queue::Queue;
use super::session::require_finite;
use super::{Device, Lane, Options, Session};
use crate::domain::{Blobs, Code, Context, Error, Progress, Result, Silent};
use crate::duplicates::{Keep, examine};
use crate::metrics::{self, Stage};
use crate::model::{Model, Precision, Tensor, pdq};
use crate::picture::{Decoder, Luma, Resize};

/// Each runner holds a copy of the weights.
const MAX_RUNNERS: usize = 8;
/// The pixels in a batch on the CPU. More would leave the cache and keep queries waiting.
const CPU_BATCH_PIXELS: usize = 224 * 224;
const MAX_CPU_BATCH: usize = 32;
/// A hash is so quick that a decoder would otherwise wait for its caller to send the next picture.
const PDQ_WINDOW_PER_THREAD: usize = 8;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Encoded {
    pub code: Code,
    /// The model's real outputs, one for each bit.
    pub outputs: Vec<f32>,
    /// Whether the picture is one colour throughout.
    pub flat: bool,
    /// As much of the picture as was to be kept.
    pub blobs: Blobs,
    /// PDQ's measure of how much detail the code rests on, from 0 to 100. Other models have none.
    pub quality: Option<u8>,
    /// PDQ's codes for the seven other [orientations](pdq::Hash::orientations). Other models have none.
    pub orientations: Vec<Code>,
}

/// Dropping it waits for the work that has begun.
pub struct Encoder {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    model: Model,
    decoder: Arc<Decoder>,
    /// `window` for each lane.
    permits: [Arc<Semaphore>; 2],
    window: usize,
    to_decode: Queue<(Ticket, Bytes)>,
    to_run: Queue<(Ticket, Input)>,
}

struct Runner {
    batch: usize,
    wide: Arc<Mutex<Session>>,
    /// The only runner always finds the wide session free, and needs no other.
    sole: bool,
    share: Options,
    session: Option<Session>,
}

/// A caller's place in the pipeline.
struct Ticket {
    lane: Lane,
    keep: Keep,
    permit: OwnedSemaphorePermit,
    reply: oneshot::Sender<Result<Encoded>>,
}

struct Input {
    size: [usize; 2],
    pixels: Vec<f32>,
    flat: bool,
    blobs: Blobs,
}

impl Encoder {
    /// Blocks while the runtime and the network load.
    pub fn start(
        model: Model,
        decoder: Arc<Decoder>,
        options: Options,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (threads, is_pdq) = (options.threads.max(1), model.card().is_pdq());
        let runners = if is_pdq { Vec::new() } else { Runner::all(&model, options, progress)? };
        let window = match runners.first() {
            // A batch in each runner, another ready for it, and a picture in each decoder.
            Some(runner) => 2 * runners.len() * runner.batch + threads,
            None => PDQ_WINDOW_PER_THREAD * threads,
        };
        let shared = Shared {
            model,
            decoder,
            permits: [(); 2].map(|()| Arc::new(Semaphore::new(window))),
            window,
            to_decode: Queue::new(),
            to_run: Queue::new(),
        };
        let mut encoder = Self { shared: Arc::new(shared), threads: Vec::new() };
        for _ in 0..threads {
            encoder.spawn("decoder", Shared::decode_all)?;
        }
        for runner in runners {
            encoder.spawn("runner", |shared| runner.run_all(shared))?;
        }
        Ok(encoder)
    }

    pub fn model(&self) -> &Model {
        &self.shared.model
    }

    /// How many pictures a lane holds, and so how many calls in flight keep the encoder busy.
    pub fn window(&self) -> usize {
        self.shared.window
    }

    /// Waits for room if the lane is full. Dropping the future skips the stages yet to begin.
    pub async fn encode(&self, image: Bytes, lane: Lane) -> Result<Encoded> {
        self.encode_with(image, lane, Keep::Nothing).await
    }

    /// The same, with blobs.
    #[tracing::instrument(name = "encode", level = "debug", skip_all, fields(bytes = image.len()))]
    pub async fn encode_with(&self, image: Bytes, lane: Lane, keep: Keep) -> Result<Encoded> {
        let _waiting = metrics::Queue::Encode.enter();
        let shared = self.shared.clone();
        let permits = shared.permits[lane as usize].clone();
        let enter = move |permit, reply| {
            shared.to_decode.push(lane, (Ticket { lane, keep, permit, reply }, image));
        };
        let (mut reply, answer) = oneshot::channel();
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            enter(permit, reply);
        } else {
            // A task does the waiting, or a caller that stopped polling would sit on its permit.
            tokio::spawn(async move {
                tokio::select! {
                    Ok(permit) = permits.acquire_owned() => enter(permit, reply),
                    () = reply.closed() => {}
                }
            });
        }
        answer.await.map_err(|_| Error::unavailable("the encoder has stopped"))?
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Shared) + Send + 'static) -> Result<()> {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&shared));
        self.threads.push(thread.context(|| "cannot start the encoder's threads")?);
        Ok(())
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        self.shared.to_decode.close();
        self.shared.to_run.close();
        // A process that exits with a thread inside the runtime can crash in its destructors.
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}

impl Shared {
    fn decode_all(&self) {
        let is_pdq = self.model.card().is_pdq();
        while let Some((ticket, image)) = self.to_decode.pop() {
            let Ticket { lane, keep, .. } = ticket;
            if ticket.reply.is_closed() {
                continue;
            }
            if is_pdq {
                ticket.answer(Stage::Decode.time(|| contain(|| self.hash(&image, keep))));
                continue;
            }
            match Stage::Decode.time(|| contain(|| self.decode(&image, keep))) {
                Ok(input) => self.to_run.push(lane, (ticket, input)),
                Err(error) => ticket.answer(Err(error)),
            }
        }
    }

    fn hash(&self, image: &[u8], keep: Keep) -> Result<Encoded> {
        let first = OnceCell::new();
        let read = |luma: &Luma| pdq::Hash::of(luma).map(|hash| _ = first.set(hash));
        let (picture, blobs) = examine(&self.decoder, image, &pdq::DECODED, keep, Some(&read))?;
        let pdq::Hash { outputs, quality, orientations } =
            first.into_inner().expect("the decoder shows the luma of every picture");
        let (code, flat) = (Code::from_outputs(&outputs), picture.is_flat());
        Ok(Encoded { code, outputs, flat, blobs, quality: Some(quality), orientations })
    }

    fn decode(&self, image: &[u8], keep: Keep) -> Result<Input> {
        let preprocess = &self.model.card().preprocess;
        let (picture, blobs) = examine(&self.decoder, image, &preprocess.resize, keep, None)?;
        let size = [picture.height() as usize, picture.width() as usize];
        Ok(Input { size, pixels: preprocess.tensor(&picture), flat: picture.is_flat(), blobs })
    }
}

impl Runner {
    fn all(model: &Model, options: Options, progress: &dyn Progress) -> Result<Vec<Self>> {
        let wide = open(model, options, progress)
            .context(|| format!("cannot run the model {}", model.card().name))?;
        let threads = options.threads.max(1);
        let count = if options.device == Device::Cpu { threads.min(MAX_RUNNERS) } else { 1 };
        let (width, height) = model.card().preprocess.resize.size(1, 1);
        let cpu_batch = (CPU_BATCH_PIXELS / (width * height) as usize).clamp(1, MAX_CPU_BATCH);
        let batch = wide.batches().last().copied().unwrap_or(cpu_batch);
        let wide = Arc::new(Mutex::new(wide));
        let runner = |index| {
            let share = Options { threads: (threads + index) / count, ..options };
            Self { batch, wide: wide.clone(), sole: count == 1, share, session: None }
        };
        Ok((0..count).map(runner).collect())
    }

    fn run_all(mut self, shared: &Shared) {
        while let Some(batch) = shared.to_run.take(self.batch, |a, b| a.1.size == b.1.size) {
            let wanted = batch.into_iter().filter(|(ticket, _)| !ticket.reply.is_closed());
            let (tickets, inputs): (Vec<_>, Vec<_>) = wanted.unzip();
            let Some(first) = tickets.first() else { continue };
            let in_lane = shared.window - shared.permits[first.lane as usize].available_permits();
            let run = || self.run(shared, &inputs, in_lane == tickets.len());
            match Stage::Infer.time_batch(inputs.len(), || contain(run)) {
                Ok(outputs) => {
                    for ((ticket, input), row) in
                        tickets.into_iter().zip(inputs).zip(outputs.rows())
                    {
                        ticket.answer(Encoded::new(row, input));
                    }
                }
                Err(error) => tickets.into_iter().for_each(|t| t.answer(Err(error.clone()))),
            }
        }
    }

    fn run(&mut self, shared: &Shared, inputs: &[Input], alone: bool) -> Result<Tensor> {
        let [height, width] = inputs[0].size;
        let pixels: Vec<&[f32]> = inputs.iter().map(|input| &input.pixels[..]).collect();
        let pixels = Tensor::new([inputs.len(), 3, height, width], pixels.concat());
        let mut wide = if alone || self.sole { self.wide.try_lock() } else { None };
        let session = match (wide.as_deref_mut(), &mut self.session) {
            (Some(session), _) | (None, Some(session)) => session,
            (None, unloaded) => unloaded.insert(open(&shared.model, self.share, &Silent)?),
        };
        let bits = shared.model.card().bits;
        let outputs = session.run_unchecked(&pixels)?.into_iter().next();
        outputs.filter(|outputs| outputs.row_len() == bits.bits()).ok_or_else(|| {
            Error::internal(format!("the network does not give the {bits} outputs on its card"))
        })
    }
}

impl Encoded {
    fn new(outputs: &[f32], Input { flat, blobs, .. }: Input) -> Result<Self> {
        require_finite(outputs)?;
        let (code, outputs) = (Code::from_outputs(outputs), outputs.into());
        Ok(Self { code, outputs, flat, blobs, quality: None, orientations: Vec::new() })
    }
}

impl Ticket {
    fn answer(self, result: Result<Encoded>) {
        // First, so that the caller's next picture finds the lane empty.
        drop(self.permit);
        self.reply.send(result).ok();
    }
}

/// A session for `model`. On a GPU, it has run every shape that it will be given.
fn open(model: &Model, options: Options, progress: &dyn Progress) -> Result<Session> {
    let card = model.card();
    if options.device == Device::Cpu {
        return Session::new(&model.to_bytes(), options, progress);
    }
    if card.precision == Precision::Int8 {
        return Err(Error::precondition(
            "CUDA would leave most of an int8 network to the CPU; use --device cpu, or an fp32 model",
        ));
    }
    let mut session = Session::new(&model.to_bytes(), options, progress)?;
    // The largest first, so that the others fit in the memory that it leaves in the arena.
    for batch in session.batches().to_vec().into_iter().rev() {
        for (width, height) in sizes(&card.preprocess.resize) {
            let shape = [batch, 3, height as usize, width as usize];
            session.run_unchecked(&Tensor::new(shape, vec![0.0; shape.iter().product()]))?;
        }
    }
    Ok(session)
}

/// The widths and heights that a rule gives to pictures from square to panoramic.
pub(super) fn sizes(resize: &Resize) -> Vec<(u32, u32)> {
    let mut sizes: Vec<_> =
        (10..=40).flat_map(|long| [resize.size(long, 10), resize.size(10, long)]).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// Turns a panic into one request's error, so that no picture can cost the encoder a thread.
fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::internal("the encoder panicked; see the log")))
}

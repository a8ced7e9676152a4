//! The encoder that requests share: a pool of decoders feeds a few runners through bounded queues.
//!
//! Threads that each take a picture of their own get through more than threads that split every
//! operator, but a lone picture is done soonest when they do split. So there is one session with all
//! the threads, for a batch that has its lane to itself, and each runner loads a session with its
//! share of them when it first meets a crowd. A GPU has two runners with a session each, so
//! that one copies its batch while the other's is computed.
//!
//! PDQ has no runners: its decoders hash each picture while they hold its pixels, and answer.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::network::Network;
use super::queue::Queue;
use super::session::require_finite;
use super::{Device, Lane, Options};
use crate::domain::{Blobs, Code, Context, Error, Progress, Result, Silent};
use crate::duplicates::{Keep, examine};
use crate::metrics::{self, Stage};
use crate::model::{Model, Tensor, pdq};
use crate::picture::{Decoder, Luma, Picture};

/// Each runner holds a copy of the weights.
const MAX_RUNNERS: usize = 8;
const RUNNERS_A_GPU: usize = 2;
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
    decoders: usize,
    to_decode: Queue<(Ticket, Bytes)>,
    to_run: Queue<(Ticket, Input)>,
}

struct Runner {
    batch: usize,
    /// The session with all the threads, where several runners share the CPU.
    wide: Option<Arc<Mutex<Network>>>,
    share: Options,
    own: Option<Network>,
}

/// A caller's place in the pipeline.
struct Ticket {
    lane: Lane,
    keep: Keep,
    permit: OwnedSemaphorePermit,
    reply: oneshot::Sender<Result<Encoded>>,
}

struct Input {
    picture: Picture,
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
        let runners = match options.device {
            _ if is_pdq => Ok(Vec::new()),
            Device::Cpu if threads > 1 => Runner::sharing_the_cpu(&model, threads, progress),
            Device::Cpu => Runner::alone(&model, options, progress).map(|runner| vec![runner]),
            Device::Cuda(gpus) => (gpus.each().flat_map(|gpu| [Device::Cuda(gpu); RUNNERS_A_GPU]))
                .map(|device| Runner::alone(&model, Options { device, threads: 1 }, progress))
                .collect(),
        };
        let runners = runners.context(|| format!("cannot run the model {}", model.card().name))?;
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
            decoders: threads,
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

    /// How many pictures are decoded at a time.
    pub fn threads(&self) -> usize {
        self.shared.decoders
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
        Ok(Input { flat: picture.is_flat(), picture, blobs })
    }
}

impl Runner {
    fn alone(model: &Model, options: Options, progress: &dyn Progress) -> Result<Self> {
        let network = Network::open(model, options, progress)?;
        Ok(Self { batch: network.batch(), wide: None, share: options, own: Some(network) })
    }

    fn sharing_the_cpu(
        model: &Model,
        threads: usize,
        progress: &dyn Progress,
    ) -> Result<Vec<Self>> {
        let on = |threads| Options { device: Device::Cpu, threads };
        let wide = Network::open(model, on(threads), progress)?;
        let (batch, count) = (wide.batch(), threads.min(MAX_RUNNERS));
        let wide = Some(Arc::new(Mutex::new(wide)));
        let runner = |index| Self {
            batch,
            wide: wide.clone(),
            share: on((threads + index) / count),
            own: None,
        };
        Ok((0..count).map(runner).collect())
    }

    fn run_all(mut self, shared: &Shared) {
        if let Some(network) = &mut self.own {
            // A lasting failure is reported to the first caller.
            _ = contain(|| network.warm_up(&shared.model.card().preprocess.resize));
        }
        let size = |Input { picture, .. }: &Input| (picture.width(), picture.height());
        while let Some(batch) = shared.to_run.take(self.batch, |a, b| size(&a.1) == size(&b.1)) {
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
        let pictures: Vec<_> = inputs.iter().map(|input| &input.picture).collect();
        let mut wide = self.wide.as_ref().filter(|_| alone).and_then(|wide| wide.try_lock());
        let network = match (wide.as_deref_mut(), &mut self.own) {
            (Some(network), _) | (None, Some(network)) => network,
            (None, unloaded) => unloaded.insert(Network::open(&shared.model, self.share, &Silent)?),
        };
        let bits = shared.model.card().bits;
        let outputs = Some(network.run(&pictures)?);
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

/// Turns a panic into one request's error, so that no picture can cost the encoder a thread.
fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::internal("the encoder panicked; see the log")))
}

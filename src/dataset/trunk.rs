//! A network that the threads of a parallel loop run, a picture each.

use parking_lot::Mutex;

use crate::domain::{Progress, Result, Silent};
use crate::encoder::{Device, Options, Session};
use crate::model::Tensor;
use crate::picture::{Picture, Preprocess};

/// Each session holds a copy of the weights.
const MAX_SESSIONS: usize = 8;

pub struct Trunk {
    onnx: Vec<u8>,
    preprocess: Preprocess,
    options: Options,
    /// All but the first are loaded when a thread first needs them.
    sessions: Vec<Mutex<Option<Session>>>,
}

impl Trunk {
    pub fn new(
        onnx: Vec<u8>,
        preprocess: Preprocess,
        device: Device,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let threads = rayon::current_num_threads();
        let count = if device == Device::Cpu { threads.min(MAX_SESSIONS) } else { 1 };
        let options = Options { device, threads: threads / count };
        let mut first = Some(Session::new(&onnx, options, progress)?);
        let sessions = (0..count).map(|_| Mutex::new(first.take())).collect();
        Ok(Self { onnx, preprocess, options, sessions })
    }

    pub fn onnx(&self) -> &[u8] {
        &self.onnx
    }

    pub fn preprocess(&self) -> &Preprocess {
        &self.preprocess
    }

    /// The network's first output for a picture that is already resized.
    pub fn run(&self, picture: &Picture) -> Result<Tensor> {
        let shape = [1, 3, picture.height() as usize, picture.width() as usize];
        let pixels = Tensor::new(shape, self.preprocess.tensor(picture));
        let thread = rayon::current_thread_index().unwrap_or(0);
        let mut session = self.sessions[thread % self.sessions.len()].lock();
        let session = match &mut *session {
            Some(session) => session,
            none => none.insert(Session::new(&self.onnx, self.options, &Silent)?),
        };
        Ok(session.run(&pixels)?.swap_remove(0))
    }
}

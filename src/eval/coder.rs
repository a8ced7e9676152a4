//! Where an evaluation gets its codes.

use std::path::Path;
use std::sync::Arc;

use futures::executor::block_on;
use futures::{StreamExt, stream};

use crate::dataset::{Extractor, Photo, Trunk, View};
use crate::domain::{Context, Progress, Result, Unit};
use crate::encoder::{Encoder, Lane, Options, Session};
use crate::model::{Card, Model, Tensor};
use crate::picture::{Decoder, Limits};

/// The cached vectors that go through a head at once.
const HEAD_BATCH: usize = 256;

pub struct Coder {
    card: Card,
    decoder: Arc<Decoder>,
    route: Route,
}

enum Route {
    Serving(Encoder),
    Cached { trunk: Box<Extractor>, head: Vec<u8>, options: Options },
}

impl Coder {
    /// Runs the encoder that the server runs. Given a `cache` folder, it runs the model's own graph
    /// in two halves instead, and keeps what the first gives there, where training and every other
    /// model on the same backbone find it. PDQ has no backbone, and nothing worth keeping.
    pub fn new(
        model: Model,
        cache: Option<&Path>,
        options: Options,
        limits: Limits,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (card, decoder) = (model.card().clone(), Arc::new(Decoder::new(limits)));
        let route = match cache.filter(|_| !card.is_pdq()) {
            None => Route::Serving(Encoder::start(model, decoder.clone(), options, progress)?),
            Some(folder) => {
                let [trunk, head] = model.halves()?;
                let trunk = Trunk::new(trunk, card.preprocess.clone(), options.device, progress)?;
                Route::Cached { trunk: Box::new(Extractor::new(trunk, folder)?), head, options }
            }
        };
        Ok(Self { card, decoder, route })
    }

    pub fn read(&self, paths: &[&Path], progress: &dyn Progress) -> Result<Vec<Photo>> {
        Photo::read_all(paths, &self.decoder, progress)
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Hands `take` the place and the real outputs of each picture, in order.
    pub fn encode(
        &self,
        photos: &[Photo],
        progress: &dyn Progress,
        mut take: impl FnMut(usize, Vec<f32>),
    ) -> Result<()> {
        match &self.route {
            Route::Serving(encoder) => {
                progress.start("Encoding", Some(photos.len() as u64), Unit::Items);
                let encode = async |photo: &Photo| {
                    let encoded = encoder.encode(photo.bytes()?.into(), Lane::Bulk);
                    encoded.await.context(|| photo.path.display())
                };
                let mut results = stream::iter(photos).map(encode).buffered(encoder.window());
                for index in 0..photos.len() {
                    let Some(encoded) = block_on(results.next()) else { break };
                    take(index, encoded?.outputs);
                    progress.advance(1);
                }
                progress.finish();
            }
            Route::Cached { trunk, head, options } => {
                let mut head = Session::new(head, *options, progress)?;
                let wanted: Vec<_> =
                    photos.iter().map(|photo| (photo, vec![View::Plain])).collect();
                let slots = trunk.extract(&wanted, progress)?.concat();
                for (batch, slots) in slots.chunks(HEAD_BATCH).enumerate() {
                    let outputs: Vec<Tensor> =
                        head.run(&trunk.read(slots, 0..trunk.features())?)?;
                    for (row, outputs) in outputs[0].rows().enumerate() {
                        take(batch * HEAD_BATCH + row, outputs.to_vec());
                    }
                }
            }
        }
        Ok(())
    }
}

//! The encoder's pipeline, on the real runtime.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::{FutureExt, StreamExt, stream};
use lookalike::domain::{Code, ErrorKind, Result, Silent};
use lookalike::encoder::{Device, Encoder, Lane, Options};
use lookalike::model::{BUILT_IN, Graph, Model};
use lookalike::picture::{Decoder, Limits, Picture, Resize, sketch};

use crate::support::model::{SQUEEZE, recipe, tiny};

fn start_on(device: Device, threads: usize, model: Model) -> Result<Encoder> {
    let decoder = Arc::new(Decoder::new(Limits::default()));
    Encoder::start(model, decoder, Options { device, threads }, &Silent)
}

fn start(threads: usize, model: Model) -> Encoder {
    start_on(Device::Cpu, threads, model).unwrap()
}

fn jpeg(seed: u64) -> Bytes {
    sketch::draw(seed).to_jpeg(90).into()
}

fn plain(width: u32, height: u32, colour: [u8; 3]) -> Bytes {
    Picture::from_fn(width, height, |_, _| colour).to_png().into()
}

/// A model with three bits: `operator` of the mean of each colour.
fn colour_model(operator: &str, resize: Resize) -> Model {
    let mut graph = Graph::new(None);
    let means = graph.op("GlobalAveragePool", &[&graph.pixels()]);
    let means = graph.op("Flatten", &[&means]);
    let outputs = graph.op(operator, &[&means]);
    Model::new(graph, &outputs, recipe(3, resize))
}

async fn assert_same_alone_and_in_a_crowd(model: Model, count: u64) {
    let images: Vec<_> = (0..count).map(jpeg).collect();
    let encoder = start(2, model);
    let crowd = images.iter().map(|image| encoder.encode(image.clone(), Lane::Bulk));
    let crowd = try_join_all(crowd).await.unwrap();
    assert_ne!(crowd[0].code, crowd[1].code);
    for (image, in_crowd) in images.into_iter().zip(crowd) {
        let alone = encoder.encode(image, Lane::Query).await.unwrap();
        assert_eq!(alone.outputs, in_crowd.outputs);
        assert_eq!(alone.code, Code::from_outputs(&in_crowd.outputs));
    }
}

#[tokio::test]
async fn outputs_are_identical_alone_and_in_any_batch() {
    assert_same_alone_and_in_a_crowd(tiny(100, 0), 40).await;
    for built_in in BUILT_IN {
        assert_same_alone_and_in_a_crowd(Model::load(built_in.name, &Silent).unwrap(), 4).await;
    }
}

#[tokio::test]
async fn pictures_of_different_shapes_each_get_their_own_answer() {
    let encoder = start(2, colour_model("Identity", Resize::Fit { side: 16 }));
    let cases = [(40, 40, 0x80), (90, 30, 0x40), (30, 90, 0x20), (40, 30, 0xc0)].repeat(50);
    let calls = cases.iter().map(|&(width, height, code)| {
        let colour = [0x80, 0x40, 0x20].map(|bit| if code & bit == 0 { 0 } else { 255 });
        encoder.encode(plain(width, height, colour), Lane::Bulk)
    });
    for (encoded, (.., code)) in try_join_all(calls).await.unwrap().iter().zip(&cases) {
        assert_eq!((encoded.code.as_bytes(), encoded.flat), (&[*code][..], true));
    }
}

#[tokio::test]
async fn a_bad_picture_or_a_non_finite_output_fails_alone() {
    let encoder = start(1, colour_model("Sqrt", SQUEEZE));
    let images = [plain(9, 9, [200; 3]), plain(9, 9, [0; 3]), "text".into(), plain(9, 9, [250; 3])];
    let results = join_all(images.map(|image| encoder.encode(image, Lane::Bulk))).await;
    assert!(results[0].is_ok() && results[3].is_ok());
    assert!(results[1].as_ref().unwrap_err().message().contains("not a finite number"));
    assert_eq!(results[2].as_ref().unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn callers_that_stop_polling_hold_up_nobody() {
    let encoder = start(1, tiny(8, 0));
    let image = jpeg(0);
    let call = |_| Box::pin(encoder.encode(image.clone(), Lane::Bulk));
    let mut bulk: Vec<_> = (0..3 * encoder.window()).map(call).collect();
    bulk.retain_mut(|call| tokio::task::unconstrained(call).now_or_never().is_none());
    encoder.encode(image.clone(), Lane::Query).await.unwrap();
    encoder.encode(image.clone(), Lane::Bulk).await.unwrap();
}

#[tokio::test]
async fn callers_that_give_up_return_their_places() {
    let encoder = start(1, tiny(8, 0));
    let image = jpeg(0);
    for _ in 0..3 * encoder.window() {
        encoder.encode(image.clone(), Lane::Bulk).now_or_never();
        tokio::task::yield_now().await;
    }
    let calls = stream::repeat_with(|| encoder.encode(image.clone(), Lane::Bulk)).take(8);
    assert!(calls.buffered(8).all(async |result| result.is_ok()).await);
}

#[test]
fn a_missing_gpu_is_an_error_and_never_a_fall_back_to_the_cpu() {
    let error = start_on("cuda:63".parse().unwrap(), 1, tiny(8, 0)).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Precondition);
    assert!(error.message().contains("cannot start CUDA on cuda:63"), "{error}");
    assert!(error.message().contains("--device cpu"), "{error}");
}

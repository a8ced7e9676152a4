//! `lookalike doctor`.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use clap::Args;
use futures::future::try_join_all;
use serde_json::json;

use super::options::Compute;
use super::output::{Output, printable};
use super::progress::Bar;
use crate::domain::{Code, Result};
use crate::encoder::{self, Device, Encoder, Installation, Lane, Options};
use crate::hamming::InstructionSet;
use crate::model::{self, Model, cache_folder};
use crate::picture::{self, Decoder, sketch};

const PICTURES: u64 = 24;

/// Check this installation: the runtime, the device, the model and their speed
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike doctor --device cuda")]
pub struct Doctor {
    /// A built-in model or an .onnx file
    #[arg(long, env = "LOOKALIKE_MODEL", default_value = model::DEFAULT, value_name = "NAME|FILE")]
    model: String,

    #[command(flatten)]
    compute: Compute,
}

impl Doctor {
    pub async fn run(self, output: &Output) -> Result<()> {
        let (bar, mut options) = (Bar::default(), self.compute.options());
        let (model, decoder) =
            (Model::load(&self.model, &bar)?, Arc::new(Decoder::new(self.compute.limits())));
        let mut runtime = None;
        if model.card().is_pdq() {
            options.device = Device::Cpu;
        } else {
            runtime = Some(encoder::runtime_library(options.device, &bar)?.display().to_string());
        }
        let cuda = match options.device {
            Device::Cpu => None,
            Device::Cuda(gpus) => Some(Installation::prepare(gpus)?),
        };
        let start = |options| Encoder::start(model.clone(), decoder.clone(), options, &bar);
        let encoder = start(options)?;
        let pictures: Vec<Bytes> =
            (0..PICTURES).map(|seed| sketch::draw(seed).to_jpeg(90).into()).collect();

        // The first round loads what is loaded lazily.
        let codes = encode_all(&encoder, &pictures).await?;
        let (started, mut encoded) = (Instant::now(), 0);
        let crowd: Vec<_> = pictures.iter().cycle().take(4 * encoder.window()).cloned().collect();
        while started.elapsed().as_secs() < 1 {
            encoded += encode_all(&encoder, &crowd).await?.len();
        }
        let per_second = encoded as f64 / started.elapsed().as_secs_f64();
        let started = Instant::now();
        for picture in &pictures[..5] {
            encoder.encode(picture.clone(), Lane::Query).await?;
        }
        let lone_ms = started.elapsed().as_secs_f64() * 1e3 / 5.0;

        let mut differing = None;
        if options.device != Device::Cpu {
            let on_cpu =
                encode_all(&start(Options { device: Device::Cpu, ..options })?, &pictures).await?;
            differing = Some(codes.iter().zip(&on_cpu).map(|(a, b)| a.distance(b)).sum::<u32>());
        }

        let (card, kernel, heic) =
            (model.card(), InstructionSet::best().to_string(), picture::has_libheif());
        let compared = PICTURES as usize * card.bits.bits();
        let cache = cache_folder()?.display().to_string();
        let json = json!({
            "version": env!("CARGO_PKG_VERSION"), "runtime": runtime, "device": options.device.to_string(),
            "cuda": cuda, "instruction_set": kernel, "threads": options.threads, "libheif": heic, "cache": cache,
            "model": card.name, "fingerprint": card.fingerprint, "pictures_per_second": per_second,
            "lone_picture_ms": lone_ms, "bits_differing_from_cpu": differing, "bits_compared": differing.map(|_| compared),
        });
        output.emit(json, || {
            let mut rows = vec![
                ("Lookalike", env!("CARGO_PKG_VERSION").into()),
                ("ONNX Runtime", runtime.clone().unwrap_or("not needed by this model".into())),
                ("Device", options.device.to_string()),
                ("Scan kernel", kernel.clone()),
                ("Threads", options.threads.to_string()),
                (
                    "HEIC and AVIF",
                    if heic { "through libheif" } else { "no: install libheif" }.into(),
                ),
                ("Cache", cache.clone()),
                (
                    "Model",
                    format!("{}, {} bits ({})", printable(&card.name), card.bits, card.fingerprint),
                ),
                (
                    "Speed",
                    format!("{per_second:.0} pictures a second; {lone_ms:.1} ms for one alone"),
                ),
            ];
            rows.splice(3..3, cuda.iter().flat_map(describe));
            rows.extend(
                differing
                    .map(|bits| ("Against the CPU", format!("{bits} of {compared} bits differ"))),
            );
            rows.iter()
                .map(|(name, value)| format!("{name:<17}{value}"))
                .collect::<Vec<_>>()
                .join("\n")
        })
    }
}

fn describe(installation: &Installation) -> Vec<(&'static str, String)> {
    let [major, minor] = installation.cuda;
    let mut rows = vec![("NVIDIA driver", format!("supports CUDA {major}.{minor}"))];
    for gpu in &installation.gpus {
        let [major, minor] = gpu.compute_capability;
        rows.push((
            "GPU",
            format!("{}: {}, compute capability {major}.{minor}", gpu.number, gpu.name),
        ));
    }
    for library in &installation.libraries {
        let missing = || format!("{} is missing", library.name);
        rows.push((
            "Library",
            library.from.as_ref().map_or_else(missing, |path| path.display().to_string()),
        ));
    }
    rows
}

async fn encode_all(encoder: &Encoder, pictures: &[Bytes]) -> Result<Vec<Code>> {
    let encoded =
        try_join_all(pictures.iter().map(|picture| encoder.encode(picture.clone(), Lane::Bulk)))
            .await?;
    Ok(encoded.into_iter().map(|encoded| encoded.code).collect())
}

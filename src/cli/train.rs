//! `lookalike train`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use indicatif::{DecimalBytes, HumanCount};

use super::options::Compute;
use super::output::{Output, counted, printable};
use super::progress::Bar;
use crate::dataset::feature_folder;
use crate::domain::{Result, Width};
use crate::train::{Backbone, Features, Method, Plan, Settings, Summary, Validation, train};

/// Learn a model from your own pictures, with labels, a few labels or none
///
/// A SET is a folder, with a subfolder for each class where labels are needed, or a CSV file with
/// the columns path,labels. An interrupted run resumes when the same command is given again.
#[derive(Args)]
#[command(after_help = "Examples:
  lookalike train --method msfp --images sorted/ --out shop.onnx
  lookalike train --method pts3h --images few.csv --unlabelled photos/ --out shop.onnx
  lookalike train --method deepbit --images photos/ --out shop.onnx")]
pub struct Train {
    /// msfp (labels), pts3h (a few labels or pairs), deepbit (none), or the controls itq and lsh
    #[arg(long)]
    method: Method,

    /// The pictures to learn from
    #[arg(long, value_name = "SET", required_unless_present = "pairs")]
    images: Option<PathBuf>,

    /// For pts3h, instead of --images: a CSV file with the columns first,second,similar
    #[arg(long, value_name = "CSV")]
    pairs: Option<PathBuf>,

    /// More pictures, whose labels are not used
    #[arg(long, value_name = "SET")]
    unlabelled: Option<PathBuf>,

    /// The model file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// The width of a code
    #[arg(long, default_value_t = 64, value_name = "N")]
    bits: usize,

    /// dinov2-small, resnet50, resnet18, vgg16, small (trained from scratch), or a model file
    #[arg(long, default_value = "dinov2-small", value_name = "NAME|FILE")]
    backbone: Backbone,

    #[command(flatten)]
    tuning: Tuning,

    #[command(flatten)]
    compute: Compute,
}

#[derive(Args)]
#[command(next_help_heading = "Tuning")]
struct Tuning {
    /// Also train the last N of the 5 stages of a ResNet or VGG
    #[arg(long, default_value_t = 0, value_name = "N")]
    finetune: usize,

    /// The side of the square whose area each picture is given [default: 224; 32 for small]
    #[arg(long, value_name = "PIXELS")]
    input_size: Option<u32>,

    /// global, fusion or pyramid [default: fusion for msfp, otherwise global]
    #[arg(long)]
    pooling: Option<Features>,

    /// Passes over the pictures [default: by the method and the size of the set]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,

    /// The peak learning rate [default: by the method]
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f32>,

    /// Altered views of each picture; 0 for none [default: up to 4, fewer for a large set]
    #[arg(long, value_name = "N")]
    views: Option<usize>,

    /// The share of the labels to hold out and score [default: 0.1, if that is 100 or more]
    #[arg(long, value_name = "SHARE")]
    validation: Option<f64>,

    /// The same seed, settings and pictures give the same model
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// The time between checkpoints
    #[arg(long, default_value_t = 60, value_name = "N")]
    checkpoint_seconds: u64,
}

impl Train {
    pub fn run(self, output: &Output) -> Result<()> {
        let Self { method, images, pairs, unlabelled, out, bits, backbone, tuning, compute } = self;
        let Tuning { finetune, input_size, epochs, learning_rate, views, validation, seed, .. } =
            tuning;
        let (bits, features) = (Width::new(bits)?, tuning.pooling);
        let plan = Plan {
            settings: Settings {
                method,
                backbone,
                bits,
                features,
                input_size,
                finetune,
                epochs,
                learning_rate,
                views,
                validation,
                seed,
            },
            images,
            pairs,
            unlabelled,
            out,
            cache: feature_folder()?,
            checkpoint_interval: Duration::from_secs(tuning.checkpoint_seconds),
            device: compute.options().device,
            limits: compute.limits(),
        };
        let summary = compute.on_its_threads(|| train(&plan, &Bar::default()))?;
        output
            .emit(&summary, || describe(&summary, method, &printable(&plan.out.to_string_lossy())))
    }
}

fn describe(summary: &Summary, method: Method, file: &str) -> String {
    let Summary { model, bit_use, .. } = summary;
    let mut learned = format!("Learned from {}", counted(summary.pictures as u64, "picture"));
    if matches!(method, Method::Msfp | Method::Pts3h) {
        learned += &format!(", {} of them labelled", HumanCount(summary.labelled as u64));
        if summary.classes > 0 {
            learned += &format!(" in {} classes", summary.classes);
        }
    }
    if let Some(loss) = summary.loss {
        learned +=
            &format!("; the loss after {} is {loss:.3}", counted(summary.steps as u64, "step"));
    }
    let score = match &summary.validation {
        None => String::new(),
        Some(Validation::Retrieval { pictures, map, chance }) => {
            format!(
                "On {pictures} held-out pictures the mAP is {map:.3}, against {chance:.3} by chance.\n"
            )
        }
        Some(Validation::Matching(matching)) => format!("On held-out pairs: {matching}.\n"),
    };
    format!(
        "{learned}.\n{score}Bits: {bit_use}.\nWrote {file}: {}, {} bits, {}. To use it:\n  lookalike serve --model {file}",
        model.method,
        model.bits,
        DecimalBytes(summary.bytes as u64)
    )
}

//! `lookalike model`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::output::{Output, printable};
use super::progress::Bar;
use crate::domain::{Error, Result, Width};
use crate::encoder;
use crate::model::{self, BUILT_IN, Card, IMAGENET_DEVIATION, IMAGENET_MEAN, Model};
use crate::picture::Resize;

#[derive(Subcommand)]
pub enum ModelCommand {
    Import(Import),
    /// Write a model as one ONNX file
    #[command(after_help = "Example:\n  lookalike model export dinov2-small --out dinov2.onnx")]
    Export {
        /// A built-in model or an .onnx file
        #[arg(default_value = model::DEFAULT, value_name = "NAME|FILE")]
        model: String,

        #[arg(long, value_name = "FILE.onnx")]
        out: PathBuf,
    },
    /// Show the card of a model, or those of the built-in ones
    #[command(after_help = "Example:\n  lookalike model info shop.onnx")]
    Info {
        /// A built-in model or an .onnx file
        #[arg(value_name = "NAME|FILE")]
        model: Option<String>,
    },
}

/// Make a model of your own ONNX file, after trying it on sample pictures
#[derive(Args)]
#[command(after_help = "Example:\n  \
    lookalike model import resnet.onnx --resize crop:256:224 --bits 256 --out model.onnx")]
pub struct Import {
    /// A network with one input, a batch of RGB pictures as floats
    file: PathBuf,

    /// The model to write
    #[arg(long, value_name = "FILE.onnx")]
    out: PathBuf,

    /// The name that collections use [default: the stem of --out]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,

    /// squeeze:SIDE, squeeze:WIDTHxHEIGHT, crop:SHORT_SIDE:SIDE or fit:SIDE [default: squeeze to the
    /// size that the file fixes]
    #[arg(long, value_name = "RULE", value_parser = resize)]
    resize: Option<Resize>,

    /// Subtracted from levels of 0 to 1: one value or three [default: ImageNet's]
    #[arg(long, value_name = "R,G,B", value_parser = levels, allow_hyphen_values = true)]
    mean: Option<[f32; 3]>,

    /// What levels are then divided by: one value or three [default: ImageNet's]
    #[arg(long, visible_alias = "std", value_name = "R,G,B", value_parser = levels)]
    deviation: Option<[f32; 3]>,

    /// The output to use, where the network has several
    #[arg(long, value_name = "NAME")]
    output: Option<String>,

    /// Project the output to this many bits [default: the sign of each output is a bit]
    #[arg(long, value_name = "N")]
    bits: Option<usize>,

    /// Chooses the projection
    #[arg(long, default_value_t = 0, value_name = "N", requires = "bits")]
    seed: u64,
}

impl ModelCommand {
    pub fn run(self, output: &Output) -> Result<()> {
        let (model, out) = match self {
            Self::Info { model } => return info(model.as_deref(), output),
            Self::Import(import) => (import.run()?, import.out),
            Self::Export { model, out } => (Model::load(&model, &Bar::default())?, out),
        };
        model.require_network("export")?;
        model.save(&out)?;
        output.say(format_args!("Wrote {}.", printable(&out.to_string_lossy())))?;
        show(model.card(), output)
    }
}

impl Import {
    fn run(&self) -> Result<Model> {
        if self.out.canonicalize().is_ok_and(|out| self.file.canonicalize().ok() == Some(out)) {
            return Err(Error::invalid("--out would replace your original; name another file"));
        }
        let stem = self.out.file_stem().unwrap_or_default().to_string_lossy();
        let import = encoder::Import {
            name: self.name.clone().unwrap_or(stem.into()),
            output: self.output.clone(),
            resize: self.resize,
            mean: self.mean.unwrap_or(IMAGENET_MEAN),
            deviation: self.deviation.unwrap_or(IMAGENET_DEVIATION),
            bits: self.bits.map(Width::new).transpose()?,
            seed: self.seed,
        };
        import.run(&self.file, &Bar::default())
    }
}

/// The card of a built-in model is known without its weights, so nothing is downloaded.
fn info(model: Option<&str>, output: &Output) -> Result<()> {
    let built_in =
        BUILT_IN.iter().filter(|built_in| model.is_none_or(|name| name == built_in.name));
    let mut cards: Vec<Card> = built_in.map(|built_in| built_in.card()).collect();
    if let Some(path) = model.filter(|_| cards.is_empty()) {
        cards.push(Model::load(path, &Bar::default())?.card().clone());
    }
    cards.iter().try_for_each(|card| show(card, output))
}

fn show(card: &Card, output: &Output) -> Result<()> {
    let resize = match card.preprocess.resize {
        Resize::Squeeze { width, height } => format!("squeeze:{width}x{height}"),
        Resize::Crop { short_side, side } => format!("crop:{short_side}:{side}"),
        Resize::Fit { side } => format!("fit:{side}"),
    };
    let levels = |[red, green, blue]: [f32; 3]| format!("{red},{green},{blue}");
    let rows = [
        ("bits", card.bits.to_string()),
        ("method", card.method.clone()),
        ("fingerprint", card.fingerprint.clone()),
    ];
    let of_network = [
        ("precision", card.precision.to_string()),
        ("resize", resize),
        ("mean", levels(card.preprocess.mean)),
        ("deviation", levels(card.preprocess.deviation)),
    ];
    let rows = rows.into_iter().chain(of_network.into_iter().filter(|_| !card.is_pdq()));
    let rows: String =
        rows.map(|(label, value)| format!("\n  {label:<13}{}", printable(&value))).collect();
    output.emit(card, || format!("{}{rows}", printable(&card.name)))
}

fn resize(text: &str) -> Result<Resize> {
    let (rule, sides) = text.split_once(':').unwrap_or_default();
    let sides: Option<Vec<u32>> = sides.split([':', 'x']).map(|side| side.parse().ok()).collect();
    match (rule, sides.as_deref()) {
        ("squeeze", Some(&[side])) => Ok(Resize::Squeeze { width: side, height: side }),
        ("squeeze", Some(&[width, height])) => Ok(Resize::Squeeze { width, height }),
        ("crop", Some(&[short_side, side])) => Ok(Resize::Crop { short_side, side }),
        ("fit", Some(&[side])) => Ok(Resize::Fit { side }),
        _ => {
            Err(Error::invalid("write it as squeeze:224, squeeze:320x240, crop:256:224 or fit:224"))
        }
    }
}

fn levels(text: &str) -> Result<[f32; 3]> {
    let levels: Option<Vec<f32>> = text.split(',').map(|level| level.trim().parse().ok()).collect();
    match levels.as_deref() {
        Some(&[level]) => Ok([level; 3]),
        Some(&[red, green, blue]) => Ok([red, green, blue]),
        _ => Err(Error::invalid("write one number or three, such as 0.5 or 0.485,0.456,0.406")),
    }
}

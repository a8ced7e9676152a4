//! What a user asks of a run.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;

use super::Backbone;
use crate::domain::{Error, Result, Width};
use crate::encoder::Device;
use crate::picture::Limits;

const MAX_VIEWS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Msfp,
    Pts3h,
    Deepbit,
    Itq,
    Lsh,
}

/// What the head is shown of a backbone's grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Features {
    /// A class token, or the grid's mean.
    Global,
    Fusion,
    Pyramid,
}

/// Everything besides the pictures that decides the model. `None` asks for the default.
#[derive(Clone, Debug)]
pub struct Settings {
    pub method: Method,
    pub backbone: Backbone,
    pub bits: Width,
    pub features: Option<Features>,
    pub input_size: Option<u32>,
    /// How many of the backbone's last stages learn too.
    pub finetune: usize,
    pub epochs: Option<usize>,
    pub learning_rate: Option<f32>,
    /// The altered views of each picture that go through a frozen backbone.
    pub views: Option<usize>,
    /// The share of the labelled pictures or pairs that is held out.
    pub validation: Option<f64>,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub settings: Settings,
    pub images: Option<PathBuf>,
    pub pairs: Option<PathBuf>,
    pub unlabelled: Option<PathBuf>,
    /// The model file. Its checkpoint lies beside it while the run lasts.
    pub out: PathBuf,
    /// The folder of cached features.
    pub cache: PathBuf,
    pub checkpoint_interval: Duration,
    /// Where the frozen layers run.
    pub device: Device,
    pub limits: Limits,
}

#[cfg(test)]
impl Settings {
    pub fn new(method: Method, backbone: Backbone, bits: Width) -> Self {
        Self {
            method,
            backbone,
            bits,
            features: None,
            input_size: None,
            finetune: 0,
            epochs: None,
            learning_rate: None,
            views: None,
            validation: None,
            seed: 0,
        }
    }
}

impl Plan {
    /// Refuses options that contradict each other or would have no effect.
    pub(super) fn check(&self) -> Result<()> {
        let Settings { method, finetune, epochs, learning_rate, views, validation, .. } =
            self.settings;
        self.settings.backbone.check(self.settings.input_size, finetune)?;
        let is_control = matches!(method, Method::Itq | Method::Lsh);
        let tuned = finetune > 0 || epochs.is_some() || learning_rate.is_some() || views.is_some();
        let pools = self.settings.features.is_some_and(|features| features != Features::Global);
        let faults = [
            (self.images.is_some() == self.pairs.is_some(), "give either --images or --pairs"),
            (
                self.pairs.is_some() && method != Method::Pts3h,
                "only --method pts3h learns from --pairs",
            ),
            (
                self.unlabelled.is_some() && method == Method::Msfp,
                "msfp cannot use --unlabelled pictures; --method pts3h can",
            ),
            (
                is_control && tuned,
                "itq and lsh take no --finetune, --epochs, --learning-rate or --views",
            ),
            (
                pools && matches!(self.settings.backbone, Backbone::Model(_)),
                "a model file gives one vector and no grid to pool; leave out --pooling",
            ),
            (epochs == Some(0), "--epochs is at least 1"),
            (views.is_some_and(|views| views > MAX_VIEWS), "--views is at most 16"),
            (
                learning_rate.is_some_and(|rate| !(rate > 0.0 && rate.is_finite())),
                "--learning-rate is a number above 0",
            ),
            (
                validation.is_some_and(|share| !(0.0..=0.5).contains(&share)),
                "--validation is a share from 0 to 0.5",
            ),
        ];
        faults
            .iter()
            .find(|(found, _)| *found)
            .map_or(Ok(()), |(_, fault)| Err(Error::invalid(*fault)))
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Msfp, Self::Pts3h, Self::Deepbit, Self::Itq, Self::Lsh];
        let named = all.into_iter().find(|method| method.to_string() == text);
        named.ok_or_else(|| Error::invalid("choose msfp, pts3h, deepbit, itq or lsh"))
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Features {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "global" => Ok(Self::Global),
            "fusion" => Ok(Self::Fusion),
            "pyramid" => Ok(Self::Pyramid),
            _ => Err(Error::invalid("choose global, fusion or pyramid")),
        }
    }
}

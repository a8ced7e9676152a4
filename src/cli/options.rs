//! The options that several commands share. Each that configures the server has a variable too.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::domain::{Error, Result};
use crate::encoder::{self, Device};
use crate::picture::Limits;
use crate::store::Tuning;

#[derive(Args, Clone)]
pub struct Data {
    /// The folder of the store [default: lookalike, in the user's data folder]
    #[arg(long, env = "LOOKALIKE_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
}

impl Data {
    pub fn folder(&self) -> Result<PathBuf> {
        let default = || dirs::data_dir().map(|folder| folder.join("lookalike"));
        let folder = self.data.clone().or_else(default);
        folder.ok_or_else(|| {
            Error::invalid("this user has no home folder; name a data folder with --data")
        })
    }

    pub fn is_from_option(&self) -> bool {
        self.data != std::env::var_os("LOOKALIKE_DATA").map(PathBuf::from)
    }

    /// For commands that have no reason to make a store.
    pub fn existing_folder(&self) -> Result<PathBuf> {
        let folder = self.folder()?;
        if crate::store::Store::exists(&folder) {
            return Ok(folder);
        }
        Err(Error::not_found(format!(
            "there is no store in {}; `lookalike add PATH` makes one, and --data or --server names another",
            folder.display()
        )))
    }
}

/// Where the network and the scan run, and the limits on pictures.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Computing")]
pub struct Compute {
    /// Where the network runs: cpu, cuda, or GPUs by number, as in cuda:1 or cuda:0,1
    #[arg(long, env = "LOOKALIKE_DEVICE", default_value_t)]
    device: Device,

    /// Threads for encoding and for scanning [default: the cores that the process may use]
    #[arg(long, env = "LOOKALIKE_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// The largest picture file, such as 64MiB [default: 128MiB]
    #[arg(long, env = "LOOKALIKE_MAX_IMAGE_BYTES", value_name = "SIZE", value_parser = size)]
    max_image_bytes: Option<u64>,

    /// The most pixels in a picture, such as 100M [default: 268M]
    #[arg(long, env = "LOOKALIKE_MAX_PIXELS", value_name = "N", value_parser = size)]
    max_pixels: Option<u64>,

    /// The memory that all decoding shares [default: 2GiB]
    #[arg(long, env = "LOOKALIKE_DECODE_MEMORY", value_name = "SIZE", value_parser = size)]
    decode_memory: Option<u64>,
}

impl Compute {
    pub fn options(&self) -> encoder::Options {
        let default = encoder::Options::default();
        encoder::Options {
            device: self.device,
            threads: self.threads.map_or(default.threads, usize::from),
        }
    }

    /// Runs `work` so that its parallel loops use `--threads` threads.
    pub fn on_its_threads<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.options().threads).build();
        pool.map_err(std::io::Error::other)?.install(work)
    }

    pub fn limits(&self) -> Limits {
        let default = Limits::default();
        Limits {
            max_bytes: self.max_image_bytes.unwrap_or(default.max_bytes),
            max_pixels: self.max_pixels.unwrap_or(default.max_pixels),
            memory_bytes: self.decode_memory.unwrap_or(default.memory_bytes),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Storage")]
pub struct Storage {
    /// Seal writes into segments once the log holds this much [default: 12MiB]
    #[arg(long, env = "LOOKALIKE_SEAL_BYTES", value_name = "SIZE", value_parser = size)]
    seal_bytes: Option<u64>,

    /// The largest segment, up to 2GiB; a merge takes about twice this on the disk [default: 1GiB]
    #[arg(long, env = "LOOKALIKE_SEGMENT_BYTES", value_name = "SIZE", value_parser = size)]
    segment_bytes: Option<u64>,

    /// Deleted and replaced items leave the files within this time [default: 86400, a day]
    #[arg(long, env = "LOOKALIKE_ERASE_WITHIN", value_name = "SECONDS")]
    erase_within: Option<NonZeroU32>,
}

impl Storage {
    pub fn tuning(&self) -> Result<Tuning> {
        // Rows and terms are numbered with 32 bits.
        let checked = |given: Option<u64>, default| match given {
            Some(bytes) if bytes > 2 << 30 => {
                Err(Error::invalid("--seal-bytes and --segment-bytes are at most 2GiB"))
            }
            given => Ok(given.map_or(default, |bytes| bytes as usize)),
        };
        let default = Tuning::default();
        Ok(Tuning {
            seal_bytes: checked(self.seal_bytes, default.seal_bytes)?,
            segment_bytes: checked(self.segment_bytes, default.segment_bytes)?,
            erase_within: self
                .erase_within
                .map_or(default.erase_within, |seconds| Duration::from_secs(seconds.get().into())),
            ..default
        })
    }
}

/// A number with an optional unit: K, M and G count in thousands, and Ki, Mi and Gi in 1,024s.
pub fn size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let scale = match unit.strip_suffix('b').unwrap_or(unit) {
        "" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "ki" => 1 << 10,
        "mi" => 1 << 20,
        "gi" => 1 << 30,
        _ => 0,
    };
    let amount =
        number.trim().parse::<f64>().map_or(0, |number| (number * f64::from(scale)) as u64);
    if amount > 0 {
        Ok(amount)
    } else {
        Err("write a number above zero, such as 500000, 64MiB or 2GB".into())
    }
}

//! Where a network runs.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::domain::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    #[default]
    Cpu,
    Cuda(Gpus),
}

/// One or more NVIDIA GPUs, by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpus(u64);

impl Gpus {
    pub fn numbers(self) -> impl Iterator<Item = u16> {
        (0..u64::BITS as u16).filter(move |number| self.0 >> number & 1 == 1)
    }

    /// Each GPU alone.
    pub(super) fn each(self) -> impl Iterator<Item = Self> {
        self.numbers().map(|number| Self(1 << number))
    }

    pub(super) fn first(self) -> u16 {
        self.0.trailing_zeros() as u16
    }

    fn parse(numbers: &str) -> Option<Self> {
        let bit = |number: &str| 1_u64.checked_shl(number.trim().parse().ok()?);
        numbers.split(',').try_fold(0, |all, number| Some(all | bit(number)?)).map(Self)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub device: Device,
    /// CPU threads; at least one is used.
    pub threads: usize,
}

impl Default for Options {
    /// The CPU, with as many threads as the process or its container may run.
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self { device: Device::Cpu, threads }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let device = match text {
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(Gpus(1))),
            _ => text.strip_prefix("cuda:").and_then(Gpus::parse).map(Self::Cuda),
        };
        device.ok_or_else(|| {
            Error::invalid(format!("{text:?} is no device; use cpu, cuda, cuda:1 or cuda:0,1"))
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(gpus) => write!(f, "cuda:{}", gpus.numbers().format(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_named_as_in_pytorch() {
        assert_eq!("cpu".parse(), Ok(Device::Cpu));
        for (text, name) in [("cuda", "cuda:0"), ("cuda:3", "cuda:3"), ("cuda:2, 0,2", "cuda:0,2")]
        {
            assert_eq!(text.parse::<Device>().unwrap().to_string(), name);
        }
        for text in ["gpu", "cuda:", "cuda:-1", "cuda:0,", "cuda:64", ""] {
            assert!(text.parse::<Device>().is_err(), "{text}");
        }
    }
}

//! Pictures in every format, sound and damaged, through the decoder.

mod against_pillow;
mod codes;
mod memory;
mod reading;
mod refusals;
mod samples;
#[cfg(target_os = "linux")]
mod under_load;

use lookalike::domain::Result;
use lookalike::picture::{Decoder, Limits, Picture, Resize};

const SQUEEZE: Resize = Resize::Squeeze { width: 224, height: 224 };

fn decode(file: &[u8], resize: &Resize) -> Result<Picture> {
    Decoder::new(Limits::default()).decode(file, resize)
}

/// The mean difference between samples, in levels of 255.
fn difference(a: &[u8], b: &[u8]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| f64::from(a.abs_diff(*b))).sum::<f64>() / a.len() as f64
}

#[track_caller]
fn assert_close(name: &str, a: &Picture, b: &Picture, levels: f64) {
    assert_eq!((a.width(), a.height()), (b.width(), b.height()), "{name}");
    let difference = difference(a.rgb(), b.rgb());
    assert!(difference <= levels, "{name} is off by {difference:.2} levels");
}

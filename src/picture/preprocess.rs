//! What a model asks of its input: a resize rule and a normalisation.
//!
//! Both are part of a model's card and so of its fingerprint, while the decoders are not. A released
//! rule therefore keeps its meaning and its serialised form; new behaviour is a new variant.

use serde::{Deserialize, Serialize};

use super::Picture;
use super::resample::View;
use crate::domain::{Error, Result};

const MAX_SIDE: u32 = 4096;

/// The shapes of [`Resize::Fit`]: up to which ratio of long side to short (in hundredths) each
/// applies, and its sides in sixteenths of `side`. No common photo shape lies near a boundary, so
/// rounding in a resized copy does not move it to another shape.
const FIT_SHAPES: [(u32, u32, u32); 4] =
    [(115, 16, 16), (157, 19, 14), (260, 22, 12), (u32::MAX, 28, 9)];

/// How a picture of any shape becomes a model's input. Every rule resamples with the antialiased
/// bicubic filter that Pillow calls `BICUBIC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "rule", rename_all = "snake_case", deny_unknown_fields)]
pub enum Resize {
    /// The whole picture, stretched to this size.
    Squeeze { width: u32, height: u32 },
    /// The short side scaled to `short_side`, then the central square of `side`, as torchvision's
    /// `Resize` and `CenterCrop` do.
    Crop { short_side: u32, side: u32 },
    /// The whole picture, stretched to the nearest of seven shapes of about `side` x `side` pixels.
    Fit { side: u32 },
}

impl Resize {
    /// Checks a rule that came from a file or a user.
    pub fn validate(&self) -> Result<()> {
        let (sides, nested) = match *self {
            Self::Squeeze { width, height } => ([width, height], true),
            Self::Crop { short_side, side } => ([short_side, side], side <= short_side),
            Self::Fit { side } => ([side; 2], true),
        };
        if !sides.iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Error::invalid(format!("{self:?}: sides must be 1 to {MAX_SIDE} pixels")));
        }
        if !nested {
            return Err(Error::invalid(format!("{self:?}: the crop must fit in the short side")));
        }
        Ok(())
    }

    /// The width and height that an upright picture of this size is given.
    pub fn size(&self, width: u32, height: u32) -> (u32, u32) {
        match *self {
            Self::Squeeze { width, height } => (width, height),
            Self::Crop { side, .. } => (side, side),
            Self::Fit { side } => {
                let (long, short) = (u64::from(width.max(height)), u64::from(width.min(height)));
                let shape =
                    FIT_SHAPES.iter().find(|shape| long * 100 <= short * u64::from(shape.0));
                let (_, long, short) = *shape.unwrap_or(&FIT_SHAPES[3]);
                let [long, short] = [long, short].map(|sixteenths| (side * sixteenths + 8) / 16);
                if width >= height { (long, short) } else { (short, long) }
            }
        }
    }

    pub(super) fn view(&self, width: u32, height: u32) -> View {
        let span = |length: u32| match *self {
            Self::Squeeze { .. } | Self::Fit { .. } => [0.0, 1.0],
            Self::Crop { short_side, side } => {
                let short = u64::from(width.min(height));
                let scaled = (u64::from(length) * u64::from(short_side) / short) as f64;
                let start = ((scaled - f64::from(side)) / 2.0).round_ties_even();
                [start / scaled, (start + f64::from(side)) / scaled]
            }
        };
        let (across, down) = (span(width), span(height));
        let (width, height) = self.size(width, height);
        View { across, down, width, height }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preprocess {
    pub resize: Resize,
    /// Of red, green and blue, on a scale of 0 to 1.
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

impl Preprocess {
    /// The normalised red, green and blue planes of a picture that is already resized.
    pub fn tensor(&self, picture: &Picture) -> Vec<f32> {
        let pixels = picture.rgb().as_chunks::<3>().0;
        let mut tensor = Vec::with_capacity(pixels.len() * 3);
        for c in 0..3 {
            let levels: [f32; 256] =
                std::array::from_fn(|v| (v as f32 / 255.0 - self.mean[c]) / self.deviation[c]);
            tensor.extend(pixels.iter().map(|pixel| levels[usize::from(pixel[c])]));
        }
        tensor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_rules_keep_their_serialised_form() {
        for (rule, text) in [
            (Resize::Squeeze { width: 4, height: 3 }, r#"{"rule":"squeeze","width":4,"height":3}"#),
            (Resize::Crop { short_side: 8, side: 7 }, r#"{"rule":"crop","short_side":8,"side":7}"#),
            (Resize::Fit { side: 5 }, r#"{"rule":"fit","side":5}"#),
        ] {
            assert_eq!(serde_json::to_string(&rule).unwrap(), text);
            assert_eq!(serde_json::from_str::<Resize>(text).unwrap(), rule);
        }
    }

    #[test]
    fn fit_keeps_its_shapes() {
        let size = |width, height| Resize::Fit { side: 224 }.size(width, height);
        assert_eq!(size(32, 32), (224, 224));
        assert_eq!(size(4000, 3000), (266, 196));
        assert_eq!(size(2000, 3000), (196, 266));
        assert_eq!(size(1920, 1080), (308, 168));
        assert_eq!(size(u32::MAX, 1), (392, 126));
    }

    #[test]
    fn crop_takes_the_centre() {
        let picture = Picture::from_fn(9, 4, |x, y| [x as u8, y as u8, 0]);
        let centre = Picture::from_fn(2, 2, |x, y| [x as u8 + 4, y as u8 + 1, 0]);
        assert_eq!(picture.resized(&Resize::Crop { short_side: 4, side: 2 }).rgb(), centre.rgb());
    }

    #[test]
    fn impossible_rules_are_refused() {
        assert!(Resize::Squeeze { width: 0, height: 4 }.validate().is_err());
        assert!(Resize::Crop { short_side: 4, side: 5 }.validate().is_err());
        assert!(Resize::Fit { side: u32::MAX }.validate().is_err());
    }

    #[test]
    fn the_tensor_is_planar_and_normalised() {
        let preprocess = Preprocess {
            resize: Resize::Fit { side: 2 },
            mean: [0.0, 0.5, 1.0],
            deviation: [1.0, 0.5, 0.25],
        };
        let picture = Picture::from_rgb(2, 1, vec![255, 0, 255, 0, 255, 0]);
        assert_eq!(preprocess.tensor(&picture), [1.0, 0.0, -1.0, 1.0, 0.0, -4.0]);
    }
}

//! Converts rows of colours to sRGB, through the picture's profile where it has one.

use std::collections::VecDeque;
use std::sync::Arc;

use moxcms::{
    CicpColorPrimaries, CicpProfile, CmsError, ColorProfile, DataColorSpace, Layout,
    MatrixCoefficients, ToneReprCurve, TransferCharacteristics, Transform8BitExecutor,
    TransformExecutor, TransformOptions,
};
use parking_lot::Mutex;

use crate::domain::{Error, Result};

const REMEMBERED_PROFILES: usize = 8;
/// Print profiles, the largest in use, stay under this.
const MAX_PROFILE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Model {
    Grey,
    Rgb,
    /// Zero is no ink.
    Cmyk,
}

impl Model {
    pub fn channels(self) -> usize {
        match self {
            Self::Grey => 1,
            Self::Rgb => 3,
            Self::Cmyk => 4,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Profile {
    Icc(Vec<u8>),
    /// The code points of ITU-T H.273, which AVIF and HEIC may carry instead.
    Cicp {
        primaries: u8,
        transfer: u8,
    },
}

#[derive(Clone)]
pub struct Converter {
    model: Model,
    transform: Option<Arc<Transform8BitExecutor>>,
}

/// Remembers the last few converters: one takes longer to make than a small picture takes to decode,
/// and a library holds few profiles.
#[derive(Default)]
pub struct Converters(Mutex<VecDeque<(Profile, Converter)>>);

impl Converters {
    /// Like viewers, ignores a profile that is broken or is for another colour model.
    pub fn get(&self, model: Model, profile: Option<&Profile>) -> Converter {
        let profile = match profile {
            Some(Profile::Icc(icc)) if icc.len() > MAX_PROFILE_BYTES => None,
            profile => profile,
        };
        let Some(profile) = profile else { return Converter { model, transform: None } };
        let fits = |known: &&(Profile, Converter)| known.1.model == model && known.0 == *profile;
        if let Some((_, converter)) = self.0.lock().iter().find(fits) {
            return converter.clone();
        }
        let converter = Converter { model, transform: transform(model, profile) };
        let mut known = self.0.lock();
        known.push_front((profile.clone(), converter.clone()));
        known.truncate(REMEMBERED_PROFILES);
        converter
    }
}

impl Converter {
    /// Whether no profile takes part.
    pub fn is_plain(&self) -> bool {
        self.transform.is_none()
    }

    pub fn convert(&self, colours: &[u8], rgb: &mut [u8]) -> Result<()> {
        if let Some(transform) = &self.transform {
            let failed = |error| Error::internal(format!("converting colours: {error}"));
            return transform.transform(colours, rgb).map_err(failed);
        }
        let pixels = rgb.as_chunks_mut::<3>().0.iter_mut();
        match self.model {
            Model::Grey => pixels.zip(colours).for_each(|(pixel, &grey)| *pixel = [grey; 3]),
            Model::Rgb => rgb.copy_from_slice(colours),
            Model::Cmyk => pixels.zip(colours.as_chunks().0).for_each(|(pixel, &[c, m, y, k])| {
                let light = |ink: u8| (u32::from(!ink) * u32::from(!k) + 127) / 255;
                *pixel = [c, m, y].map(|ink| light(ink) as u8);
            }),
        }
        Ok(())
    }
}

/// Turns JPEG's luma and chroma into RGB, in place.
pub fn ycbcr_to_rgb(pixels: &mut [[u8; 3]]) {
    for pixel in pixels {
        let [y, cb, cr] = pixel.map(i32::from);
        let (y, cb, cr) = ((y << 16) + (1 << 15), cb - 128, cr - 128);
        let rgb = [y + 91_881 * cr, y - 22_554 * cb - 46_802 * cr, y + 116_130 * cb];
        *pixel = rgb.map(|v| (v >> 16).clamp(0, 255) as u8);
    }
}

fn transform(model: Model, profile: &Profile) -> Option<Arc<Transform8BitExecutor>> {
    let source = match *profile {
        Profile::Icc(ref icc) => ColorProfile::new_from_slice(icc).ok()?,
        Profile::Cicp { primaries, transfer } => from_code_points(primaries, transfer)?,
    };
    let layout = match (model, source.color_space) {
        (Model::Grey, DataColorSpace::Gray) => Layout::Gray,
        (Model::Rgb, DataColorSpace::Rgb) => Layout::Rgb,
        (Model::Cmyk, DataColorSpace::Cmyk) => Layout::Rgba,
        _ => return None,
    };
    let options = TransformOptions { allow_use_cicp_transfer: false, ..Default::default() };
    let srgb = ColorProfile::new_srgb();
    let transform = source.create_transform_8bit(layout, &srgb, Layout::Rgb, options).ok()?;
    match model {
        Model::Rgb if is_identity(&*transform) => None,
        Model::Cmyk => Some(Arc::new(TrueBlack::new(transform)?)),
        _ => Some(transform),
    }
}

/// Black point compensation. The darkest that a press prints is a dark grey, and editors stretch
/// that to black, so without this a picture's CMYK copy would look washed out beside it.
struct TrueBlack {
    transform: Arc<Transform8BitExecutor>,
    levels: [u8; 256],
}

impl TrueBlack {
    fn new(transform: Arc<Transform8BitExecutor>) -> Option<Self> {
        let srgb = TransferCharacteristics::Srgb;
        let light = |level: u8| srgb.linearize(f64::from(level) / 255.0);
        let mut darkest = [0; 3];
        transform.transform(&[u8::MAX; 4], &mut darkest).ok()?;
        let [red, green, blue] = darkest.map(light);
        let black = (0.2126 * red + 0.7152 * green + 0.0722 * blue).min(0.18);
        let stretch = |level| ((light(level as u8) - black) / (1.0 - black)).max(0.0);
        let levels =
            std::array::from_fn(|level| (srgb.gamma(stretch(level)) * 255.0).round() as u8);
        Some(Self { transform, levels })
    }
}

impl TransformExecutor<u8> for TrueBlack {
    fn transform(&self, inks: &[u8], rgb: &mut [u8]) -> Result<(), CmsError> {
        self.transform.transform(inks, rgb)?;
        rgb.iter_mut().for_each(|level| *level = self.levels[usize::from(*level)]);
        Ok(())
    }
}

/// Most embedded profiles are sRGB under one of its many names; converting would only add rounding.
fn is_identity(transform: &Transform8BitExecutor) -> bool {
    let levels = [24, 64, 128, 192, 240];
    let probe: Vec<u8> = (0..125).flat_map(|i| [i / 25, i / 5, i].map(|n| levels[n % 5])).collect();
    let mut converted = vec![0; probe.len()];
    transform.transform(&probe, &mut converted).is_ok()
        && probe.iter().zip(converted).all(|(before, after)| before.abs_diff(after) <= 1)
}

/// Viewers show every transfer curve but PQ as if it were sRGB's; HLG was designed for that.
fn from_code_points(primaries: u8, transfer: u8) -> Option<ColorProfile> {
    const PQ: u8 = 16;
    let mut profile = ColorProfile::new_from_cicp(CicpProfile {
        color_primaries: CicpColorPrimaries::try_from(primaries).ok()?,
        transfer_characteristics: TransferCharacteristics::Srgb,
        matrix_coefficients: MatrixCoefficients::Identity,
        full_range: true,
    });
    if transfer == PQ {
        let light = |level| (pq_to_display(f64::from(level) / 255.0) * 65_535.0).round() as u16;
        let curve = Some(ToneReprCurve::Lut((0..=255).map(light).collect()));
        (profile.red_trc, profile.green_trc, profile.blue_trc) =
            (curve.clone(), curve.clone(), curve);
    }
    Some(profile)
}

/// SMPTE ST 2084, with paper white (203 nits) near 1 and the highlights above it rolled off.
fn pq_to_display(signal: f64) -> f64 {
    const KNEE: f64 = 0.75;
    let power = signal.powf(1.0 / 78.84375);
    let share = (power - 0.8359375).max(0.0) / (18.8515625 - 18.6875 * power);
    let light = share.powf(16_384.0 / 2610.0) * 10_000.0 / 203.0;
    light.min(KNEE) + (1.0 - KNEE) * ((light - KNEE).max(0.0) / (1.0 - KNEE)).tanh()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(primaries: u8, transfer: u8, colour: [u8; 3]) -> [u8; 3] {
        let (profile, mut rgb) = (Profile::Cicp { primaries, transfer }, [0; 3]);
        Converters::default().get(Model::Rgb, Some(&profile)).convert(&colour, &mut rgb).unwrap();
        rgb
    }

    #[test]
    fn code_points_name_the_gamut_and_the_curve() {
        for srgb_or_unspecified in [1, 2] {
            assert_eq!(convert(srgb_or_unspecified, 2, [200, 100, 50]), [200, 100, 50]);
        }
        // sRGB's red in Display P3.
        assert!(matches!(convert(12, 13, [234, 51, 35]), [254..=255, 0..8, 0..8]));
        // In PQ, 38% is mid-grey and 58% is paper white.
        assert!(matches!(convert(9, 16, [97; 3]), [95..=105, 95..=105, 95..=105]));
        assert!(matches!(convert(9, 16, [148; 3]), [245..=252, 245..=252, 245..=252]));
    }
}

//! What every codec does before and after its own work: ask for memory, and hand over samples.

use std::sync::OnceLock;

use image::metadata::Orientation;

use super::budget::{Budget, Reservation};
use super::colour::Converters;
use super::format::Format;
use super::orientation::Turn;
use super::raster::Raster;
use super::resample::{self, View};
use super::{Limits, Luma, LumaReader, Picture, Resize};
use crate::domain::Result;

/// For a codec's tables and other state whose size does not depend on the picture.
const FIXED_BYTES: u64 = 1 << 20;

pub struct Job<'a> {
    pub format: Format,
    pub resize: &'a Resize,
    pub limits: &'a Limits,
    pub budget: &'a Budget,
    pub converters: &'a Converters,
    /// The picture's own size, upright.
    pub shape: OnceLock<(u32, u32)>,
    pub luma_reader: Option<LumaReader<'a>>,
}

impl Job<'_> {
    /// Checks the size that a header declares, and returns the number of pixels.
    pub fn check(&self, size: (u32, u32)) -> Result<u64> {
        self.limits.check_pixels(size)?;
        match u64::from(size.0) * u64::from(size.1) {
            0 => Err(self.format.corrupt("it has no pixels")),
            pixels => Ok(pixels),
        }
    }

    /// Waits for the memory that the codec needs, and that finishing a raster of this size will.
    pub fn admit(&self, raster: (u32, u32), codec_bytes: u64) -> Result<Reservation<'_>> {
        let finishing = [Orientation::NoTransforms, Orientation::Rotate90]
            .map(|orientation| resample::working_bytes(raster, &self.view(raster, orientation)));
        let finishing = finishing[0].max(finishing[1]) + Raster::working_bytes(raster);
        self.reserve(codec_bytes.saturating_add(finishing + FIXED_BYTES))
    }

    pub fn reserve(&self, bytes: u64) -> Result<Reservation<'_>> {
        self.budget.reserve(bytes).ok_or_else(|| self.limits.beyond_memory(bytes))
    }

    /// What the resize rule wants of a picture that is stored at this size, before it is turned.
    pub fn view(&self, stored: (u32, u32), orientation: Orientation) -> View {
        let turn = Turn::from(orientation);
        let (width, height) = turn.size(stored);
        turn.stored_view(self.resize.view(width, height))
    }

    pub fn finish(&self, raster: &Raster, orientation: Orientation) -> Result<Picture> {
        self.finish_view(raster, raster.size, &self.view(raster.size, orientation), orientation)
    }

    /// For a raster that was decoded smaller than it is `stored`, to which the codec has fitted `view`.
    pub fn finish_view(
        &self,
        raster: &Raster,
        stored: (u32, u32),
        view: &View,
        orientation: Orientation,
    ) -> Result<Picture> {
        _ = self.shape.set(Turn::from(orientation).size(stored));
        self.luma_reader.map(|read| read(&Luma::new(raster, stored))).transpose()?;
        let resized = resample::bicubic(&raster.flatten(self.converters)?, raster.size, view)?;
        Ok(Turn::from(orientation).upright(Picture::from_rgb(view.width, view.height, resized)))
    }
}

//! The way from a file's bytes to a [`Picture`].

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use super::budget::Budget;
use super::colour::Converters;
use super::format::Format;
use super::job::Job;
use super::{Limits, LumaReader, Picture, Resize, codec};
use crate::domain::Result;

/// Decodes on the caller's thread. Share one, since it holds the memory budget.
pub struct Decoder {
    limits: Limits,
    budget: Budget,
    converters: Converters,
}

impl Decoder {
    pub fn new(limits: Limits) -> Self {
        Self { limits, budget: Budget::new(limits.memory_bytes), converters: Converters::default() }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The picture in `file`, already resized so that its full size never outlives its share of the
    /// memory budget. Blocks until the budget has room.
    pub fn decode(&self, file: &[u8], resize: &Resize) -> Result<Picture> {
        Ok(self.run(file, resize, None, codec::decode)?.0)
    }

    /// The same picture, and the width and height that it has in the file, upright. `luma_reader` is
    /// shown the samples as the file stores them.
    pub fn decode_with(
        &self,
        file: &[u8],
        resize: &Resize,
        luma_reader: Option<LumaReader>,
    ) -> Result<(Picture, (u32, u32))> {
        let (picture, shape) = self.run(file, resize, luma_reader, codec::decode)?;
        Ok((picture, shape.expect("every codec ends by finishing its job")))
    }

    /// Gives `take` each frame or page after the first, for as long as it returns true. Says whether
    /// it took them all, which it has not if one is damaged or they pass the limit on pixels together.
    /// `take` must not wait for this decoder.
    pub fn later_frames(
        &self,
        file: &[u8],
        resize: &Resize,
        mut take: impl FnMut(Picture) -> bool,
    ) -> bool {
        let taken =
            self.run(file, resize, None, |file, job| codec::later_frames(file, job, &mut take));
        matches!(taken, Ok((true, _)))
    }

    fn run<T>(
        &self,
        file: &[u8],
        resize: &Resize,
        luma_reader: Option<LumaReader>,
        codec: impl FnOnce(&[u8], &Job) -> Result<T>,
    ) -> Result<(T, Option<(u32, u32)>)> {
        resize.validate()?;
        self.limits.check_bytes(file.len() as u64)?;
        let Self { limits, budget, converters } = self;
        let job = Job {
            format: Format::of(file)?,
            resize,
            limits,
            budget,
            converters,
            shape: OnceLock::new(),
            luma_reader,
        };
        // Unwinding gives the reservation back, and no lock is held while a codec runs.
        let outcome = catch_unwind(AssertUnwindSafe(|| codec(file, &job)))
            .unwrap_or_else(|_| Err(job.format.corrupt("its decoder failed")))?;
        Ok((outcome, job.shape.get().copied()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_fails_one_picture_and_frees_its_memory() {
        let decoder = Decoder::new(Limits { memory_bytes: 4 << 20, ..Limits::default() });
        let picture = Picture::from_rgb(1, 1, vec![1, 2, 3]);
        let (file, resize) = (picture.to_png(), Resize::Fit { side: 1 });
        let outcome = decoder.run::<()>(&file, &resize, None, |_, job| {
            let _all = job.reserve(4 << 20)?;
            panic!("a fault in a codec")
        });
        assert!(outcome.unwrap_err().message().starts_with("corrupt PNG file"));
        assert_eq!(decoder.decode(&file, &resize).unwrap(), picture);
    }
}

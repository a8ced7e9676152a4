//! A query, as the list of planes that it must add up.
//!
//! Take a query `q` and a stored code `x` of `b` bits, and let `z` be the number of zero bits in
//! `x`. Add up the bits of `x` over a set of planes to get `s`, and call `t = z + 2s` the total.
//!
//! - Over the planes where `q` has a 0: `distance = t - (b - |q|)`.
//! - Over the planes where `q` has a 1: `distance = (b + |q|) - t`.
//!
//! A pattern uses the smaller set, so it reads at most `b / 2` planes, and `t` is at most `1.5 b`.

use super::planes::plane_count;
use crate::domain::{Code, Width};

/// The planes that the kernel adds at a time.
pub(super) const PASS: usize = 16;

/// The bits of the largest total.
pub(super) const TOTAL_BITS: usize = (Width::MAX_BITS * 3 / 2).ilog2() as usize + 1;

pub struct Pattern {
    width: Width,
    /// Plane numbers, padded with the number after the last plane's, which stands for zeros.
    passes: Vec<[u16; PASS]>,
    over_ones: bool,
    /// The number of planes, without the padding.
    chosen: u32,
    /// The total of a code at distance zero.
    origin: u32,
}

impl Pattern {
    pub fn new(code: &Code, width: Width) -> Self {
        let bits = width.bits() as u32;
        let ones: u32 = code.as_bytes().iter().map(|byte| byte.count_ones()).sum();
        let over_ones = ones * 2 < bits;
        let (chosen, origin) =
            if over_ones { (ones, bits + ones) } else { (bits - ones, bits - ones) };

        let padding = [plane_count(width) as u16; PASS];
        let mut passes = vec![padding; (chosen as usize).div_ceil(PASS).max(1)];
        let planes = (0..width.bits()).filter(|&bit| code.bit(bit) == over_ones);
        for (slot, plane) in passes.as_flattened_mut().iter_mut().zip(planes) {
            *slot = plane as u16;
        }
        Self { width, passes, over_ones, chosen, origin }
    }

    pub(super) fn width(&self) -> Width {
        self.width
    }

    pub(super) fn passes(&self) -> &[[u16; PASS]] {
        &self.passes
    }

    pub(super) fn distance(&self, total: u32) -> u32 {
        total.abs_diff(self.origin)
    }

    /// A test that, after some of the passes, every code within `distance` still meets. `None`
    /// where it would be met by too many others to be worth making.
    pub(super) fn bar_after(&self, passes: usize, distance: u32) -> Option<Bar> {
        // Totals only grow, by at most two for each plane that is left.
        let left = self.chosen.saturating_sub((passes * PASS) as u32);
        let slack = if self.over_ones { 2 * left } else { 0 };
        // An unrelated code differs in half its bits, and each plane left hides one of them.
        let usual = (self.width.bits() as u32 / 2).saturating_sub(left);
        (left > 0 && distance < usual).then(|| self.bar(distance + slack))
    }

    /// The test on totals that passes exactly the codes within `distance`.
    pub(super) fn bar(&self, distance: u32) -> Bar {
        let distance = distance.min(self.width.bits() as u32);
        let (cut, at_least) = if self.over_ones {
            (self.origin - distance, true)
        } else {
            (self.origin + distance + 1, false)
        };
        let spread = |set: bool| if set { u64::MAX } else { 0 };
        Bar {
            distance,
            complement: std::array::from_fn(|bit| spread(cut >> bit & 1 == 0)),
            invert: spread(!at_least),
        }
    }
}

/// A comparison of totals with a constant, `cut`, ready to apply to bit planes.
///
/// `total >= cut` exactly when `total + !cut + 1` carries out of its top bit.
#[derive(Clone, Copy)]
pub(super) struct Bar {
    pub distance: u32,
    /// The bits of `!cut`, lowest first, each spread over a word.
    pub complement: [u64; TOTAL_BITS],
    /// All ones where the totals below the cut are the ones that pass.
    pub invert: u64,
}

//! The few vector operations that the kernel needs, for each instruction set.

#![allow(unsafe_code)]

use std::fmt;

use bytemuck::Pod;

use super::line::Line;

/// An instruction set that this CPU has: a value exists only if detection found it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

impl InstructionSet {
    /// Those that run here, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx512f").then_some(Level::Avx512),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx2").then_some(Level::Avx2),
            #[cfg(target_arch = "aarch64")]
            std::arch::is_aarch64_feature_detected!("neon").then_some(Level::Neon),
            Some(Level::Portable),
        ]
        .into_iter()
        .flatten()
        .map(Self)
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self(Level::Portable))
    }

    /// Runs a job compiled for this instruction set.
    pub(super) fn run(self, job: impl Job) {
        match self.0 {
            // SAFETY: `available` made this value, having detected AVX-512F.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::run_avx512(job) },
            // SAFETY: `available` made this value, having detected AVX2.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::run_avx2(job) },
            // SAFETY: `available` made this value, having detected NEON.
            #[cfg(target_arch = "aarch64")]
            Level::Neon => unsafe { arm::run_neon(job) },
            Level::Portable => job.run::<u64>(),
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "NEON",
            Level::Portable => "portable",
        })
    }
}

/// Code that is generic over the vector. `run` and all that it calls on vectors must be
/// `#[inline(always)]`, or they are compiled without the instruction set.
pub(super) trait Job {
    fn run<V: Vector>(self);
}

pub(super) trait Vector: Pod {
    const WORDS: usize = size_of::<Self>() / 8;
    const PER_LINE: usize = size_of::<Line>() / size_of::<Self>();

    fn splat(word: u64) -> Self;
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn is_zero(self) -> bool;

    /// The sum bit of a full adder.
    #[inline(always)]
    fn parity(a: Self, b: Self, c: Self) -> Self {
        a.xor(b).xor(c)
    }

    /// The carry bit of a full adder.
    #[inline(always)]
    fn majority(a: Self, b: Self, c: Self) -> Self {
        a.and(b).xor(a.xor(b).and(c))
    }

    /// Asks for a line to be brought near, where the instruction set can. Any address is safe.
    #[inline(always)]
    fn prefetch(_: *const impl Pod) {}
}

impl Vector for u64 {
    #[inline(always)]
    fn splat(word: u64) -> Self {
        word
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        self & other
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        self ^ other
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self == 0
    }
}

/// Declares a vector type, and the only function that can hand it to a job.
macro_rules! vector {
    ($name:ident($inner:ty), $run:ident, $feature:literal,
     $(fn $method:ident($($arguments:tt)*) $(-> $result:ty)? $body:block)*) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name($inner);

        // SAFETY: a vector of integers has no padding, and every bit pattern is a value of it.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for $name {}

        impl Vector for $name {$(
            #[inline(always)]
            fn $method($($arguments)*) $(-> $result)? {
                // SAFETY: the type is private, and named only by the function below, which runs
                // only where the CPU has the feature.
                unsafe { $body }
            }
        )*}

        #[target_feature(enable = $feature)]
        pub(super) fn $run(job: impl Job) {
            job.run::<$name>();
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Job, Pod, Vector};

    vector! {
        Avx512(__m512i), run_avx512, "avx512f",
        fn splat(word: u64) -> Self { Self(_mm512_set1_epi64(word as i64)) }
        fn and(self, other: Self) -> Self { Self(_mm512_and_si512(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(_mm512_xor_si512(self.0, other.0)) }
        fn is_zero(self) -> bool { _mm512_test_epi64_mask(self.0, self.0) == 0 }
        fn parity(a: Self, b: Self, c: Self) -> Self {
            Self(_mm512_ternarylogic_epi64::<0x96>(a.0, b.0, c.0))
        }
        fn majority(a: Self, b: Self, c: Self) -> Self {
            Self(_mm512_ternarylogic_epi64::<0xe8>(a.0, b.0, c.0))
        }
        fn prefetch(at: *const impl Pod) { _mm_prefetch::<_MM_HINT_T0>(at.cast()) }
    }

    vector! {
        Avx2(__m256i), run_avx2, "avx2",
        fn splat(word: u64) -> Self { Self(_mm256_set1_epi64x(word as i64)) }
        fn and(self, other: Self) -> Self { Self(_mm256_and_si256(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(_mm256_xor_si256(self.0, other.0)) }
        fn is_zero(self) -> bool { _mm256_testz_si256(self.0, self.0) != 0 }
        fn prefetch(at: *const impl Pod) { _mm_prefetch::<_MM_HINT_T0>(at.cast()) }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use super::{Job, Vector};

    vector! {
        Neon(uint64x2_t), run_neon, "neon",
        fn splat(word: u64) -> Self { Self(vdupq_n_u64(word)) }
        fn and(self, other: Self) -> Self { Self(vandq_u64(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(veorq_u64(self.0, other.0)) }
        fn is_zero(self) -> bool { vmaxvq_u32(vreinterpretq_u32_u64(self.0)) == 0 }
        fn majority(a: Self, b: Self, c: Self) -> Self {
            Self(vbslq_u64(veorq_u64(a.0, b.0), c.0, a.0))
        }
    }
}

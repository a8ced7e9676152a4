//! Binary codes and their widths.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// The number of bits in a code: 1 to 4,096.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "usize", into = "usize")]
pub struct Width(u16);

impl Width {
    pub const MAX_BITS: usize = 4096;

    pub fn new(bits: usize) -> Result<Self> {
        if (1..=Self::MAX_BITS).contains(&bits) {
            Ok(Self(bits as u16))
        } else {
            Err(Error::invalid(format!("a code has 1 to {} bits, not {bits}", Self::MAX_BITS)))
        }
    }

    pub fn bits(self) -> usize {
        self.0.into()
    }

    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Refuses bytes that are not a packed code of this width.
    pub fn check(self, packed: &[u8]) -> Result<()> {
        if packed.len() != self.bytes() {
            return Err(Error::invalid(format!(
                "the code is {} bytes long, but a code of {self} bits takes {}; \
                 send raw bytes, packed as numpy.packbits does",
                packed.len(),
                self.bytes()
            )));
        }
        let padding = self.bytes() * 8 - self.bits();
        if packed[packed.len() - 1] & ((1 << padding) - 1) != 0 {
            return Err(Error::invalid(format!(
                "the last {padding} bits of a code of {self} bits are padding and must be zero; \
                 pack it first bit highest, as numpy.packbits does"
            )));
        }
        Ok(())
    }
}

impl TryFrom<usize> for Width {
    type Error = Error;

    fn try_from(bits: usize) -> Result<Self> {
        Self::new(bits)
    }
}

impl From<Width> for usize {
    fn from(width: Width) -> Self {
        width.bits()
    }
}

impl fmt::Display for Width {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Bits packed first bit highest, with zero padding. Displays as hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Code(Bytes);

impl Code {
    pub fn new(packed: impl Into<Bytes>, width: Width) -> Result<Self> {
        let packed = packed.into();
        width.check(&packed)?;
        Ok(Self(packed))
    }

    /// For bytes that were checked when they were stored.
    pub(crate) fn stored(packed: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(packed))
    }

    /// The code of a network's outputs: a bit is set where the output is above zero.
    pub fn from_outputs(outputs: &[f32]) -> Self {
        Self::from_bits(outputs.iter().map(|&output| output > 0.0))
    }

    pub fn from_bits(bits: impl ExactSizeIterator<Item = bool>) -> Self {
        let mut packed = vec![0; bits.len().div_ceil(8)];
        for (index, bit) in bits.enumerate() {
            packed[index / 8] |= u8::from(bit) << (7 - index % 8);
        }
        Self(packed.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    pub fn bit(&self, index: usize) -> bool {
        self.0[index / 8] & (0x80 >> (index % 8)) != 0
    }

    /// The Hamming distance to a code of the same width.
    pub fn distance(&self, other: &Self) -> u32 {
        Self::distance_between(&self.0, &other.0)
    }

    pub fn distance_between(packed: &[u8], other: &[u8]) -> u32 {
        packed.iter().zip(other).map(|(a, b)| (a ^ b).count_ones()).sum()
    }

    /// How well these bits agree with a query's real outputs: their cosine, reading the bits as ±1.
    pub fn agreement(&self, outputs: &[f32]) -> f32 {
        let signed =
            |(index, &output): (usize, &f32)| if self.bit(index) { output } else { -output };
        let dot: f32 = outputs.iter().enumerate().map(signed).sum();
        let squares: f32 = outputs.iter().map(|output| output * output).sum();
        if squares == 0.0 { 0.0 } else { dot / (squares * outputs.len() as f32).sqrt() }
    }
}

impl Serialize for Code {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|packed| Self(Bytes::copy_from_slice(packed)))
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_pack_first_bit_highest_and_zero_is_a_clear_bit() {
        let outputs = [1.0, -1.0, 0.0, 0.5, -2.0, -2.0, -2.0, 3.0, 0.1];
        assert_eq!(Code::from_outputs(&outputs).to_string(), "9180");
    }

    #[test]
    fn a_wrong_length_or_set_padding_is_refused() {
        let width = Width::new(12).unwrap();
        assert!(width.check(&[0xff, 0xf0]).is_ok());
        assert!(width.check(&[0xff]).unwrap_err().message().contains("1 bytes long"));
        assert!(width.check(&[0xff, 0xf8]).unwrap_err().message().contains("padding"));
    }

    #[test]
    fn agreement_is_the_cosine_with_signed_bits() {
        let code = Code::from_outputs(&[1.0, -1.0]);
        assert_eq!(code.agreement(&[2.0, -2.0]), 1.0);
        assert!((code.agreement(&[3.0, 4.0]) + 1.0 / 50f32.sqrt()).abs() < 1e-6);
    }
}

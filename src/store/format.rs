//! What the store's files are called, and how each begins and ends. `docs/storage.md` has the rest.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, Write};

use rayon::prelude::*;

use super::disk::{Disk, HUGE_PAGE, UNFINISHED, damaged};
use crate::domain::{Context, Error, Result};

#[cfg(target_endian = "big")]
compile_error!("segments are mapped in place, and are little-endian");

/// The version of the format that a file or an object was written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub(super) u32);

impl Version {
    pub const CURRENT: Self = Self(2);
}

/// Refuses a tag that this release does not know, unless it is odd, which says that it may be skipped.
pub(super) fn check_skippable(tag: u64, kind: &str) -> Result<()> {
    if tag % 2 == 1 { Ok(()) } else { Err(too_new(format!("it has a {kind} with the tag {tag}"))) }
}

pub(super) fn too_new(sign: impl fmt::Display) -> Error {
    Error::precondition(format!(
        "{sign}, which this release cannot read; use a newer release (nothing was changed)"
    ))
}

/// The header fills a cache line, so that the body starts on one.
pub(super) const HEADER: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum FileName {
    Manifest,
    Log(u64),
    Segment(u64),
    /// A segment's dead rows. The set only grows, so its size tells the versions apart.
    Dead {
        segment: u64,
        count: u64,
    },
    Blobs(u64),
    /// So many request ids, up to the write with this sequence number.
    Requests {
        sequence: u64,
        count: u64,
    },
    /// A plain ONNX file, so its checksum has to be in its name.
    Model {
        fingerprint: String,
        checksum: u32,
    },
}

impl FileName {
    /// `None` for a file that is not the store's, which is never touched.
    pub fn parse(name: &str) -> Option<Self> {
        let (stem, ending) = name.rsplit_once('.')?;
        let parsed = match (ending, stem.rsplit_once('-')) {
            ("manifest", _) => Self::Manifest,
            ("log", _) => Self::Log(stem.parse().ok()?),
            ("segment", _) => Self::Segment(stem.parse().ok()?),
            ("blobs", _) => Self::Blobs(stem.parse().ok()?),
            ("requests", Some((sequence, count))) => {
                Self::Requests { sequence: sequence.parse().ok()?, count: count.parse().ok()? }
            }
            ("dead", Some((segment, count))) => {
                Self::Dead { segment: segment.parse().ok()?, count: count.parse().ok()? }
            }
            ("onnx", Some((model, checksum))) => Self::Model {
                fingerprint: model.strip_prefix("model-")?.to_owned(),
                checksum: u32::from_str_radix(checksum, 16).ok()?,
            },
            _ => return None,
        };
        (parsed.to_string() == name).then_some(parsed)
    }

    pub fn of_model(fingerprint: &str, onnx: &[u8]) -> Result<Self> {
        if fingerprint.len() > 128 || !fingerprint.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            return Err(Error::invalid("a model's fingerprint is letters and digits"));
        }
        Ok(Self::Model { fingerprint: fingerprint.to_owned(), checksum: crc32fast::hash(onnx) })
    }

    /// The store's files on a disk.
    pub fn all(disk: &dyn Disk) -> Result<HashSet<Self>> {
        let names = disk.names().context(|| format!("cannot list {}", disk.path("").display()))?;
        Ok(names.iter().filter_map(|name| Self::parse(name)).collect())
    }

    /// Segments and blob files are numbered by one counter.
    pub fn number(&self) -> Option<u64> {
        match *self {
            Self::Segment(number) | Self::Blobs(number) | Self::Dead { segment: number, .. } => {
                Some(number)
            }
            _ => None,
        }
    }

    pub fn is_unfinished(name: &str) -> bool {
        name.strip_suffix(UNFINISHED).and_then(Self::parse).is_some()
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest => write!(f, "lookalike.manifest"),
            Self::Log(number) => write!(f, "{number:012}.log"),
            Self::Segment(number) => write!(f, "{number:012}.segment"),
            Self::Dead { segment, count } => write!(f, "{segment:012}-{count}.dead"),
            Self::Blobs(number) => write!(f, "{number:012}.blobs"),
            Self::Requests { sequence, count } => write!(f, "{sequence:012}-{count}.requests"),
            Self::Model { fingerprint, checksum } => {
                write!(f, "model-{fingerprint}-{checksum:08x}.onnx")
            }
        }
    }
}

/// The first eight bytes of a kind of file.
#[derive(Clone, Copy)]
pub struct Magic(&'static [u8; 8]);

impl Magic {
    pub const MANIFEST: Self = Self(b"LKLKMANI");
    pub const LOG: Self = Self(b"LKLKLOGS");
    pub const SEGMENT: Self = Self(b"LKLKSEGM");
    pub const DEAD: Self = Self(b"LKLKDEAD");
    pub const BLOBS: Self = Self(b"LKLKBLOB");
    pub const REQUESTS: Self = Self(b"LKLKRQST");
    pub const BATCH: Self = Self(b"LKLKBTCH");

    pub fn header(self) -> [u8; HEADER] {
        let mut header = [0; HEADER];
        header[..8].copy_from_slice(self.0);
        header[8..12].copy_from_slice(&Version::CURRENT.0.to_le_bytes());
        header
    }

    pub fn check_header(self, file: &[u8]) -> Result<Version> {
        let header = file.get(..HEADER).filter(|header| header.starts_with(self.0));
        let header = header.ok_or_else(|| damaged("it does not begin as such a file does"))?;
        match Version(bytemuck::pod_read_unaligned(&header[8..12])) {
            version if version > Version::CURRENT => {
                Err(too_new(format!("its format version is {}", version.0)))
            }
            version if version.0 > 0 && header[12..].iter().all(|&byte| byte == 0) => Ok(version),
            _ => Err(damaged("its header is wrong")),
        }
    }

    /// Writes a header, a body and the checksum of both, which it returns.
    pub fn wrap(
        self,
        out: &mut dyn Write,
        body: impl FnOnce(&mut Summing<'_>) -> io::Result<()>,
    ) -> io::Result<u32> {
        let mut summing = Summing { out, sum: crc32fast::Hasher::new(), position: 0 };
        summing.write_all(&self.header())?;
        body(&mut summing)?;
        let checksum = summing.sum.finalize();
        out.write_all(&checksum.to_le_bytes())?;
        Ok(checksum)
    }

    /// The same in memory.
    pub fn encode(self, body: impl FnOnce(&mut Summing<'_>) -> io::Result<()>) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.wrap(&mut bytes, body).expect("memory takes every write");
        bytes
    }

    /// Checks what [`Magic::wrap`] wrote and returns the body. With `expected`, also checks that
    /// this is the very file that was meant.
    pub fn unwrap(self, file: &[u8], expected: Option<u32>) -> Result<&[u8]> {
        self.check_header(file)?;
        let (summed, checksum) = file.split_at(file.len() - 4);
        let checksum: u32 = bytemuck::pod_read_unaligned(checksum);
        if summed.len() < HEADER || crc32(summed) != checksum {
            Err(damaged("its checksum is wrong"))
        } else if expected.is_some_and(|expected| expected != checksum) {
            Err(damaged("it is not the file that the manifest lists"))
        } else {
            Ok(&summed[HEADER..])
        }
    }
}

/// The CRC-32 of bytes, on all cores if they are many.
fn crc32(bytes: &[u8]) -> u32 {
    const PIECE: usize = 16 << 20;
    if bytes.len() <= PIECE {
        return crc32fast::hash(bytes);
    }
    let pieces = bytes.par_chunks(PIECE).map(|piece| {
        let mut sum = crc32fast::Hasher::new();
        sum.update(piece);
        sum
    });
    let join = |mut first: crc32fast::Hasher, second| {
        first.combine(&second);
        first
    };
    pieces.reduce(crc32fast::Hasher::new, join).finalize()
}

/// A writer that keeps the checksum and the count of what has passed through it.
pub struct Summing<'a> {
    out: &'a mut dyn Write,
    sum: crc32fast::Hasher,
    pub position: usize,
}

impl Write for Summing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written =
            self.out.write(&bytes[..bytes.len().min(HUGE_PAGE - self.position % HUGE_PAGE)])?;
        self.sum.update(&bytes[..written]);
        self.position += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

//! Parts a JPEG file into its segments.
//!
//! The decoder has one switch, which makes it refuse both damaged pixels and harmless faults in
//! metadata. Reading the metadata here lets it be strict about the pixels alone.

use crate::domain::Result;
use crate::picture::format::{Format, unsupported};

pub const HUFFMAN_TABLES: u8 = 0xC4;
pub const QUANTISERS: u8 = 0xDB;
pub const RESTART_INTERVAL: u8 = 0xDD;
pub const SCAN: u8 = 0xDA;
const END: u8 = 0xD9;
const JFIF: u8 = 0xE0;
const EXIF: u8 = 0xE1;
const ICC: u8 = 0xE2;
const ADOBE: u8 = 0xEE;

/// Far more than real files have; it keeps a file of empty segments from costing more than its size.
const MAX_SEGMENTS: usize = 8192;

pub struct Segment<'a> {
    pub marker: u8,
    pub body: &'a [u8],
    /// The coded data that follows the header of a scan.
    pub data: &'a [u8],
}

pub struct Component {
    pub id: u8,
    /// The blocks that it has in each coded unit.
    pub across: usize,
    pub down: usize,
    pub quantiser: u8,
}

pub struct Jpeg<'a> {
    segments: Vec<Segment<'a>>,
    /// The marker of the frame, which names the coding.
    coding: u8,
    pub size: (u32, u32),
    pub components: Vec<Component>,
    pub has_end: bool,
}

impl<'a> Jpeg<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let (segments, has_end) = split(file)?;
        let broken =
            |cause| if has_end { Format::Jpeg.corrupt(cause) } else { Format::Jpeg.truncated() };
        let is_frame = |s: &&Segment| {
            matches!(s.marker, 0xC0..=0xCF) && !matches!(s.marker, 0xC4 | 0xC8 | 0xCC)
        };
        let mut frames = segments.iter().filter(is_frame);
        let (Some(frame), None) = (frames.next(), frames.next()) else {
            return Err(broken("it does not have one frame"));
        };
        let &[precision, h1, h0, w1, w0, _, ref components @ ..] = frame.body else {
            return Err(broken("its frame header is short"));
        };
        if precision != 8 {
            return Err(unsupported(format_args!("{precision}-bit JPEG")));
        }
        let size = [[w1, w0], [h1, h0]].map(|side| u16::from_be_bytes(side).into()).into();
        let component = |&[id, blocks, quantiser]: &[u8; 3]| {
            let (across, down) = (usize::from(blocks >> 4), usize::from(blocks & 15));
            Component { id, across, down, quantiser }
        };
        let components: Vec<_> = components.as_chunks().0.iter().map(component).collect();
        if components.iter().any(|c| !matches!((c.across, c.down), (1..=4, 1..=4))) {
            return Err(broken("its sampling factors are out of range"));
        }
        Ok(Self { coding: frame.marker, segments, size, components, has_end })
    }

    /// Some cameras leave out the end marker. That is harmless only where the decoder itself notices
    /// missing data: not between scans, and not when a broken download was padded with zeros.
    pub fn check_complete(&self) -> Result<()> {
        let is_padded = || self.all(SCAN).any(|scan| scan.data.ends_with(&[0; 8]));
        if self.has_end || (self.is_baseline() && !is_padded()) {
            return Ok(());
        }
        Err(Format::Jpeg.truncated())
    }

    pub fn all(&self, marker: u8) -> impl Iterator<Item = &Segment<'a>> {
        self.segments.iter().filter(move |segment| segment.marker == marker)
    }

    fn tagged(&self, marker: u8, tag: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.all(marker).filter_map(move |segment| segment.body.strip_prefix(tag))
    }

    pub fn is_lossless(&self) -> bool {
        self.coding & 3 == 3
    }

    /// Whether one scan holds everything, so that nothing need be kept for a later one.
    pub fn is_sequential(&self) -> bool {
        let holds_all = |scan: &Segment| scan.body.first() == Some(&(self.components.len() as u8));
        self.coding & 3 < 2 && self.all(SCAN).count() == 1 && self.all(SCAN).all(holds_all)
    }

    /// Sequential and Huffman-coded, with every table ahead of the scan.
    pub fn is_baseline(&self) -> bool {
        let ends_with_scan = self.segments.last().is_some_and(|last| last.marker == SCAN);
        self.coding <= 0xC1 && self.is_sequential() && ends_with_scan
    }

    /// Whether three components are luma and chroma, by libjpeg's rules.
    pub fn is_ycbcr(&self) -> bool {
        match self.tagged(ADOBE, b"Adobe").next() {
            _ if self.tagged(JFIF, b"JFIF\0").next().is_some() => true,
            Some(adobe) => adobe.get(6) != Some(&0),
            None => !self.components.iter().map(|c| c.id).eq(*b"RGB"),
        }
    }

    /// The width and height of a coded unit, in blocks of full resolution.
    pub fn blocks_per_unit(&self) -> (usize, usize) {
        self.components.iter().fold((1, 1), |(x, y), c| (x.max(c.across), y.max(c.down)))
    }

    pub fn exif(&self) -> Option<&'a [u8]> {
        self.tagged(EXIF, b"Exif\0").next()?.get(1..)
    }

    pub fn icc(&self) -> Option<Vec<u8>> {
        // Each part starts with its number and the count of parts.
        let mut parts: Vec<_> =
            self.tagged(ICC, b"ICC_PROFILE\0").filter(|p| p.len() > 2).collect();
        parts.sort_by_key(|part| part[0]);
        let parts: Vec<_> = parts.iter().map(|part| &part[2..]).collect();
        (!parts.is_empty()).then(|| parts.concat())
    }

    /// Forgets the progressive scans that add only detail within blocks of full resolution, which
    /// does not show at an eighth of the size. They are most of the file.
    pub fn drop_detail(&mut self) {
        let unit = self.blocks_per_unit();
        let is_full = |id| self.components.iter().any(|c| c.id == id && (c.across, c.down) == unit);
        let is_progressive = self.coding & 3 == 2;
        self.segments.retain(|segment| match (segment.marker, segment.body) {
            (SCAN, &[1, id, _, 1..=63, _, _]) => !(is_progressive && is_full(id)),
            _ => true,
        });
    }

    /// The file without its metadata, the bytes between its segments, or whatever trails it.
    pub fn essentials(&self) -> Vec<u8> {
        let is_needed = |s: &&Segment| matches!(s.marker, 0xC0..=0xDD | JFIF | ADOBE);
        let needed = || self.segments.iter().filter(is_needed);
        let length: usize = needed().map(|s| 4 + s.body.len() + s.data.len()).sum();
        let mut file = Vec::with_capacity(length + 4);
        file.extend([0xFF, 0xD8]);
        for segment in needed() {
            file.extend([0xFF, segment.marker]);
            file.extend((segment.body.len() as u16 + 2).to_be_bytes());
            file.extend_from_slice(segment.body);
            file.extend_from_slice(segment.data);
        }
        file.extend([0xFF, END]);
        file
    }
}

/// The segments up to the end marker, and whether there was one.
fn split(file: &[u8]) -> Result<(Vec<Segment<'_>>, bool)> {
    let mut segments = Vec::new();
    let mut rest = &file[next_marker(file)..];
    while let &[_, marker, ref after @ ..] = rest {
        if marker == END {
            return Ok((segments, true));
        }
        let Some((length, after)) = after.split_first_chunk() else { break };
        let length = usize::from(u16::from_be_bytes(*length)).saturating_sub(2);
        let Some((body, after)) = after.split_at_checked(length) else { break };
        let data;
        (data, rest) = after.split_at(next_marker(after));
        segments.push(Segment { marker, body, data: if marker == SCAN { data } else { &[] } });
        if segments.len() > MAX_SEGMENTS {
            return Err(Format::Jpeg.corrupt("it has too many segments"));
        }
    }
    Ok((segments, false))
}

/// Where the next segment starts, past stuffed bytes, fill, and markers that have no body.
fn next_marker(bytes: &[u8]) -> usize {
    let is_marker = |&at: &usize| matches!(bytes.get(at + 1), Some(0xC0..=0xCF | 0xD9..=0xFE));
    memchr::memchr_iter(0xFF, bytes).find(is_marker).unwrap_or(bytes.len())
}

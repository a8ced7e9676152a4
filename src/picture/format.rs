//! Tells what a file is from its first bytes, and names what is not a picture.

use std::fmt;
use std::path::Path;

use crate::domain::{Error, Result};

/// How much of the start of a file [`starts_like_picture`] needs.
pub const HEAD_BYTES: usize = 512;

const READABLE: &str = "JPEG, PNG, WebP, GIF, BMP, TIFF, PNM, AVIF or HEIC";

const EXTENSIONS: [&str; 23] = [
    "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "webp", "gif", "bmp", "dib", "tif", "tiff",
    "pnm", "pbm", "pgm", "ppm", "pam", "avif", "avifs", "heic", "heif", "hif",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Jpeg,
    Png,
    WebP,
    Gif,
    Bmp,
    Tiff,
    Pnm,
    Avif,
    Heic,
}

enum Content {
    Readable(Format),
    /// A picture in a format that has no decoder here.
    Unreadable(&'static str),
    /// Something else, and what to do about it.
    Other(&'static str, &'static str),
    Unknown,
}

impl Format {
    pub fn of(file: &[u8]) -> Result<Self> {
        Err(Error::invalid(match identify(file) {
            Content::Readable(format) => return Ok(format),
            Content::Unreadable(name) => return Err(unsupported(name)),
            Content::Other(name, remedy) => format!("this is {name}, not a picture; {remedy}"),
            Content::Unknown if file.is_empty() => "the file is empty".into(),
            Content::Unknown => format!("this is not a picture in a known format ({READABLE})"),
        }))
    }

    pub fn truncated(self) -> Error {
        Error::invalid(format!(
            "truncated {self} file: it ends before its picture does; copy or download it again"
        ))
    }

    pub fn corrupt(self, cause: impl fmt::Display) -> Error {
        let cause = cause.to_string();
        let cause = cause.trim().trim_end_matches('.');
        Error::invalid(format!("corrupt {self} file ({cause}); use another copy or save it again"))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Jpeg => "JPEG",
            Self::Png => "PNG",
            Self::WebP => "WebP",
            Self::Gif => "GIF",
            Self::Bmp => "BMP",
            Self::Tiff => "TIFF",
            Self::Pnm => "PNM",
            Self::Avif => "AVIF",
            Self::Heic => "HEIC",
        })
    }
}

/// The refusal of a sound picture that no decoder here reads.
pub fn unsupported(what: impl fmt::Display) -> Error {
    Error::invalid(format!("{what} is not supported; convert the picture to JPEG or PNG"))
}

/// Whether a file that starts with `head` is a picture, be it one that can be read or not.
pub fn starts_like_picture(head: &[u8]) -> bool {
    matches!(identify(head), Content::Readable(_) | Content::Unreadable(_))
}

/// Whether the name promises a picture that can be read. Decoding never goes by the name.
pub fn has_picture_extension(path: &Path) -> bool {
    path.extension().is_some_and(|found| EXTENSIONS.iter().any(|e| found.eq_ignore_ascii_case(e)))
}

const VIDEO: Content = Content::Other("a video or sound file", "send one frame as a picture");
const RAW: Content = Content::Unreadable("camera raw");

fn identify(file: &[u8]) -> Content {
    use Content::{Other, Readable, Unreadable};
    let head = &file[..file.len().min(HEAD_BYTES)];
    let at = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|h| h.starts_with(magic));
    let any = |magics: &[&[u8]]| magics.iter().any(|magic| at(0, magic));
    match head {
        [0xFF, 0xD8, 0xFF, ..] => Readable(Format::Jpeg),
        _ if at(0, b"\x89PNG") => Readable(Format::Png),
        _ if at(0, b"RIFF") && at(8, b"WEBP") => Readable(Format::WebP),
        _ if any(&[b"GIF87a", b"GIF89a"]) => Readable(Format::Gif),
        // Two letters would also match text, so the length of the header must be plausible too.
        [b'B', b'M', ..] if at(15, &[0; 3]) && head[14] >= 12 => Readable(Format::Bmp),
        _ if at(0, b"II*\0") && at(8, b"CR") => RAW,
        _ if any(&[b"IIRO", b"IIU\0", b"FUJIFILMCCD-RAW"]) => RAW,
        _ if any(&[b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"]) => Readable(Format::Tiff),
        [b'P', b'1'..=b'7', rest @ ..] if continues_like_pnm(rest) => Readable(Format::Pnm),
        _ if at(4, b"ftyp") => identify_brands(head),
        _ if any(&[b"\xFF\x0A", b"\0\0\0\x0CJXL "]) => Unreadable("JPEG XL"),
        _ if any(&[b"\xFF\x4F\xFF\x51", b"\0\0\0\x0CjP  "]) => Unreadable("JPEG 2000"),
        _ if at(0, b"8BPS") => Unreadable("Photoshop's format"),
        _ if at(0, b"v/1\x01") => Unreadable("OpenEXR"),
        _ if at(0, b"%PDF-") => Other("a PDF document", "render a page to PNG first"),
        _ if at(0, b"RIFF") && (at(8, b"AVI ") || at(8, b"WAVE")) => VIDEO,
        _ if any(&[b"\x1A\x45\xDF\xA3", b"\0\0\x01\xBA", b"FLV\x01", b"OggS"]) => VIDEO,
        _ if at(4, b"moov") || at(4, b"mdat") || at(4, b"wide") => VIDEO,
        _ if any(&[b"PK\x03\x04", b"\x1F\x8B"]) => Other("a compressed archive", "unpack it first"),
        _ => identify_text(head),
    }
}

fn continues_like_pnm(rest: &[u8]) -> bool {
    let fields = rest.trim_ascii_start();
    fields.len() < rest.len()
        && (matches!(fields, [b'#' | b'0'..=b'9', ..]) || fields.starts_with(b"WIDTH"))
}

/// AVIF, HEIC and MP4 share a container, whose first box lists the brands that the file follows.
fn identify_brands(head: &[u8]) -> Content {
    let has = |brands: &[&[u8; 4]]| has_brand(head, brands);
    if has(&[b"avif", b"avis"]) {
        Content::Readable(Format::Avif)
    } else if has(&[b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"]) {
        Content::Readable(Format::Heic)
    } else if has(&[b"crx "]) {
        RAW
    } else {
        VIDEO
    }
}

pub fn has_brand(file: &[u8], brands: &[&[u8; 4]]) -> bool {
    let words = file[..file.len().min(HEAD_BYTES)].as_chunks::<4>().0;
    let listed = words.first().map_or(0, |&length| u32::from_be_bytes(length) as usize / 4);
    words.iter().take(listed).any(|word| brands.contains(&word))
}

fn identify_text(head: &[u8]) -> Content {
    let text = head.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(head).trim_ascii().to_ascii_lowercase();
    if text.is_empty() || text.iter().any(|b| b.is_ascii_control() && !b.is_ascii_whitespace()) {
        return Content::Unknown;
    }
    let holds = |word: &[u8]| text.windows(word.len()).any(|window| window == word);
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_=\r\n".contains(byte);
    let failed_download = "the download that made it may have failed";
    match text[0] {
        b'<' if [&b"<html"[..], b"<!doctype html", b"<head", b"<body"].into_iter().any(holds) => {
            Content::Other("an HTML page", failed_download)
        }
        b'<' if holds(b"<svg") => Content::Other("an SVG drawing", "render it to PNG first"),
        b'<' => Content::Other("an XML or HTML document", failed_download),
        b'{' | b'[' => Content::Other("JSON text", failed_download),
        _ if text.starts_with(b"version https://git-lfs") => {
            Content::Other("a Git LFS pointer", "run `git lfs pull`")
        }
        _ if text.starts_with(b"data:") || (text.len() >= 64 && text.iter().all(is_base64)) => {
            Content::Other("base64 text", "decode it and send the bytes")
        }
        _ => Content::Other("text", "send the bytes of the picture's file, not its path or URL"),
    }
}

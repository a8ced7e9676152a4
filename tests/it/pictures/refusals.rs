//! Damaged, oversized and foreign files fail with a message that says which they are.

use lookalike::domain::ErrorKind;
use lookalike::picture::{Decoder, Limits, Resize, sketch};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{SQUEEZE, decode, samples};

/// Small enough that a sketch is decoded at an eighth of its size.
const TINY: Resize = Resize::Fit { side: 8 };

#[track_caller]
fn assert_refused(file: &[u8], words: &str) {
    for rule in [SQUEEZE, TINY] {
        let error = decode(file, &rule).expect_err(words);
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.message().contains(words), "expected {words:?} in: {error}");
    }
}

fn small_files() -> Vec<(&'static str, Vec<u8>)> {
    samples::in_every_format(&sketch::draw(2).resized(&Resize::Fit { side: 128 }))
}

#[test]
fn what_is_not_a_picture_is_named() {
    let base64 = "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0a";
    for (file, words) in [
        (&b""[..], "empty"),
        (b"%PDF-1.7\n%\xE2\xE3\xCF\xD3", "PDF"),
        (b"<?xml version=\"1.0\"?>\n<svg xmlns=\"http://www.w3.org/2000/svg\"/>", "SVG"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "video"),
        (b"\x1A\x45\xDF\xA3\x01\0\0\0", "video"),
        (b"\xEF\xBB\xBF\n<!DOCTYPE html><title>404</title><svg/>", "HTML"),
        (b"{\"error\": \"not found\"}", "JSON"),
        (base64.as_bytes(), "base64"),
        (b"data:image/png;base64,iVBORw0KGgo=", "base64"),
        (b"/home/me/cat.jpg", "not its path"),
        (b"BMW for sale, one careful owner", "text"),
        (b"\xFF\x0A\xFA\x7F", "JPEG XL is not supported"),
        (&samples::tiff((1, 1), &[(262, &[1]), (50_706, &[1])], &[&[0]]), "camera raw"),
        (&[0; 4096], "not a picture in a known format"),
    ] {
        assert_refused(file, words);
    }
}

#[test]
fn a_truncated_file_is_called_so() {
    for (name, file) in small_files() {
        let format = name.split(' ').next().unwrap();
        for percent in [5, 30, 70, 95] {
            assert_refused(&file[..file.len() * percent / 100], &format!("truncated {format}"));
        }
    }
    assert_refused(b"\0\0\0\x10ftypheic\0\0\0\0\0\0\x10\0mdat", "truncated HEIC");
    assert_refused(b"\0\0\0\x10ftypavif\0\0\0\0\0\0\x10\0meta", "truncated AVIF");
}

#[test]
fn a_cut_file_is_refused_or_shows_the_whole_picture() {
    for (name, file) in small_files() {
        for rule in [Resize::Fit { side: 128 }, TINY] {
            let whole = decode(&file, &rule).unwrap();
            for length in (0..200).chain(file.len() - 60..file.len()) {
                let read = decode(&file[..length], &rule);
                assert!(read.is_err() || read.unwrap() == whole, "{name} cut to {length}");
            }
        }
    }
}

#[test]
fn a_cut_jpeg_is_refused_however_it_was_patched_up() {
    let jpeg = sketch::draw(3).to_jpeg(85);
    let start = &jpeg[..jpeg.len() * 3 / 10];
    assert_refused(&[start, &vec![0; jpeg.len() * 4]].concat(), "truncated JPEG");
    assert_refused(&[start, &[0xFF, 0xD9]].concat(), "JPEG file");
    assert_refused(&[start, &jpeg[jpeg.len() / 2..]].concat(), "JPEG file");
}

#[test]
fn a_failed_checksum_is_corruption() {
    let mut png = sketch::draw(3).to_png();
    let middle = png.len() / 2;
    png[middle] ^= 1;
    assert_refused(&png, "corrupt PNG");
}

#[test]
fn random_damage_never_reaches_a_panic() {
    let mut rng = ChaCha8Rng::seed_from_u64(4);
    let decoder = Decoder::new(Limits { max_pixels: 1 << 20, ..Limits::default() });
    for (name, file) in small_files() {
        for round in 0..if name == "JPEG" { 3000 } else { 300 } {
            let mut file = file.clone();
            for _ in 0..3 {
                // Headers are at the start, and in TIFF at the end.
                let (length, near) =
                    (file.len(), rng.random_range(0..rng.clone().random_range(1..700)));
                file[[near, length - 1 - near, rng.random_range(0..length)][round % 3]] =
                    rng.random();
            }
            if let Err(error) = decoder.decode(&file, &[TINY, Resize::Fit { side: 40 }][round % 2])
            {
                assert_eq!(error.kind(), ErrorKind::Invalid, "{name}: {error}");
                assert!(!error.message().contains("its decoder failed"), "{name}, round {round}");
            }
        }
    }
}

#[test]
fn a_tiny_file_that_declares_a_huge_picture_is_refused_from_its_header() {
    let (big, little) = (60_000u32.to_be_bytes(), 60_000u32.to_le_bytes());
    let header = [b"IHDR", &big[..], &big, &[8, 2, 0, 0, 0]].concat();
    let checksum = crc32fast::hash(&header).to_be_bytes();
    let bmp = b"BM\0\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0";
    for file in [
        [b"\xFF\xD8\xFF\xC0\0\x0B\x08", &big[2..], &big[2..], b"\x01\x01\x11\0"].concat(),
        [b"\x89PNG\r\n\x1A\n\0\0\0\x0D", &header[..], &checksum, b"\0\0\0\x01IDAT\0"].concat(),
        [b"GIF89a", &little[..2], &little[..2], b"\0\0\0,\0\0\0\0\x01\0\x01\0\0"].concat(),
        [&bmp[..], &little, &little, b"\x01\0\x18\0", &[0; 24]].concat(),
        b"P6 60000 60000 255 ".to_vec(),
        samples::tiff((60_000, 60_000), &[(262, &[1])], &[&[0]]),
    ] {
        assert_refused(&file, "60000x60000 pixels");
    }
}

#[test]
fn each_limit_is_inclusive_and_names_its_option() {
    let file = sketch::draw(0).to_png();
    let exact = Limits { max_bytes: file.len() as u64, max_pixels: 384 * 288, ..Limits::default() };
    assert!(Decoder::new(exact).decode(&file, &SQUEEZE).is_ok());
    for (limits, option) in [
        (Limits { max_bytes: exact.max_bytes - 1, ..exact }, "--max-image-bytes"),
        (Limits { max_pixels: exact.max_pixels - 1, ..exact }, "--max-pixels"),
        (Limits { memory_bytes: 1 << 20, ..exact }, "--decode-memory"),
    ] {
        let error = Decoder::new(limits).decode(&file, &SQUEEZE).unwrap_err();
        assert!(error.message().contains(option), "{error}");
    }
}

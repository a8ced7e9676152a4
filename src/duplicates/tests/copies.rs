use std::io::Cursor;

use image::codecs::gif::GifEncoder;
use itertools::Itertools;
use rand::RngExt;

use super::*;
use crate::picture::sketch::{Edit, draw};

/// Lines of seven-segment digits in strokes of one pixel. All but the last digit are always the same.
fn page(width: u32, height: u32, (ground, ink): ([u8; 3], [u8; 3]), last: usize) -> Picture {
    const SEGMENTS: [u8; 10] = [0x3F, 0x06, 0x5B, 0x4F, 0x66, 0x6D, 0x7D, 0x07, 0x7F, 0x6F];
    Picture::from_fn(width, height, |x, y| {
        let (column, line, u, v) = (x / 10, y / 30, x % 10, y % 30);
        let digit =
            if (column, line) == (29, 9) { last } else { (column * 7 + line) as usize % 10 };
        let strokes = [
            v == 0 && u < 7,
            u == 6 && v <= 5,
            u == 6 && (5..=10).contains(&v),
            v == 10 && u < 7,
            u == 0 && (5..=10).contains(&v),
            u == 0 && v <= 5,
            v == 5 && u < 7,
        ];
        let is_ink = (0..7).any(|stroke| strokes[stroke] && SEGMENTS[digit] >> stroke & 1 == 1);
        if is_ink && (5..30).contains(&column) && (3..10).contains(&line) { ink } else { ground }
    })
}

fn invoice(last: usize) -> Picture {
    page(827, 1169, ([255; 3], [0; 3]), last)
}

fn night_sky(seed: u64) -> Picture {
    let mut chance = chance(seed);
    Picture::from_fn(800, 600, |_, _| if chance.random_bool(1e-4) { [140; 3] } else { [4, 5, 12] })
}

fn shirt(colour: [u8; 3]) -> Picture {
    pasted(&plain(300, 300, [255; 3]), &plain(160, 220, colour), (70, 40))
}

fn gif(frames: &[Picture]) -> Vec<u8> {
    let frame = |picture: &Picture| {
        let pixel = |x, y| {
            let [r, g, b] = picture.pixel(x, y).map(|level| level / 51 * 51);
            image::Rgba([r, g, b, 255])
        };
        image::Frame::new(image::RgbaImage::from_fn(picture.width(), picture.height(), pixel))
    };
    let mut file = Vec::new();
    GifEncoder::new(&mut file).encode_frames(frames.iter().map(frame)).unwrap();
    file
}

fn tiff(pages: &[Picture]) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    let mut encoder = tiff::encoder::TiffEncoder::new(&mut file).unwrap();
    for page in pages {
        let (width, height) = (page.width(), page.height());
        encoder.write_image::<tiff::encoder::colortype::RGB8>(width, height, page.rgb()).unwrap();
    }
    file.into_inner()
}

/// The same picture in a file with another digest.
fn with_a_trailer(file: &[u8]) -> Vec<u8> {
    [file, b"\0;"].concat()
}

#[track_caller]
fn copies(a: &Evidence, b: &Evidence) -> bool {
    assert_eq!(are_copies(a, b), are_copies(b, a));
    are_copies(a, b)
}

#[test]
fn a_resized_recompressed_or_converted_file_is_a_copy_and_the_worse_file() {
    let pictures = [draw(0), draw(1), draw(7), invoice(3), shirt([20, 30, 90])];
    for (number, picture) in pictures.iter().enumerate() {
        let original = stored(&picture.to_png());
        let half = at_width(picture, picture.width() / 2);
        let files = [picture.to_jpeg(85), half.to_jpeg(70), at_width(picture, 100).to_jpeg(75)];
        for (way, file) in files.iter().map(|file| stored(file)).enumerate() {
            assert!(copies(&original, &file), "picture {number}, way {way}");
            assert!(original.is_better_than(&file) && !file.is_better_than(&original));
        }
    }
}

/// At its full size, JPEG dims stars of one pixel by so much that the verdict is in doubt.
#[test]
fn a_resized_night_sky_is_a_copy() {
    for sky in (0..4).map(night_sky) {
        for file in [at_width(&sky, 400).to_jpeg(70), at_width(&sky, 100).to_jpeg(75)] {
            assert!(copies(&stored(&sky.to_png()), &stored(&file)));
        }
    }
}

#[test]
fn pictures_that_differ_in_one_small_place_or_in_colour_are_not_copies() {
    let payment = |last| page(540, 1170, ([16, 20, 24], [230; 3]), last);
    let burst = |left| pasted(&draw(2), &plain(5, 9, [200, 40, 40]), (left, 200));
    let dark = |seed| {
        Picture::from_fn(384, 288, {
            let picture = draw(seed);
            move |x, y| picture.pixel(x, y).map(|level| level / 16)
        })
    };
    let barred = |seed| pasted(&plain(384, 288, [0; 3]), &at_width(&draw(seed), 48), (168, 126));
    let line_art = |bend: u32| {
        let on_line = |x: u32, y: u32| y == 100 || x == y || (x == 400 + bend && y > 440);
        Picture::from_fn(640, 480, |x, y| [if on_line(x, y) { 0 } else { 255 }; 3])
    };
    let colours = [[18, 18, 18], [30, 30, 32], [18, 22, 40], [36, 18, 20]];
    let kinds = [
        ("invoices", vec![invoice(8), invoice(6), invoice(0)]),
        ("payments", vec![payment(3), payment(9)]),
        ("bursts", vec![burst(100), burst(108), draw(2)]),
        ("dark pictures", vec![dark(3), dark(15)]),
        ("black bars", vec![barred(4), barred(16)]),
        ("line art", vec![line_art(0), line_art(3)]),
        ("night skies", vec![night_sky(1), night_sky(2)]),
        ("shirts", colours.map(shirt).into()),
        ("edits", [Edit::Grey, Edit::Mirrored, Edit::Captioned].map(|e| e.apply(&draw(5))).into()),
    ];
    for (kind, pictures) in kinds {
        let files = pictures.iter().map(|picture| stored(&picture.to_jpeg(85))).collect_vec();
        for [(a, first), (b, second)] in files.iter().enumerate().array_combinations() {
            assert!(!copies(first, second), "{kind} {a} and {b}");
        }
    }
}

#[test]
fn every_frame_and_page_must_agree() {
    let frames = |seeds: &[u64], width| {
        let drawn = seeds.iter().map(|&seed| at_width(&draw(seed), width));
        [at_width(&plain(4, 3, [0; 3]), width)].into_iter().chain(drawn).collect_vec()
    };
    for write in [gif, tiff] {
        let file = write(&frames(&[1, 2], 160));
        let original = stored(&file);
        assert!(copies(&original, &stored(&with_a_trailer(&file))));
        for other in [&[1, 14][..], &[1], &[], &[2, 1]] {
            assert!(!copies(&original, &stored(&write(&frames(other, 160)))), "{other:?}");
        }
    }
    assert!(copies(&stored(&tiff(&frames(&[1, 2], 320))), &stored(&tiff(&frames(&[1, 2], 160)))));
    let scan = |last| stored(&tiff(&[invoice(1), invoice(last)]));
    assert!(!copies(&scan(8), &scan(6)));
}

#[test]
fn a_file_whose_frames_were_not_all_kept_is_a_copy_only_of_the_very_same_file() {
    let long = tiff(&vec![plain(8, 8, [9; 3]); 600]);
    let animation = gif(&[0, 1, 2].map(|seed| at_width(&draw(seed), 96)));
    for file in [&long[..], &animation[..animation.len() - 200]] {
        assert!(copies(&stored(file), &stored(file)));
        assert!(!copies(&stored(file), &stored(&with_a_trailer(file))));
    }
}

#[test]
fn a_thumbnail_alone_tells_copies_of_a_photo_but_leaves_print_and_blanks_in_doubt() {
    let (photo, half) = (draw(0).to_jpeg(90), at_width(&draw(0), 300).to_jpeg(70));
    assert!(copies(&stored_long_ago(&photo), &stored(&half)));
    assert!(copies(&stored_long_ago(&photo), &stored_long_ago(&half)));
    assert!(!stored(&half).is_better_than(&stored_long_ago(&photo)));
    assert!(stored(&photo).is_better_than(&stored_long_ago(&at_width(&draw(0), 99).to_png())));

    let old = stored_long_ago(&invoice(8).to_png());
    assert!(copies(&old, &stored(&invoice(8).to_png())));
    assert!(!copies(&old, &stored(&invoice(6).to_png())));
    let blank = plain(160, 120, [0; 3]).to_png();
    assert!(!copies(&stored_long_ago(&blank), &stored_long_ago(&blank)));
}

#[test]
fn files_are_ordered_by_pixels_then_colour_then_loss() {
    let (picture, grey) = (draw(0), Edit::Grey.apply(&draw(0)));
    let small = at_width(&picture, 200).to_png();
    let files = [picture.to_png(), picture.to_jpeg(90), picture.to_jpeg(50), grey.to_png(), small];
    let rank = |file: &Vec<u8>| Source::of(&blobs(file, Keep::Source)).unwrap().rank();
    assert!(files.iter().map(rank).tuple_windows().all(|(better, worse)| better < worse));
}

#[test]
fn the_stored_form_of_a_source_is_fixed() {
    let file = b"P5 2 1 255 ab";
    let stored = blobs(file, Keep::Source);
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(file));
    assert_eq!(hex::encode(stored.get(BlobKind::SOURCE).unwrap()), format!("02010d{digest}0000"));
}

use rand::RngExt;

use super::*;
use crate::picture::sketch::{Edit, draw};

/// A drawing with a grain of its own, as a photo has.
fn photo(seed: u64) -> Picture {
    let (drawing, mut chance) = (draw(seed), chance(seed));
    let grain = at_width(&Picture::from_fn(64, 48, |_, _| [chance.random_range(0..48); 3]), 384);
    Picture::from_fn(384, 288, |x, y| drawing.pixel(x, y).map(|v| v / 5 * 4 + grain.pixel(x, y)[0]))
}

/// `place` takes each place of the result to one of `picture`, both measured from the middle.
fn warped(picture: &Picture, size: (u32, u32), place: impl Fn(f32, f32) -> (f32, f32)) -> Picture {
    let (width, height) = (picture.width() as f32, picture.height() as f32);
    Picture::from_fn(size.0, size.1, |x, y| {
        let from_middle = |at: u32, side: u32| at as f32 + 0.5 - side as f32 / 2.0;
        let (u, v) = place(from_middle(x, size.0), from_middle(y, size.1));
        let (u, v) = (u + width / 2.0, v + height / 2.0);
        let is_inside = (0.0..width).contains(&u) && (0.0..height).contains(&v);
        if is_inside { picture.pixel(u as u32, v as u32) } else { [0; 3] }
    })
}

#[track_caller]
fn assert_near(found: Region, expected: [f32; 4], name: &str) {
    let sides = [found.left, found.top, found.right, found.bottom];
    assert!(sides.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.03), "{name}: {found:?}");
}

#[test]
fn an_edit_is_found_with_its_place_in_both_pictures() {
    const ALL: [f32; 4] = [0.0, 0.0, 1.0, 1.0];
    for seed in 0..2 {
        let original = photo(seed);
        let (sin, cos) = 0.5f32.sin_cos();
        let tinted = Picture::from_fn(384, 288, |x, y| {
            let [r, g, b] = original.pixel(x, y);
            [r / 2 + 100, g / 2 + 40, b / 3]
        });
        let lean = |x: f32, y: f32| (x / (1.0 + x * 8e-4), y / (1.0 + x * 8e-4));
        let edits = [
            ("crop", warped(&original, (288, 180), |x, y| (x + 48.0, y - 54.0))),
            ("mirrored", warped(&tinted, (288, 216), |x, y| (-x, y))),
            (
                "rotated",
                warped(&original, (520, 520), |x, y| (x * cos - y * sin, x * sin + y * cos)),
            ),
            ("turned", warped(&original, (288, 384), |x, y| (y, -x))),
            ("screenshot", pasted(&plain(384, 864, [250; 3]), &original, (0, 216))),
            ("inset", pasted(&at_width(&photo(seed + 5), 640), &original, (128, 96))),
            ("perspective", warped(&original, (384, 288), lean)),
            ("grey", Edit::Grey.apply(&original)),
            ("captioned", Edit::Captioned.apply(&original)),
        ];
        let (item, other) = (stored(&original.to_jpeg(90)), stored(&photo(seed + 12).to_jpeg(90)));
        for (name, edited) in edits {
            let query = uploaded(&edited.to_jpeg(70));
            let Some((Kind::Edit, overlap)) = query.verdict(&item) else { panic!("{seed} {name}") };
            assert_eq!(overlap.mirrored, name == "mirrored");
            assert_eq!(query.verdict(&other), None, "{seed} {name}");
            let (in_query, in_item) = match name {
                "crop" => (ALL, [0.25, 0.0, 1.0, 0.625]),
                "mirrored" => (ALL, [0.125, 0.125, 0.875, 0.875]),
                "screenshot" => ([0.0, 0.25, 1.0, 0.583], ALL),
                "inset" => ([0.2, 0.2, 0.8, 0.8], ALL),
                "rotated" | "perspective" => continue,
                _ => (ALL, ALL),
            };
            assert_near(overlap.in_query, in_query, name);
            assert_near(overlap.in_item, in_item, name);
        }
    }
}

#[test]
fn an_original_finds_its_stored_crop_and_screenshot() {
    let original = photo(3);
    let query = uploaded(&original.to_jpeg(90));
    let screenshot = pasted(&plain(384, 800, [0; 3]), &original, (0, 250));
    for edited in [Edit::Cropped.apply(&original), screenshot] {
        let verdict = query.verdict(&stored_long_ago(&edited.to_jpeg(85)));
        assert!(matches!(verdict, Some((Kind::Edit, _))));
    }
}

#[test]
fn a_shared_frame_or_outline_makes_no_edit() {
    let framed = |seed| pasted(&plain(480, 384, [0; 3]), &photo(seed), (48, 48));
    let disc = |seed| {
        let inside = photo(seed);
        let is_inside =
            |x: u32, y: u32| x.abs_diff(192).pow(2) + y.abs_diff(144).pow(2) < 120 * 120;
        Picture::from_fn(
            384,
            288,
            |x, y| if is_inside(x, y) { inside.pixel(x, y) } else { [20; 3] },
        )
    };
    for (a, b) in [(framed(1), framed(13)), (disc(2), disc(14))] {
        assert_eq!(uploaded(&a.to_jpeg(90)).verdict(&stored(&b.to_jpeg(90))), None);
    }
}

#[test]
fn a_pasted_picture_is_cut_out() {
    let whole = pasted(&at_width(&photo(1), 640), &at_width(&photo(2), 256), (320, 48));
    let inset = Inset::of(&blobs(&whole.to_jpeg(80), Keep::CloseUp)).unwrap();
    assert_near(inset.region, [0.5, 0.1, 0.9, 0.5], "inset");
    assert!(uploaded(&inset.file).verdict(&stored(&photo(2).to_png())).is_some());
}

#[test]
fn pictures_of_any_shape_are_compared_without_a_panic() {
    let mut chance = chance(0);
    let shapes = [(1, 1), (2, 3), (1, 900), (5000, 1), (9, 9), (3000, 14), (15, 700), (40, 40)];
    let files = shapes.map(|(x, y)| Picture::from_fn(x, y, |_, _| chance.random()).to_png());
    let items = files.each_ref().map(|file| stored(file));
    for (number, file) in files.iter().enumerate() {
        let query = uploaded(file);
        let kinds = items.each_ref().map(|item| query.verdict(item).map(|(kind, _)| kind));
        assert_eq!(kinds[number], Some(Kind::Copy));
        assert!(!kinds.contains(&Some(Kind::Edit)), "{number}: {kinds:?}");
        assert!(are_copies(&items[number], &stored(&[&file[..], b"more"].concat())));
    }
}

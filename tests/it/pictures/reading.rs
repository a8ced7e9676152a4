//! Sound files come out as a person sees them.

use image::codecs::png::PngEncoder;
use image::metadata::Orientation;
use image::{ImageEncoder, ImageFormat, Rgba, RgbaImage};
use lookalike::picture::{Picture, Resize, sketch};
use moxcms::{
    ColorProfile, DataColorSpace, LutDataType, LutStore, LutType, LutWarehouse, Matrix3d,
};

use super::samples::{self, save, tiff, with_segment};
use super::{SQUEEZE, assert_close, decode};

#[test]
fn every_format_gives_the_same_picture() {
    let picture = sketch::draw(0);
    for (name, file) in samples::in_every_format(&picture) {
        let levels = if matches!(name, "JPEG" | "GIF") { 1.0 } else { 0.0 };
        assert_close(name, &decode(&file, &SQUEEZE).unwrap(), &picture.resized(&SQUEEZE), levels);
    }
}

#[test]
fn all_eight_orientations_come_out_upright_under_every_rule() {
    let jpeg = sketch::draw(10).resized(&Resize::Squeeze { width: 381, height: 250 }).to_jpeg(95);
    for exif in 1..=8 {
        let mut upright = image::load_from_memory(&jpeg).unwrap();
        upright.apply_orientation(Orientation::from_exif(exif).unwrap());
        let upright = Picture::from_rgb(upright.width(), upright.height(), upright.into_bytes());
        let block =
            [b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0", &[exif][..], &[0; 6]];
        let file = with_segment(&jpeg, 0xE1, &block.concat());
        for rule in
            [SQUEEZE, Resize::Crop { short_side: 200, side: 151 }, Resize::Fit { side: 224 }]
        {
            let name = format!("orientation {exif} under {rule:?}");
            assert_close(&name, &decode(&file, &rule).unwrap(), &upright.resized(&rule), 0.25);
        }
    }
}

#[test]
fn a_jpeg_decoded_at_a_reduced_scale_matches_the_whole_one() {
    let picture = sketch::draw(4).resized(&Resize::Squeeze { width: 1001, height: 771 });
    let file = picture.to_jpeg(95);
    for side in [60, 120, 240] {
        for rule in [Resize::Fit { side }, Resize::Crop { short_side: side, side: side - 9 }] {
            let name = format!("{rule:?}");
            assert_close(&name, &decode(&file, &rule).unwrap(), &picture.resized(&rule), 1.0);
        }
    }
}

#[test]
fn harmless_faults_in_a_jpeg_change_nothing() {
    let jpeg = sketch::draw(1).to_jpeg(80);
    let (body, end) = jpeg.split_at(jpeg.len() - 2);
    for (name, file) in [
        ("a trailing video", [&jpeg, &b"\0\0\0\x18ftypmp42\xFF\xD8\xFF\xDA\0\x02"[..]].concat()),
        ("no end marker", body.to_vec()),
        ("bytes before the end marker", [body, &[0; 20], end].concat()),
        ("bytes between segments", [&jpeg[..20], b"left over", &jpeg[20..]].concat()),
        ("broken Exif", with_segment(&jpeg, 0xE1, b"Exif\0\0MM\0*\xFF\xFF")),
        ("a broken profile", with_segment(&jpeg, 0xE2, b"ICC_PROFILE\0\x01\x01nonsense")),
    ] {
        for rule in [SQUEEZE, Resize::Fit { side: 16 }] {
            let read = decode(&file, &rule).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_close(name, &read, &decode(&jpeg, &rule).unwrap(), 0.1);
        }
    }
}

#[test]
fn profiles_are_converted_before_transparency_is_composited() {
    for (profile, stored, srgb) in [
        (ColorProfile::new_display_p3(), [187, 105, 62], [200, 100, 50]),
        (ColorProfile::new_adobe_rgb(), [177, 100, 56], [200, 100, 50]),
        (ColorProfile::new_srgb(), [200, 100, 50], [200, 100, 50]),
    ] {
        let (mut file, [r, g, b]) = (Vec::new(), stored);
        let mut png = PngEncoder::new(&mut file);
        png.set_icc_profile(profile.encode().unwrap()).unwrap();
        png.write_image(&[r, g, b, 255, r, g, b, 0], 2, 1, image::ExtendedColorType::Rgba8)
            .unwrap();
        let read = decode(&file, &Resize::Squeeze { width: 2, height: 1 }).unwrap();
        assert!(super::difference(&read.pixel(0, 0), &srgb) <= 1.0, "{:?}", read.pixel(0, 0));
        assert_eq!(read.pixel(1, 0), [128; 3]);
    }
}

#[test]
fn inks_are_converted_through_their_profile() {
    // A press on which cyan prints as the grey of lightness 50, black as a darker grey, and no other ink shows.
    let corner = |index: usize| {
        [[0xFF00, 0x2000, 0x7F80, 0x2000][index / 8 * 2 + index % 2], 0x8000, 0x8000]
    };
    let mut press = ColorProfile::default();
    (press.color_space, press.pcs) = (DataColorSpace::Cmyk, DataColorSpace::Lab);
    press.lut_a_to_b_perceptual = Some(LutWarehouse::Lut(LutDataType {
        num_input_channels: 4,
        num_output_channels: 3,
        num_clut_grid_points: 2,
        matrix: Matrix3d::IDENTITY,
        num_input_table_entries: 2,
        num_output_table_entries: 2,
        input_table: LutStore::Store16([0, u16::MAX].repeat(4)),
        clut_table: LutStore::Store16((0..16).flat_map(corner).collect()),
        output_table: LutStore::Store16([0, u16::MAX].repeat(3)),
        lut_type: LutType::Lut16,
    }));
    let icc: Vec<u16> = press.encode().unwrap().into_iter().map(u16::from).collect();
    let tags: [(u16, &[u16]); 4] = [(258, &[8; 4]), (262, &[5]), (277, &[4]), (34_675, &icc)];
    let file = tiff((3, 1), &tags, &[&[255, 0, 0, 0, 0, 255, 0, 0, 0, 0, 0, 255]]);
    let read = decode(&file, &Resize::Squeeze { width: 3, height: 1 }).unwrap();
    assert!(
        super::difference(read.rgb(), &[115, 115, 115, 255, 255, 255, 0, 0, 0]) <= 2.0,
        "{:?}",
        read.rgb()
    );
}

#[test]
fn logos_on_a_transparent_ground_show_and_hidden_pixels_do_not() {
    for format in [ImageFormat::Png, ImageFormat::WebP, ImageFormat::Gif, ImageFormat::Tiff] {
        for ink in [0, 255] {
            let logo = |shape: fn(u32, u32) -> bool, hidden: fn(u32) -> u8| {
                let pixel = |x, y| {
                    Rgba(if shape(x, y) { [ink, ink, ink, 255] } else { [hidden(x), 0, 0, 0] })
                };
                decode(&save(RgbaImage::from_fn(64, 64, pixel), format), &SQUEEZE).unwrap()
            };
            let (bar, wedge) = (logo(|x, _| x < 20, |_| 0), logo(|x, y| x < y, |_| 0));
            assert!(super::difference(bar.rgb(), wedge.rgb()) > 20.0, "{format:?}");
            assert_eq!(bar, logo(|x, _| x < 20, |x| x as u8 * 4), "{format:?}");
            assert_eq!((bar.pixel(0, 0), bar.pixel(223, 0)), ([ink; 3], [128; 3]));
        }
    }
}

#[test]
fn tiff_layouts_give_their_colours() {
    let (bits, photometric, samples, planar, palette, extra) = (258, 262, 277, 284, 320, 338);
    let check = |name: &str, tags: &[(u16, &[u16])], planes: &[&[u8]], expected: [u8; 6]| {
        let read = decode(&tiff((2, 1), tags, planes), &Resize::Squeeze { width: 2, height: 1 });
        assert_eq!(read.as_ref().map(Picture::rgb), Ok(&expected[..]), "{name}");
    };
    let rgb: [(u16, &[u16]); 3] = [(bits, &[8; 3]), (photometric, &[2]), (samples, &[3])];
    let planes: [&[u8]; 3] = [&[1, 4], &[2, 5], &[3, 6]];
    check("planar", &[&rgb[..], &[(planar, &[2])]].concat(), &planes, [1, 2, 3, 4, 5, 6]);
    check("4-bit", &[(bits, &[4]), (photometric, &[1])], &[&[0x1F]], [17, 17, 17, 255, 255, 255]);
    check("fax", &[(bits, &[1]), (photometric, &[0])], &[&[0x80]], [0, 0, 0, 255, 255, 255]);
    let colours = [10, 40, 20, 50, 30, 60].map(|level| level * 257);
    let tags: [(u16, &[u16]); 3] = [(bits, &[1]), (photometric, &[3]), (palette, &colours)];
    check("palette", &tags, &[&[0x40]], [10, 20, 30, 40, 50, 60]);
    let tags: [(u16, &[u16]); 3] = [(bits, &[8; 4]), (photometric, &[5]), (samples, &[4])];
    check("inks", &tags, &[&[255, 0, 0, 0, 0, 0, 0, 55]], [0, 255, 255, 200, 200, 200]);
    let tags: [(u16, &[u16]); 4] =
        [(bits, &[8; 4]), (photometric, &[2]), (samples, &[4]), (extra, &[1])];
    check("premultiplied", &tags, &[&[128, 0, 0, 128, 9, 9, 9, 0]], [192, 64, 64, 128, 128, 128]);
}

#[test]
fn extreme_shapes_work_and_one_colour_is_flagged() {
    for (width, height) in [(1, 1), (10_000, 10), (10, 10_000), (60_000, 1), (1, 60_000)] {
        let picture = Picture::from_fn(width, height, |_, _| [200, 100, 50]);
        for file in [picture.to_png(), picture.to_jpeg(90)] {
            for rule in
                [SQUEEZE, Resize::Crop { short_side: 256, side: 224 }, Resize::Fit { side: 64 }]
            {
                let read = decode(&file, &rule).unwrap();
                let expected = Picture::from_fn(read.width(), read.height(), |_, _| [200, 100, 50]);
                assert_close(&format!("{width}x{height} under {rule:?}"), &read, &expected, 1.0);
                assert!(read.is_flat());
            }
        }
    }
    let speck =
        Picture::from_fn(900, 900, |x, y| [if x / 8 == 9 && y / 8 == 9 { 0 } else { 255 }; 3]);
    assert!(!decode(&speck.to_png(), &SQUEEZE).unwrap().is_flat());
}

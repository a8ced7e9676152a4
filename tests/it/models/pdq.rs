//! The `pdq` model, against Meta's reference implementation.
//!
//! `tests/fixtures/pdq.jsonl` holds what pdqhash 0.2.8, which wraps the reference's C++, gives for
//! the pictures that [`draw`] makes. `benches/pdq_reference.py --pinned` wrote it.

use std::sync::Arc;

use futures::executor::block_on;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ExtendedColorType, ImageEncoder, RgbImage, imageops};
use lookalike::domain::{Code, Silent};
use lookalike::encoder::{Device, Encoded, Encoder, Lane, Options};
use lookalike::model::{Model, pdq};
use lookalike::picture::{Decoder, Limits, Picture, Resize, sketch};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::process::Home;

#[derive(Deserialize)]
struct Reference {
    subject: String,
    width: u32,
    height: u32,
    code: String,
    quality: u8,
    orientations: Vec<String>,
}

impl Reference {
    fn all() -> impl Iterator<Item = Self> {
        let lines = include_str!("../../fixtures/pdq.jsonl").lines();
        lines.map(|line| serde_json::from_str(line).unwrap())
    }

    fn usual() -> Self {
        Self::all().find(|reference| reference.width == 301).unwrap()
    }

    fn picture(&self) -> Picture {
        draw(&self.subject, self.width, self.height)
    }

    #[track_caller]
    fn assert_is_hash_of(&self, file: Vec<u8>) {
        let Encoded { code, quality, orientations, .. } = hash(file);
        let name = format!("{} {}x{}", self.subject, self.width, self.height);
        assert_eq!((&code.to_string(), quality), (&self.code, Some(self.quality)), "{name}");
        let orientations = Vec::from_iter(orientations.iter().map(Code::to_string));
        assert_eq!(orientations, self.orientations, "{name}");
    }
}

fn draw(subject: &str, width: u32, height: u32) -> Picture {
    Picture::from_fn(width, height, |x, y| {
        let (u, v) = (256 * x / width, 256 * y / height);
        let waves = [u * u / 61 + 3 * v, u * v / 37 + x % 7, v * v / 43 + 2 * u + y % 5];
        let waves = waves.map(|level| level as u8);
        let offsets = [(2 * x + 1).abs_diff(width), (2 * y + 1).abs_diff(height)];
        match subject {
            "waves" => waves,
            "faint" => waves.map(|level| 100 + level / 12),
            "disc" if offsets[0].pow(2) + offsets[1].pow(2) < width * width / 2 => [188, 0, 45],
            "disc" => [255; 3],
            _ => [30, 144, 255],
        }
    })
}

fn start(device: Device) -> Encoder {
    let (model, decoder) = (Model::load(pdq::NAME, &Silent), Decoder::new(Limits::default()));
    let options = Options { device, threads: 1 };
    Encoder::start(model.unwrap(), Arc::new(decoder), options, &Silent).unwrap()
}

fn hash(file: Vec<u8>) -> Encoded {
    block_on(start(Device::Cpu).encode(file.into(), Lane::Query)).unwrap()
}

fn to_image(picture: &Picture) -> RgbImage {
    RgbImage::from_raw(picture.width(), picture.height(), picture.rgb().into()).unwrap()
}

fn png(image: impl Into<DynamicImage>, prepare: impl Fn(&mut PngEncoder<&mut Vec<u8>>)) -> Vec<u8> {
    let (image, mut file): (DynamicImage, _) = (image.into(), Vec::new());
    let mut encoder = PngEncoder::new(&mut file);
    prepare(&mut encoder);
    let colour = ExtendedColorType::from(image.color());
    encoder.write_image(image.as_bytes(), image.width(), image.height(), colour).unwrap();
    file
}

/// Rounding alone decides most bits of the disc, and all of the plain picture.
#[test]
fn the_same_pixels_give_the_reference_s_hash_quality_and_orientations() {
    assert_eq!(Reference::all().count(), 9);
    for reference in Reference::all() {
        reference.assert_is_hash_of(reference.picture().to_png());
    }
}

#[test]
fn orientation_colour_profile_and_transparency_are_ignored_as_the_reference_ignores_them() {
    let reference = Reference::usual();
    let image = DynamicImage::from(to_image(&reference.picture()));
    let turned = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let wide_gamut = moxcms::ColorProfile::new_pro_photo_rgb().encode().unwrap();
    let mut transparent = image.to_rgba8();
    transparent.enumerate_pixels_mut().for_each(|(x, _, pixel)| pixel[3] = x as u8);
    let files = [
        png(image.clone(), |encoder| encoder.set_exif_metadata(turned.into()).unwrap()),
        png(image.clone(), |encoder| encoder.set_icc_profile(wide_gamut.clone()).unwrap()),
        png(transparent, |_| ()),
    ];
    let seen =
        |file: &[u8]| Decoder::new(Limits::default()).decode(file, &Resize::Fit { side: 32 });
    for file in files {
        assert_ne!(seen(&file).unwrap(), seen(&png(image.clone(), |_| ())).unwrap());
        reference.assert_is_hash_of(file);
    }
}

#[test]
fn the_low_byte_of_a_16_bit_sample_is_dropped_as_pillow_drops_it() {
    let reference = Reference::all().find(|reference| reference.subject == "disc").unwrap();
    let mut image = DynamicImage::from(to_image(&reference.picture())).into_rgba16();
    image.iter_mut().zip(0..).for_each(|(sample, index)| *sample ^= (index % 251_u32) as u16);
    reference.assert_is_hash_of(png(image, |_| ()));
}

/// At this size the filter does nothing, so it cannot shift the picture by half a pixel.
#[test]
fn the_orientations_are_the_codes_of_the_turned_and_mirrored_pictures() {
    let image = to_image(&draw("waves", 64, 64));
    let others = [
        imageops::rotate270(&image),
        imageops::rotate180(&image),
        imageops::rotate90(&image),
        imageops::flip_vertical(&image),
        imageops::flip_horizontal(&image),
        imageops::flip_horizontal(&imageops::rotate90(&image)),
        imageops::flip_vertical(&imageops::rotate90(&image)),
    ];
    let code = |image| hash(png(image, |_| ())).code;
    assert_eq!(hash(png(image, |_| ())).orientations, others.map(code));
}

#[test]
fn a_jpeg_is_hashed_from_every_pixel_unless_it_is_large_and_then_nearly_so() {
    // Those that are large are decoded at a half, a quarter and an eighth of their size.
    let cases = [(901, 703, false), (3001, 703, true), (1349, 1603, true), (2691, 2693, true)];
    for (width, height, is_large) in cases {
        let whole = Resize::Squeeze { width, height };
        let jpeg = sketch::draw(height.into()).resized(&whole).to_jpeg(85);
        let pixels = Decoder::new(Limits::default()).decode(&jpeg, &whole).unwrap();
        let exact = hash([format!("P6 {width} {height} 255\n").as_bytes(), pixels.rgb()].concat());
        let ours = hash(jpeg);
        let error = ours.outputs.iter().zip(&exact.outputs).map(|(a, b)| (a - b).abs());
        let error = error.sum::<f32>() / exact.outputs.iter().map(|a| a.abs()).sum::<f32>();
        assert_eq!(error > 0.0, is_large, "{width}x{height}");
        assert!(error < 0.015, "{width}x{height}: {error}");
        assert!(ours.code.distance(&exact.code) <= 2, "{width}x{height}");
        assert!(ours.quality.unwrap().abs_diff(exact.quality.unwrap()) <= 1, "{width}x{height}");
    }
}

#[test]
fn neither_a_thumbnail_nor_the_device_of_other_models_changes_the_code() {
    let (reference, encoder) = (Reference::usual(), start("cuda:63".parse().unwrap()));
    let file = reference.picture().to_png().into();
    let encoded =
        block_on(encoder.encode_with(file, Lane::Bulk, lookalike::duplicates::Keep::Pixels))
            .unwrap();
    assert_eq!(encoded.code.to_string(), reference.code);
    assert!(encoded.blobs.get(lookalike::domain::BlobKind::THUMBNAIL).is_some());
}

/// Runs a command with an empty cache and no ONNX Runtime to be had.
#[track_caller]
fn offline(home: &Home, line: &str) -> Vec<Value> {
    let mut command = home.command(&format!("{line} --json"));
    command.env("LOOKALIKE_CACHE", home.path("cache")).env("ORT_DYLIB_PATH", home.path("none"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_hash_list_is_imported_searched_and_backed_up_with_no_download_and_no_runtime() {
    let (home, reference) = (Home::new(), Reference::usual());
    home.write("upload.png", reference.picture().to_png());
    home.write("photos/other.png", sketch::draw(0).to_png());
    home.write("list.txt", format!("{}\n", reference.code));

    let encoded = offline(&home, "encode upload.png --model pdq").remove(0);
    assert_eq!(encoded["code"], reference.code);
    assert_eq!(encoded["quality"], reference.quality);
    assert_eq!(encoded["orientations"], json!(reference.orientations));

    offline(&home, "collection create default --model pdq --thumbnails");
    offline(&home, "import list.txt --model pdq");
    offline(&home, "add photos");
    offline(&home, "backup all.tar");
    offline(&home, "restore all.tar --data restored");
    for data in ["data", "restored"] {
        let found = offline(&home, &format!("search upload.png --data {data}"));
        assert_eq!((&found[0]["id"], &found[0]["distance"]), (&json!(reference.code), &json!(0)));
        assert!(found[1]["distance"].as_u64().unwrap() > pdq::MAX_DISTANCE.into());
    }
    assert_eq!(offline(&home, "doctor --model pdq")[0]["runtime"], Value::Null);
    assert!(!home.path("cache").exists());
}

#[test]
fn eval_scores_it_and_what_needs_a_network_refuses_it() {
    let home = Home::new();
    for seed in 0..4 {
        home.write(format!("set/{seed}/original.png"), sketch::draw(seed).to_png());
        home.write(format!("set/{seed}/copy.jpg"), sketch::draw(seed).to_jpeg(70));
    }
    for option in ["", "--cache"] {
        let evaluation = offline(&home, &format!("eval --model pdq --queries set {option}"));
        assert_eq!(evaluation[0]["hamming"]["map"], 1.0, "{evaluation:?}");
    }
    home.fails("model export pdq --out pdq.onnx", "no network");
    assert!(!home.path("pdq.onnx").exists());
    #[cfg(feature = "train")]
    home.fails("train --method itq --images set --backbone pdq --out model.onnx", "no network");
}

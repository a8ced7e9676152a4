//! How a picture was saved hardly changes its code under the default model.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use futures::future::try_join_all;
use lookalike::domain::{Code, Silent};
use lookalike::encoder::{Device, Encoder, Lane, Options};
use lookalike::model::Model;
use lookalike::picture::{Decoder, Limits, sketch};

use super::against_pillow::{real_files, saved_in_many_ways};
use super::samples;

async fn codes(files: impl IntoIterator<Item = Vec<u8>>) -> Vec<Code> {
    let model = Model::load("dinov2-small", &Silent).unwrap();
    let decoder = Arc::new(Decoder::new(Limits::default()));
    let options = Options { device: Device::Cpu, threads: 2 };
    let encoder = Encoder::start(model, decoder, options, &Silent).unwrap();
    let encoded = files.into_iter().map(|file| encoder.encode(file.into(), Lane::Bulk));
    try_join_all(encoded).await.unwrap().into_iter().map(|encoded| encoded.code).collect()
}

#[tokio::test]
async fn a_sketch_has_nearly_one_code_in_every_format() {
    let picture = sketch::draw(4);
    let (names, files): (Vec<_>, Vec<_>) = samples::in_every_format(&picture).into_iter().unzip();
    let codes = codes([picture.to_png()].into_iter().chain(files)).await;
    for (name, code) in names.into_iter().zip(&codes[1..]) {
        let allowed = if matches!(name, "JPEG" | "GIF") { 24 } else { 0 };
        assert!(code.distance(&codes[0]) <= allowed, "{name}: {}", code.distance(&codes[0]));
    }
}

#[tokio::test]
#[ignore = "the measurement in docs/pictures.md: it writes and encodes 96 large files"]
async fn a_photo_has_nearly_one_code_however_it_is_saved() {
    let Some(folder) = real_files() else { return };
    let photo = fs::read(folder.join("exif-orientation/Landscape_1.jpg")).unwrap();
    let Some(ways) = saved_in_many_ways(&photo) else { return };
    let (names, files): (Vec<_>, Vec<_>) = ways.into_iter().unzip();
    let codes: BTreeMap<_, _> = names.into_iter().zip(codes(files).await).collect();
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for (name, code) in &codes {
        let kind = name.split(['-', '.']).next().unwrap();
        let original = &codes[if kind == "grey" { "grey.png" } else { "lossless.png" }];
        kinds.entry(kind).or_default().push(code.distance(original));
    }
    for (kind, distances) in kinds {
        println!("{kind}: {distances:?}");
        let allowed = if kind == "palette" { 14 } else { 6 };
        assert!(distances.iter().all(|&bits| bits <= allowed), "{kind}: {distances:?}");
    }
}

#[tokio::test]
async fn scaled_decoding_keeps_the_code_of_a_camera_photo() {
    let Some(folder) = real_files() else { return };
    let photo = fs::read(folder.join("camera/IMG_20180725_163423.jpg")).unwrap();
    let whole = samples::save(image::load_from_memory(&photo).unwrap(), image::ImageFormat::Bmp);
    let codes = codes([photo, whole]).await;
    let bits = codes[0].distance(&codes[1]);
    println!("scaled against whole: {bits}");
    assert!(bits <= 6, "{bits}");
}

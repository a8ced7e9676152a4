//! Files that other encoders wrote, against another decoder.
//!
//! These run where `LOOKALIKE_TEST_PYTHON` names a Python with `pillow` and `pillow-heif`, and need
//! the system's libheif.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use lookalike::files::{Found, walk};
use lookalike::picture::{Picture, Resize, sketch};
use moxcms::ColorProfile;
use tempfile::tempdir;

use super::{SQUEEZE, assert_close, decode, difference, memory};

fn pillow(command: &str, paths: &[&Path]) -> Option<()> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/pictures/pillow.py");
    let mut python = Command::new(env::var_os("LOOKALIKE_TEST_PYTHON")?);
    assert!(python.args([script, command]).args(paths).status().unwrap().success());
    Some(())
}

/// The file's picture saved in every way that Pillow can, each named for its kind first.
pub fn saved_in_many_ways(file: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    let (given, saved) = (tempdir().unwrap(), tempdir().unwrap());
    for (name, bytes) in [
        ("picture", file),
        ("p3.icc", &ColorProfile::new_display_p3().encode().unwrap()),
        ("adobe.icc", &ColorProfile::new_adobe_rgb().encode().unwrap()),
    ] {
        fs::write(given.path().join(name), bytes).unwrap();
    }
    pillow("write", &[&given.path().join("picture"), given.path(), saved.path()])?;
    let read = |file: Found| (file.relative.display().to_string(), fs::read(file.path).unwrap());
    Some(walk(&[saved.path()]).unwrap().files.into_iter().map(read).collect())
}

pub fn real_files() -> Option<PathBuf> {
    Some(PathBuf::from(env::var_os("LOOKALIKE_TEST_DATA")?).join("formats"))
}

#[test]
fn a_picture_saved_in_any_way_is_read_back_whole_or_not_at_all() {
    let picture: Picture = sketch::draw(10).resized(&Resize::Squeeze { width: 803, height: 601 });
    let Some(files) = saved_in_many_ways(&picture.to_png()) else { return };
    assert!(files.len() > 80);
    let grey = sketch::Edit::Grey.apply(&picture);
    for (name, file) in &files {
        let original = if name.starts_with("grey") { &grey } else { &picture };
        // The second rule has JPEG decoded at an eighth of its size.
        for rule in [SQUEEZE, Resize::Fit { side: 48 }] {
            let read = decode(file, &rule).unwrap_or_else(|error| panic!("{name}: {error}"));
            let levels = if name.starts_with("lossless") { 0.0 } else { 1.5 };
            assert_close(name, &read, &original.resized(&rule), levels);
            if !name.ends_with("avif") && !name.ends_with("heic") {
                memory::assert_reserves_its_peak(name, file, &rule);
            }
            let error = decode(&file[..file.len() * 3 / 10], &rule).expect_err(name);
            assert!(error.message().starts_with("truncated"), "{name}: {error}");
        }
    }
}

#[test]
fn real_files_match_pillow() {
    let (Some(folder), references) = (real_files(), tempdir().unwrap()) else { return };
    let Some(()) = pillow("read", &[&folder, references.path()]) else { return };
    let mut differences = Vec::new();
    for file in walk(&[folder]).unwrap().pictures_only().files {
        let name = file.relative.display().to_string();
        let read = decode(&fs::read(&file.path).unwrap(), &SQUEEZE).expect(&name);
        let reference = fs::read(references.path().join(&name)).expect(&name);
        differences.push((difference(read.rgb(), &reference), name));
    }
    differences.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (difference, name) in &differences {
        println!("{difference:.2} {name}");
    }
    assert!(differences.len() > 200 && differences[0].0 <= 1.5, "{:?}", differences[0]);
}

//! Damage is reported with the file's name. Only a torn tail of the log is passed over.

use std::collections::BTreeMap;

use super::history::{Model, create, item};
use super::{SimulatedDisk, Stepped};
use crate::domain::{Attributes, Error, ErrorKind};
use crate::store::Op;

/// The bytes of the empty frame that follows each sync.
const VOUCHER: usize = 24;

type Files = BTreeMap<String, Vec<u8>>;

/// A store with every kind of file, and what it holds before and after its last write.
fn sample() -> (Files, Model, Model) {
    let disk = SimulatedDisk::default();
    let mut store = Stepped::open(&disk).unwrap();
    let put = |numbers: std::ops::Range<u32>| Op::Put {
        collection: 1,
        items: numbers.map(|n| item(n, n as u8, Attributes::default())).collect(),
    };
    store.commit(create("a"));
    store.commit(put(0..200));
    store.settle();
    (0..4).for_each(|n| store.commit(put(n..n + 1)));
    store.settle();
    store.commit(put(300..302));
    let before = Model::of(&store.writer.snapshot());
    store.commit(put(302..304));

    let mut files = disk.contents();
    files.insert(
        crate::store::model_name("abc", b"weights").unwrap().to_string(),
        b"weights".into(),
    );
    for ending in ["manifest", "log", "segment", "dead", "onnx"] {
        assert!(files.keys().any(|name| name.ends_with(ending)), "no {ending} file");
    }
    (files, before, Model::of(&store.writer.snapshot()))
}

/// Opens a changed copy. If that fails, it must have left the files alone.
fn open(files: &Files, change: impl FnOnce(&mut Files)) -> Result<Model, Error> {
    let mut files = files.clone();
    change(&mut files);
    let disk = SimulatedDisk::holding(files.clone());
    let opened = Stepped::open(&disk).inspect_err(|_| assert_eq!(disk.contents(), files))?;
    Ok(Model::of(&opened.writer.snapshot()))
}

#[test]
fn a_flipped_bit_anywhere_is_reported_with_its_file() {
    let (files, _, whole) = sample();
    for (name, bytes) in &files {
        for at in 0..bytes.len() {
            let opened = open(&files, |files| files.get_mut(name).unwrap()[at] ^= 1 << (at % 8));
            if name.ends_with(".log") && at >= bytes.len() - VOUCHER {
                assert_eq!(opened.as_ref(), Ok(&whole));
            } else {
                let error = opened.expect_err(&format!("{name} opened with byte {at} changed"));
                assert!(error.message().contains(name), "{error}");
            }
        }
    }
}

#[test]
fn a_missing_shortened_or_swapped_file_is_reported() {
    let (files, ..) = sample();
    for name in files.keys().filter(|name| !name.ends_with(".onnx")) {
        let mut errors = vec![open(&files, |files| _ = files.remove(name))];
        errors.push(open(&files, |files| files.get_mut(name).unwrap().clear()));
        if !name.ends_with(".log") {
            errors.push(open(&files, |files| _ = files.get_mut(name).unwrap().pop()));
        }
        for other in files.keys().filter(|&other| other != name) {
            errors.push(open(&files, |all| _ = all.insert(name.clone(), files[other].clone())));
        }
        for error in errors.into_iter().map(Result::unwrap_err) {
            assert!(
                error.kind() == ErrorKind::Corrupt && error.message().contains(name),
                "{error}"
            );
        }
    }
}

#[test]
fn a_torn_tail_loses_only_the_write_that_it_tore() {
    let (files, before, whole) = sample();
    let log = files.keys().find(|name| name.ends_with(".log")).unwrap();
    for cut in 1..VOUCHER + 40 {
        let opened = open(&files, |all| all.get_mut(log).unwrap().truncate(files[log].len() - cut));
        assert_eq!(&opened.unwrap(), if cut <= VOUCHER { &whole } else { &before });
    }
    assert_eq!(open(&files, |all| all.get_mut(log).unwrap().extend([0xab; 100])), Ok(whole));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (files, ..) = sample();
    for name in files.keys().filter(|name| !name.ends_with(".onnx")) {
        let error = open(&files, |files| files.get_mut(name).unwrap()[8] = 3).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Precondition);
        assert!(
            error.message().contains(name) && error.message().contains("version is 3"),
            "{error}"
        );
    }
}

#[test]
fn files_that_are_not_the_stores_are_left_alone() {
    let foreign =
        ["7.log", "000000000009.segment.bak", "model.onnx", "notes.unfinished", "other.manifest"];
    let disk = SimulatedDisk::holding(foreign.map(|name| (name.to_owned(), vec![1])).into());
    Stepped::open(&disk).unwrap().commit(create("a"));
    Stepped::open(&disk).unwrap();
    assert!(foreign.iter().all(|&name| disk.contents()[name] == [1]));
}

//! Damage is reported with the file's name. Only a torn tail of the log is passed over.

use std::collections::BTreeMap;

use super::history::{Model, create, delete, item, pictured, put};
use super::{SimulatedDisk, Stepped};
use crate::domain::{Attributes, Error, ErrorKind};
use crate::store::format::FileName;
use crate::store::manifest::Manifest;
use crate::store::segment::{Outline, Row, Segment, build};
use crate::store::{Magic, Op, RequestId, Write};

/// The bytes of the empty frame that follows each sync.
const VOUCHER: usize = 24;

type Files = BTreeMap<String, Vec<u8>>;

/// The files that opening a store reads.
fn checked(files: &Files) -> impl Iterator<Item = &String> {
    files.keys().filter(|name| !name.ends_with(".blobs") && !name.ends_with(".reserve"))
}

/// A store with every kind of file, and what it holds before and after its last write.
fn sample() -> (Files, Model, Model) {
    let disk = SimulatedDisk::default();
    let mut store = Stepped::open(&disk).unwrap();
    let put = |numbers: std::ops::Range<u32>| Op::Put {
        collection: 1,
        items: numbers.map(|n| item(n, n as u8, Attributes::default())).collect(),
    };
    store.commit(create("a"));
    let first = Write::new(put(0..200), Some(RequestId::new("first", 0)));
    store.writer.commit(&[first]).remove(0).unwrap();
    store.settle();
    (0..4).for_each(|n| store.commit(delete(1, [n])));
    store.settle();
    store.commit(put(300..302));
    let before = Model::of(&store.writer.snapshot());
    store.commit(put(302..304));

    let mut files = disk.contents();
    files.insert(FileName::of_model("abc", b"weights").unwrap().to_string(), b"weights".into());
    for ending in ["manifest", "log", "segment", "dead", "requests", "onnx"] {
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
    for name in checked(&files) {
        let bytes = &files[name];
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
    for name in checked(&files).filter(|name| !name.ends_with(".onnx")) {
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
    for name in checked(&files).filter(|name| !name.ends_with(".onnx")) {
        let error = open(&files, |files| files.get_mut(name).unwrap()[8] = 3).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Precondition);
        assert!(
            error.message().contains(name) && error.message().contains("version is 3"),
            "{error}"
        );
    }
}

#[test]
fn an_unknown_section_is_skipped_if_its_tag_is_odd_and_refused_if_even() {
    let item = pictured(1, 0);
    let rows = [Row { id: &item.id, code: &item.code, attributes: &item.attributes, blob_key: 0 }];
    let open = |tag| {
        let mut draft = build(crate::domain::Width::new(8).unwrap(), &rows).unwrap();
        draft.add_tagged(tag, b"from a later release");
        Segment::open(draft.to_buffer(), None, Outline::read).map(|segment| segment.id(0))
    };
    assert_eq!(open(101), Ok(item.id.clone()));
    assert_eq!(open(100).unwrap_err().kind(), ErrorKind::Precondition);
}

#[test]
fn an_unknown_field_of_the_manifest_is_skipped_unless_it_is_required() {
    let (files, _, whole) = sample();
    let with = |field: &str, value: serde_json::Value| {
        let (manifest, _) = Manifest::read(&SimulatedDisk::holding(files.clone())).unwrap();
        let mut json = serde_json::to_value(manifest).unwrap();
        json[field] = value;
        let bytes = Magic::MANIFEST.encode(|out| Ok(serde_json::to_writer(out, &json)?));
        open(&files, |files| _ = files.insert(FileName::Manifest.to_string(), bytes))
    };
    assert_eq!(with("centres", 7.into()), Ok(whole));
    assert!(with("requires", ["centres"].into()).unwrap_err().message().contains("newer release"));
}

#[test]
fn a_damaged_collection_holds_up_no_other() {
    let mut store = Stepped::new();
    for (id, name) in [(1, "a"), (3, "b")] {
        store.commit(create(name));
        store.commit(put(id, (0..100).map(|n| pictured(n, 10))));
    }
    store.flush();
    // The simulated disk has no mappings, so the segment is given a checksum that it does not have.
    let spoil = |collection: &mut crate::store::Collection| {
        let old = collection.parts[0].segment.clone();
        let bytes = crate::store::buffer::Buffer::copy_of(old.bytes());
        let mut segment = Segment::open(bytes, old.file, Outline::read).unwrap();
        segment.file.iter_mut().for_each(|file| file.checksum ^= 1);
        collection.parts[0].segment = segment.into();
    };
    store.writer.rearrange(1, spoil);
    [1, 3].into_iter().for_each(|id| store.commit(delete(id, 0..50)));
    store.flush();

    let failures = (0..20).filter(|_| store.step().is_err()).count();
    assert_eq!(failures, 1);
    assert_eq!(store.collection("a").intact().unwrap_err().kind(), ErrorKind::Corrupt);
    assert!(!store.collection("b").has_deleted_data());
    let error = store.erase().unwrap_err();
    assert!(error.message().contains("the collection \"a\""), "{error}");
    assert_eq!(store.collection("a").blobs.stored(), 100, "damaged keys decide nothing");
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

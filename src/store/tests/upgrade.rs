//! The upgrade from format 1 survives a crash at every I/O step, and a full disk.

use std::collections::BTreeMap;
use std::path::Path;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::{SimulatedDisk, Stepped};
use crate::domain::ErrorKind;
use crate::store::format1;

const STORES: [&str; 3] =
    ["format-1/store", "format-1-pictures/stopped", "format-1-pictures/killed"];

fn fixture(name: &str) -> BTreeMap<String, Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    let read = |file: std::fs::DirEntry| {
        (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap())
    };
    std::fs::read_dir(folder).unwrap().map(Result::unwrap).map(read).collect()
}

/// Opens a store, and seals its old log. The tests of the commands compare this with what the old
/// release answered.
fn upgrade(disk: &SimulatedDisk) -> crate::domain::Result<Stepped> {
    let store = Stepped::open(disk)?;
    store.sealer.lock().flush()?;
    assert!(!format1::has_thumbnails(&store.writer.snapshot()));
    Ok(store)
}

#[test]
fn a_power_cut_or_a_kill_at_any_step_loses_nothing() {
    let mut rng = ChaCha8Rng::seed_from_u64(5);
    for files in STORES.map(fixture) {
        let disk = SimulatedDisk::holding(files.clone());
        let whole = upgrade(&disk).unwrap().model();
        assert!(disk.steps() > 30 && whole.items().any(|item| !item.blobs.is_empty()));
        for step in 1..=disk.steps() {
            let disk = SimulatedDisk::holding(files.clone());
            disk.fail(step..usize::MAX);
            _ = upgrade(&disk);
            for _ in 0..2 {
                let after = upgrade(&disk.after_power_cut(&mut rng));
                assert_eq!(after.unwrap().model(), whole, "a power cut at step {step}");
            }
            disk.fail(0..0);
            assert_eq!(upgrade(&disk).unwrap().model(), whole, "a kill at step {step}");
            assert_eq!(upgrade(&disk.after_power_cut(&mut rng)).unwrap().model(), whole);
        }
    }
}

#[test]
fn a_full_disk_stops_it_with_a_clear_error_and_loses_nothing() {
    for files in STORES.map(fixture) {
        let whole = upgrade(&SimulatedDisk::holding(files.clone())).unwrap().model();
        let mut refusals = 0;
        for room in (0..120_000).step_by(997) {
            let disk = SimulatedDisk::holding(files.clone());
            disk.set_capacity(Some(disk.used() + room));
            match upgrade(&disk) {
                Ok(store) => assert_eq!(store.model(), whole),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
                    assert!(room > 0 || disk.contents() == files, "the old release still opens it");
                    refusals += 1;
                }
            }
            disk.set_capacity(None);
            assert_eq!(upgrade(&disk).unwrap().model(), whole);
        }
        assert!((1..100).contains(&refusals), "{refusals}");
    }
}

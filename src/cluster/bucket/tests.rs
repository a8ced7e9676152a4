//! The log and the checkpoints in a folder, with writers that are paused at the worst moments.

use std::collections::BTreeSet;
use std::fs;

use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::batch::Next;
use super::*;
use crate::domain::{Code, Id, Item, Name, Width};
use crate::model::BUILT_IN;
use crate::store::{Op, Record};

struct Site {
    folder: TempDir,
    bucket: Bucket,
}

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let bucket = Bucket::open(&format!("file://{}/bucket", folder.path().display())).unwrap();
        Self { folder, bucket }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A node's view of the bucket, with the log taken over.
    async fn node(&self) -> History {
        let history = self.bucket.claim().await.unwrap();
        assert_eq!(history.log.prepare(0).await, Ok(Race::Won));
        history
    }

    async fn store(&self) -> Arc<Store> {
        let store = Store::open(&self.path(&random_name::<4>()), Tuning::default()).unwrap();
        let (name, width) = (Name::new("c").unwrap(), Width::new(64).unwrap());
        store.commit(Op::Create { name, width, model: None, thumbnails: false }).await.unwrap();
        Arc::new(store)
    }

    async fn names(&self, history: &History, folder: &str) -> Vec<String> {
        let home = self.bucket.objects.within(&history::folder(&history.identity));
        home.within(folder).list("").await.unwrap().into_iter().map(|object| object.name).collect()
    }
}

fn put(ids: std::ops::Range<u64>) -> Op {
    let item = |id: u64| Item {
        id: Id::new(id.to_string()).unwrap(),
        code: Code::stored(&id.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()),
        attributes: Default::default(),
        blobs: Default::default(),
    };
    Op::Put { collection: 1, items: ids.map(item).collect() }
}

async fn append(node: &History, follows: u64) -> Result<Race> {
    node.log.prepare(follows).await?;
    node.log.append(follows, &Record::encode(follows, &[&put(0..1).into()])).await
}

#[tokio::test]
async fn a_batch_at_a_freed_name_is_neither_acknowledged_nor_read() {
    let site = Site::new();
    let (steady, paused, lagging) = (site.node().await, site.node().await, site.node().await);
    assert_eq!(append(&paused, 0).await, Ok(Race::Won));
    assert_eq!(append(&steady, 1).await, Ok(Race::Won));
    assert_eq!(append(&paused, 1).await, Ok(Race::Lost));
    let second = site.path(&format!("bucket/data-{}/log", steady.identity));
    let second = second.join(&site.names(&steady, "log").await[1]);
    let bytes = fs::read(&second).unwrap();

    steady.log.reclaim(2).await.unwrap();
    assert!(site.names(&steady, "log").await.is_empty());
    assert!(append(&paused, 1).await.unwrap_err().message().contains("reclaimed"));
    assert!(matches!(lagging.log.after(1).await, Ok(Next::Reclaimed)));

    // As if its writer had been killed before it read the root.
    fs::create_dir_all(second.parent().unwrap()).unwrap();
    fs::write(&second, bytes).unwrap();
    assert!(matches!(lagging.log.after(1).await, Ok(Next::Reclaimed)));
    // A reclaimer that had been paused does not lower the root, and clears up.
    paused.log.reclaim(1).await.unwrap();
    assert_eq!(steady.log.root().await.unwrap().reclaimed, 2);
    assert!(!second.exists());
    assert_eq!(append(&paused, 2).await, Ok(Race::Won));
}

#[tokio::test]
async fn the_log_is_spread_over_folders_which_go_when_they_are_reclaimed() {
    let site = Site::new();
    let node = site.node().await;
    for follows in [0, 9_998, 9_999, 123_456] {
        assert_eq!(append(&node, follows).await, Ok(Race::Won));
    }
    let folders = || fs::read_dir(site.path(&format!("bucket/data-{}/log", node.identity)));
    assert_eq!(folders().unwrap().count(), 3);
    for (after, expected) in [(9_998, &[9_998, 9_999, 123_456][..]), (10_000, &[123_456])] {
        let listed = node.log.list_after(after).await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|batch| batch.follows)), expected);
    }
    node.log.reclaim(123_456).await.unwrap();
    assert_eq!(folders().unwrap().count(), 1);
}

#[tokio::test]
async fn no_write_is_acknowledged_into_an_emptied_or_another_or_an_older_bucket() {
    let site = Site::new();
    let (bucket, away) = (site.path("bucket"), site.path("away"));
    let node = site.node().await;
    let is_refused = async |follows| {
        let unchecked = node.log.append(follows, &Record::encode(follows, &[])).await;
        [append(&node, follows).await, unchecked]
            .into_iter()
            .all(|race| race.is_err_and(|error| error.message().contains("no longer holds")))
    };
    append(&node, 0).await.unwrap();

    fs::rename(&bucket, &away).unwrap();
    fs::create_dir(&bucket).unwrap();
    assert!(append(&node, 1).await.is_err());
    assert_eq!(fs::read_dir(&bucket).unwrap().count(), 0);
    assert!(is_refused(1).await);
    let other = site.node().await;
    append(&other, 0).await.unwrap();
    assert!(is_refused(1).await);
    assert!(matches!(other.log.after(1).await, Ok(Next::End)));

    fs::remove_dir_all(&bucket).unwrap();
    fs::rename(&away, &bucket).unwrap();
    assert_eq!(append(&node, 1).await, Ok(Race::Won));
    let newest = site.names(&node, "log").await.pop().unwrap();
    fs::remove_file(bucket.join(history::folder(&node.identity)).join("log").join(newest)).unwrap();
    assert!(is_refused(2).await);
}

#[tokio::test]
async fn a_checkpoint_uploads_only_what_the_last_one_lacks() {
    let site = Site::new();
    let (node, store) = (site.node().await, site.store().await);
    let draft = async || {
        let index = node.checkpoints.index().await.unwrap();
        node.checkpoints.draft(&index, store.clone()).await.unwrap()
    };
    store.commit(put(0..20_000)).await.unwrap();
    let first = draft().await;
    assert_eq!(first.new_bytes(), first.bytes());
    assert!(node.checkpoints.write(first).await.unwrap());

    store.commit(put(20_000..20_010)).await.unwrap();
    let second = draft().await;
    assert!(second.new_bytes() * 20 < second.bytes());

    // A file that something else has deleted is not counted on.
    let names = site.names(&node, "checkpoints").await;
    let segment = names.iter().find(|name| name.ends_with(".segment")).unwrap();
    fs::remove_file(site.path(&format!("bucket/data-{}/checkpoints/{segment}", node.identity)))
        .unwrap();
    let third = draft().await;
    assert!(third.new_bytes() * 2 > third.bytes());
}

/// Each step of writing and of reclaiming may come after any number of other nodes' steps.
#[tokio::test]
async fn every_listed_checkpoint_is_whole_however_writers_and_reclaimers_interleave() {
    let site = Site::new();
    let (node, store) = (site.node().await, site.store().await);
    let (checkpoints, mut rng) = (&node.checkpoints, rand_chacha::ChaCha8Rng::seed_from_u64(3));
    let mut writers: [Option<(Draft, bool)>; 3] = Default::default();
    let (mut items, mut refused, mut checked) = (0, 0, BTreeSet::new());
    for _ in 0..100 {
        let writer = &mut writers[rng.random_range(0..3)];
        match writer.take() {
            None => {
                store.commit(put(items..items + 5)).await.unwrap();
                items += 5;
                let index = checkpoints.index().await.unwrap();
                *writer = Some((checkpoints.draft(&index, store.clone()).await.unwrap(), false));
            }
            Some((draft, false)) => {
                checkpoints.upload(&draft).await.unwrap();
                *writer = Some((draft, true));
            }
            Some((draft, true)) => refused += u32::from(!checkpoints.add(draft).await.unwrap()),
        }
        if rng.random_bool(0.5) {
            let index = checkpoints.expire(Retention::default()).await.unwrap();
            checkpoints.sweep("0-of-1", rng.random_bool(0.2)).await.unwrap();
            for checkpoint in &index.checkpoints {
                let folder = site.path(&random_name::<4>());
                checkpoints.unpack(checkpoint, &folder).await.unwrap();
                let restored = Store::verify(&folder).unwrap();
                let count = restored.collections().next().unwrap().count();
                assert_eq!(count, 5 * (checkpoint.sequence - 1));
                checked.insert(checkpoint.sequence);
            }
        }
    }
    assert!(refused > 5 && checked.len() > 5, "{refused} {checked:?}");
}

#[tokio::test]
async fn an_object_of_several_parts_comes_back_whole() {
    let site = Site::new();
    let bytes = Bytes::from_iter((0..=255).cycle().take(4099)).repeat(4500);
    let (size, digest) = (bytes.len() as u64, xxhash_rust::xxh3::xxh3_64(&bytes));
    let (objects, source) = (&site.bucket.objects, Box::new(std::io::Cursor::new(bytes.clone())));
    assert_eq!(objects.upload("large", size, source).await, Ok(digest));
    let read = |from: &mut dyn std::io::Read| {
        let mut all = Vec::new();
        Ok(from.read_to_end(&mut all).map(|_| all)?)
    };
    assert!(objects.download("large", size, read).await.unwrap() == bytes);
}

#[tokio::test]
async fn a_model_is_kept_once_and_a_built_in_one_never() {
    let site = Site::new();
    let built_in = BUILT_IN[0].card().fingerprint;
    for (fingerprint, bytes) in [("own", "first"), ("own", "second"), (&built_in, "large")] {
        site.bucket.keep_model(fingerprint, bytes.into()).await.unwrap();
    }
    assert_eq!(fs::read_dir(site.path("bucket/models")).unwrap().count(), 1);
    assert_eq!(site.bucket.models.get("own").await, Ok(Some("first".into())));
}

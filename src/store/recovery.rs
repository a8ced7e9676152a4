//! Opening a store: read and check everything first, and only then touch anything.

use std::sync::Arc;

use super::disk::{Disk, damaged};
use super::format::{FileName, HEADER, Magic, Version};
use super::keeper::Keeper;
use super::log::{self, Log};
use super::manifest::Manifest;
use super::policy::Tuning;
use super::record::Record;
use super::snapshot::Snapshot;
use super::writer::Writer;
use crate::domain::{Context, Result};

/// What a folder holds.
pub(super) struct Recovered {
    manifest: Manifest,
    checkpoint: Snapshot,
    /// The checkpoint with the log applied.
    pub latest: Snapshot,
    /// Each log's number, and where its last whole frame ends.
    logs: Vec<(u64, u64)>,
    backlog: usize,
    files: Vec<FileName>,
}

pub(super) fn files(disk: &dyn Disk) -> Result<Vec<FileName>> {
    let names = disk.names().context(|| format!("cannot list {}", disk.path("").display()))?;
    Ok(names.iter().filter_map(|name| FileName::parse(name)).collect())
}

/// Opens the store on a disk, making an empty one if there is none.
pub(super) fn open(disk: Arc<dyn Disk>, tuning: Tuning) -> Result<(Arc<Writer>, Keeper)> {
    // A store is made by writing a log and then a manifest, so an empty first log alone is none.
    let files = files(&*disk)?;
    let unused = |name: &FileName| disk.map(&name.to_string()).is_ok_and(|log| log.len() == HEADER);
    if files.iter().all(|name| *name == FileName::Log(1) && unused(name)) {
        Log::create(&*disk, 1)?;
        let manifest = Manifest::new(&Snapshot::default(), 1, |_| Ok(Vec::new()))?;
        disk.put(&FileName::Manifest.to_string(), |out| manifest.write(out))?;
    }
    Recovered::read(&*disk)?.resume(disk, tuning)
}

impl Recovered {
    pub fn read(disk: &(dyn Disk + 'static)) -> Result<Self> {
        let manifest = Manifest::read(disk)?;
        let checkpoint = manifest.load(disk)?;
        let files = files(disk)?;
        let mut last_log = manifest.log;
        for file in &files {
            match file {
                FileName::Log(number) => last_log = last_log.max(*number),
                FileName::Model { checksum, .. } => disk.load(&file.to_string(), |bytes| {
                    let whole = crc32fast::hash(&bytes) == *checksum;
                    if whole { Ok(()) } else { Err(damaged("its checksum is wrong")) }
                })?,
                _ => {}
            }
        }

        let (mut latest, mut logs, mut backlog) = (checkpoint.clone(), Vec::new(), 0);
        let mut apply = |version, payload: &[u8]| {
            let record = Record::decode(version, payload)?;
            record.check_follows(latest.sequence)?;
            backlog += record.writes.iter().map(|write| write.op.weight()).sum::<usize>();
            latest
                .replay(&record.writes)
                .into_iter()
                .try_for_each(|outcome| outcome.map(drop).map_err(damaged))
        };
        for number in manifest.log..=last_log {
            let name = FileName::Log(number).to_string();
            logs.push((number, disk.load(&name, |bytes| log::replay(&bytes, &mut apply))?));
        }
        Ok(Self { manifest, checkpoint, latest, logs, backlog, files })
    }

    fn resume(self, disk: Arc<dyn Disk>, tuning: Tuning) -> Result<(Arc<Writer>, Keeper)> {
        // A killed process may have renamed files without syncing the folder. What was read must
        // be durable before anything builds on it, or is deleted because of it.
        let folder = || format!("cannot tidy {}", disk.path("").display());
        disk.sync_names().context(folder)?;
        let logs = self.logs.iter().map(|&(number, end)| Log::resume(&*disk, number, end));
        let mut log = logs.collect::<Result<Vec<_>>>()?.pop().expect("the manifest names a log");
        let name = FileName::Log(log.number).to_string();
        if disk.load(&name, |bytes| Magic::LOG.check_header(&bytes))? < Version::CURRENT {
            log = Log::create(&*disk, log.number + 1)?;
        }

        self.manifest.sweep(&*disk).context(folder)?;
        let models: Vec<_> = self.latest.collections().filter_map(|c| c.model.as_ref()).collect();
        for name in disk.names().context(folder)? {
            let unused_model = matches!(FileName::parse(&name), Some(FileName::Model { fingerprint, .. })
                if models.iter().all(|model| model.fingerprint != fingerprint));
            if unused_model || FileName::is_unfinished(&name) {
                disk.remove(&name).context(folder)?;
            }
        }

        let numbers = self.files.iter().filter_map(|file| match file {
            FileName::Segment(number) | FileName::Dead { segment: number, .. } => Some(number + 1),
            _ => None,
        });
        let next_segment = numbers.max().unwrap_or(1);
        let writer = Arc::new(Writer::new(disk, tuning, self.latest, log, self.backlog));
        let keeper = Keeper::new(writer.clone(), self.checkpoint, self.manifest.log, next_segment);
        Ok((writer, keeper))
    }
}

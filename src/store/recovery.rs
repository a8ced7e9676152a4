//! Opening a store: read and check everything first, and only then touch anything.

use std::collections::HashSet;
use std::sync::Arc;

use super::directory::Directory;
use super::disk::{Disk, damaged};
use super::format::{FileName, HEADER, Magic, Version};
use super::format1;
use super::log::{self, Log};
use super::manifest::{ItemFiles, Manifest};
use super::policy::Tuning;
use super::record::Record;
use super::sealer::Sealer;
use super::snapshot::Snapshot;
use super::writer::Writer;
use crate::domain::{Context, Result};

/// What a folder holds.
pub(super) struct Recovered {
    manifest: Manifest,
    needs_upgrade: bool,
    sealed: Snapshot,
    /// The sealed snapshot with the log applied. Before an upgrade it lacks the sealed thumbnails.
    pub latest: Snapshot,
    /// Each log's number, and where its last whole frame ends.
    logs: Vec<(u64, u64)>,
    backlog: usize,
}

/// Opens the store on a disk, making an empty one if there is none.
pub(super) fn open(disk: Arc<dyn Disk>, tuning: Tuning) -> Result<(Arc<Writer>, Sealer)> {
    let usage = disk.usage().context(|| format!("cannot measure {}", disk.path("").display()))?;
    let tuning = tuning.fitted_to(usage.total);
    // A store is made by writing a log and then a manifest, so an empty first log alone is none.
    let unused = |name: &FileName| disk.map(&name.to_string()).is_ok_and(|log| log.len() == HEADER);
    if FileName::all(&*disk)?.iter().all(|name| *name == FileName::Log(1) && unused(name)) {
        Log::create(&*disk, 1)?;
        let manifest = Manifest::new(&Snapshot::default(), 1, ItemFiles::of).encode();
        disk.put(&FileName::Manifest.to_string(), |out| out.write_all(&manifest))?;
    }
    let mut recovered = Recovered::read(&disk)?;
    if recovered.needs_upgrade {
        let (mut directory, _) = recovered.tidy(&disk, tuning)?;
        drop(recovered.latest);
        format1::upgrade(&mut directory, recovered.sealed)?;
        recovered = Recovered::read(&disk)?;
    }
    recovered.resume(disk, tuning)
}

impl Recovered {
    pub fn read(disk: &Arc<dyn Disk>) -> Result<Self> {
        let (manifest, is_old) = Manifest::read(&**disk)?;
        let sealed = manifest.load(disk)?;
        let mut last_log = manifest.log;
        for file in FileName::all(&**disk)? {
            match file {
                FileName::Log(number) => last_log = last_log.max(number),
                FileName::Model { checksum, .. } => disk.load(&file.to_string(), |bytes| {
                    let whole = crc32fast::hash(&bytes) == checksum;
                    if whole { Ok(()) } else { Err(damaged("its checksum is wrong")) }
                })?,
                _ => {}
            }
        }

        let (mut latest, mut logs, mut backlog) = (sealed.clone(), Vec::new(), 0);
        let mut apply = |version, payload: &[u8]| {
            let record = Record::decode(version, payload)?;
            record.check_follows(latest.sequence)?;
            backlog += record.writes.iter().map(|write| write.op.weight()).sum::<usize>();
            let mut outcomes = latest.replay(&record.writes).into_iter();
            outcomes.try_for_each(|outcome| outcome.map(drop).map_err(damaged))
        };
        for number in manifest.log..=last_log {
            let name = FileName::Log(number).to_string();
            logs.push((number, disk.load(&name, |bytes| log::replay(&bytes, &mut apply))?));
        }
        let needs_upgrade = is_old || format1::has_thumbnails(&sealed);
        Ok(Self { manifest, needs_upgrade, sealed, latest, logs, backlog })
    }

    /// Removes what an earlier process left that is no part of the store, and opens the last log.
    fn tidy(&self, disk: &Arc<dyn Disk>, tuning: Tuning) -> Result<(Directory, Log)> {
        // The log is synced first, since it may be what says that a model is no longer used.
        let logs = self.logs.iter().map(|&(number, end)| Log::resume(&**disk, number, end));
        let log = logs.collect::<Result<Vec<_>>>()?.pop().expect("the manifest names a log");
        let directory = Directory::new(disk.clone(), tuning, self.manifest.clone(), &self.sealed)?;
        // A killed process may have renamed files without syncing the folder. What was read must
        // be durable before anything builds on it, or is deleted because of it.
        directory.sync()?;
        directory.sweep(&HashSet::new())?;

        let folder = || format!("cannot tidy {}", disk.path("").display());
        let models: Vec<_> = self.latest.collections().filter_map(|c| c.model.as_ref()).collect();
        for name in disk.names().context(folder)? {
            let unused_model = matches!(FileName::parse(&name), Some(FileName::Model { fingerprint, .. })
                if models.iter().all(|model| model.fingerprint != fingerprint));
            if unused_model || FileName::is_unfinished(&name) {
                disk.remove(&name).context(folder)?;
            }
        }
        Ok((directory, log))
    }

    fn resume(self, disk: Arc<dyn Disk>, tuning: Tuning) -> Result<(Arc<Writer>, Sealer)> {
        let (directory, mut log) = self.tidy(&disk, tuning)?;
        let name = FileName::Log(log.number).to_string();
        if disk.load(&name, |bytes| Magic::LOG.check_header(&bytes))? < Version::CURRENT {
            log = Log::create(&*disk, log.number + 1)?;
        }
        for missing in self.manifest.files().difference(&FileName::all(&*disk)?) {
            let file = disk.path(&missing.to_string());
            tracing::error!(file = %file.display(), "a blob file is missing, and its thumbnails with it");
        }

        let writer = Arc::new(Writer::new(disk, tuning, self.latest, log, self.backlog));
        let sealer = Sealer::new(writer.clone(), directory, self.sealed);
        Ok((writer, sealer))
    }
}

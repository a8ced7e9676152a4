//! Streaming an archive of everything at one sequence number.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use futures::Stream;
use futures::executor::block_on;

use super::limits::UNREAD;
use super::{Engine, Models};
use crate::blocking::{self, CHUNK_BYTES};
use crate::domain::{Result, Shard, Silent};
use crate::metrics;
use crate::store::Backup;

impl Engine {
    /// It holds up no other request.
    pub fn backup(self: &Arc<Self>) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let turn = self.backup_turns.clone().try_acquire_owned();
        let (turn, engine) = (turn.map_err(|_| metrics::shed("backups"))?, self.clone());
        Ok(blocking::stream(UNREAD, move |sender| {
            let _turn = turn;
            engine.write_backup(Backup::new(BufWriter::with_capacity(CHUNK_BYTES, sender)))
        }))
    }

    fn write_backup(&self, mut backup: Backup<impl Write + Send + 'static>) -> Result<()> {
        let (store, node) = (self.router.backend().store(), self.router.node());
        let mut snapshot = store.snapshot();
        match node {
            None => backup.add_items(&store, &snapshot, Shard::WHOLE.hashes())?,
            Some(node) => {
                let (filled, catalogue) = block_on(node.bucket.back_up(backup, node.scratch()))?;
                (backup, snapshot) = (filled, Arc::new(catalogue));
            }
        }
        for used in snapshot.collections().filter_map(|collection| collection.model.as_ref()) {
            let model = match self.models.with_fingerprint(&used.fingerprint) {
                _ if backup.has_model(&used.fingerprint) => continue,
                Some(encoder) => encoder.model().clone(),
                // The bucket has every model that is not built in.
                None if node.is_some() => continue,
                None => Models::read_used(&store, used, &Silent)?,
            };
            backup.add_model(&used.fingerprint, &model.to_bytes())?;
        }
        backup.finish(&snapshot, Shard::WHOLE).map(drop)
    }
}

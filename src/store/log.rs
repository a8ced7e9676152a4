//! The log: checksummed frames, each synced before its writes are acknowledged.
//!
//! | Bytes | Frame field |
//! |---|---|
//! | 8 | Length of the payload |
//! | 8 | How much of the file was synced when this frame was written |
//! | 4 | CRC-32 of the payload |
//! | 4 | CRC-32 of the frame's offset in the file and the three fields above |
//!
//! The second field tells a torn tail from damage: a bad frame is damage exactly when a later one
//! says that it had been synced. An empty frame follows each sync, to say so for the last real one.

use std::io;

use bytemuck::{Pod, Zeroable};

use super::disk::{Disk, DiskFile, damaged};
use super::format::{FileName, HEADER, Magic, Version};
use crate::domain::{Context, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    length: u64,
    synced: u64,
    payload_sum: u32,
    frame_sum: u32,
}

impl Frame {
    fn sum_at(&self, offset: u64) -> u32 {
        let fields = [offset, self.length, self.synced, self.payload_sum.into()];
        crc32fast::hash(bytemuck::cast_slice(&fields))
    }

    fn read(file: &[u8], offset: usize) -> Option<Self> {
        let frame: Self =
            bytemuck::pod_read_unaligned(file.get(offset..offset + size_of::<Self>())?);
        let plausible = (HEADER as u64..=offset as u64).contains(&frame.synced);
        (plausible && frame.frame_sum == frame.sum_at(offset as u64)).then_some(frame)
    }
}

/// Passes each payload to `visit`, and returns where the last whole frame ends.
pub(super) fn replay(
    file: &[u8],
    mut visit: impl FnMut(Version, &[u8]) -> Result<()>,
) -> Result<u64> {
    let version = Magic::LOG.check_header(file)?;
    let payload_at = |offset| {
        let frame = Frame::read(file, offset)?;
        let payload = file[offset + size_of::<Frame>()..].get(..frame.length as usize)?;
        (crc32fast::hash(payload) == frame.payload_sum).then_some(payload)
    };
    let mut end = HEADER;
    while let Some(payload) = payload_at(end) {
        if !payload.is_empty() {
            visit(version, payload).context(|| format!("at byte {end}"))?;
        }
        end += size_of::<Frame>() + payload.len();
    }
    let mut later = (end..file.len()).filter_map(|offset| Frame::read(file, offset));
    if later.any(|frame| frame.synced > end as u64) {
        return Err(damaged(format!("acknowledged writes at byte {end} fail their checksum")));
    }
    Ok(end as u64)
}

pub(super) struct Log {
    pub number: u64,
    path: String,
    file: Box<dyn DiskFile>,
    synced: u64,
    /// The file's length, or `None` after a failed write, when what follows `synced` is unknown.
    length: Option<u64>,
}

impl Log {
    pub fn create(disk: &(dyn Disk + 'static), number: u64) -> Result<Self> {
        disk.put(&FileName::Log(number).to_string(), |out| out.write_all(&Magic::LOG.header()))?;
        Self::resume(disk, number, HEADER as u64)
    }

    /// Cuts off a torn tail, and syncs what a killed process may have left only in the page cache.
    pub fn resume(disk: &dyn Disk, number: u64, end: u64) -> Result<Self> {
        let name = FileName::Log(number).to_string();
        let path = disk.path(&name).display().to_string();
        let file = disk.append(&name).context(|| format!("cannot open {path}"))?;
        let mut log = Self { number, path, file, synced: end, length: None };
        log.repair()?;
        if end > HEADER as u64 {
            log.vouch();
        }
        Ok(log)
    }

    /// Returns once the payload is durable. After an error it is in the log whole or not at all,
    /// and it is gone before anything else is written.
    pub fn append(&mut self, payload: &[u8]) -> Result<()> {
        self.repair()?;
        let synced = self.write(payload).and_then(|end| self.file.sync().map(|()| end));
        match synced {
            Ok(end) => {
                self.synced = end;
                self.vouch();
                Ok(())
            }
            Err(error) => {
                self.length = None;
                // The next append tries again, and reports it.
                _ = self.repair();
                Err(error).context(|| format!("cannot write {}", self.path))
            }
        }
    }

    /// Removes whatever a failed write left behind.
    pub fn repair(&mut self) -> Result<()> {
        if self.length.is_none() {
            let cut = self.file.truncate(self.synced).and_then(|()| self.file.sync());
            cut.context(|| format!("cannot write {}", self.path))?;
            self.length = Some(self.synced);
        }
        Ok(())
    }

    /// Records that everything so far is synced. Losing this frame loses no data.
    fn vouch(&mut self) {
        _ = self.write(&[]);
    }

    fn write(&mut self, payload: &[u8]) -> io::Result<u64> {
        let offset = self.length.take().expect("the log is repaired before it is written");
        let mut frame = Frame {
            length: payload.len() as u64,
            synced: self.synced,
            payload_sum: crc32fast::hash(payload),
            frame_sum: 0,
        };
        frame.frame_sum = frame.sum_at(offset);
        self.file.write_all(bytemuck::bytes_of(&frame))?;
        self.file.write_all(payload)?;
        Ok(*self.length.insert(offset + (size_of::<Frame>() + payload.len()) as u64))
    }
}

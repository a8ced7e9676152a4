//! The bucket's small records: a line of JSON with a format version, and a line with its CRC-32.

use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::objects::Objects;
use crate::cluster::uneven;
use crate::domain::{Context, Error, Result};

const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    fields: T,
}

pub fn encode(fields: &impl Serialize) -> Bytes {
    let json = serde_json::to_string(&Versioned { format: FORMAT, fields });
    let json = json.expect("a document is plain data");
    format!("{json}\n{:08x}\n", crc32fast::hash(json.as_bytes())).into()
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = String::from_utf8_lossy(bytes);
    let (json, checksum) = text.trim_end().rsplit_once('\n').unwrap_or_default();
    if u32::from_str_radix(checksum, 16) != Ok(crc32fast::hash(json.as_bytes())) {
        return Err(Error::corrupt("it is damaged: its checksum is wrong"));
    }
    let damaged = |error| Error::corrupt(format!("it is damaged: {error}"));
    match serde_json::from_str::<Versioned<()>>(json).map_err(damaged)?.format {
        FORMAT => serde_json::from_str(json).map_err(damaged),
        format => Err(Error::precondition(format!(
            "its format version is {format}, which this release cannot read; use a newer release"
        ))),
    }
}

pub async fn read<T: DeserializeOwned>(objects: &Objects, name: &str) -> Result<Option<T>> {
    let bytes = objects.get(name).await?;
    bytes.map(|bytes| decode(&bytes)).transpose().context(|| objects.describe(name))
}

/// Changes a document as one atomic step, and returns it. `change` is run again whenever another
/// writer came first, and may then be shown its own result.
pub async fn update<T: Serialize + DeserializeOwned + Clone + PartialEq>(
    objects: &Objects,
    name: &str,
    change: impl Fn(&mut T),
) -> Result<T> {
    for attempt in 1..=30 {
        let missing = || objects.failure(format!("{} has gone", objects.describe(name)));
        let revision = objects.revision(name).await?.ok_or_else(missing)?;
        let old: T = decode(&revision.bytes).context(|| objects.describe(name))?;
        let mut new = old.clone();
        change(&mut new);
        if new == old || objects.replace(name, revision, encode(&new)).await? {
            return Ok(new);
        }
        tokio::time::sleep(uneven(Duration::from_millis(10) * attempt)).await;
    }
    Err(objects.failure(format!("other writers keep {} busy", objects.describe(name))))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::domain::ErrorKind;

    #[test]
    fn a_changed_bit_is_damage_and_a_later_version_is_not() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Count {
            count: u64,
        }
        let bytes = encode(&Count { count: u64::MAX });
        assert_eq!(decode(&bytes), Ok(Count { count: u64::MAX }));
        for place in 0..bytes.len() - 1 {
            let mut changed = bytes.to_vec();
            changed[place] ^= 1;
            assert_eq!(decode::<Count>(&changed).unwrap_err().kind(), ErrorKind::Corrupt);
        }
        let later = serde_json::to_string(&BTreeMap::from([("format", 3)])).unwrap();
        let later = format!("{later}\n{:08x}\n", crc32fast::hash(later.as_bytes()));
        assert!(decode::<Count>(later.as_bytes()).unwrap_err().message().contains("newer release"));
    }
}

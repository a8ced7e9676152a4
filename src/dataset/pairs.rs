//! Pairs of pictures that are said to be similar or not: a table of `first,second,similar`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::set::locate;
use crate::domain::{Error, Result};
use crate::table::Table;

#[derive(Clone, Debug)]
pub struct Pairs {
    /// Each picture once.
    pub paths: Vec<PathBuf>,
    /// Each pair once. There is at least one of either kind.
    pub pairs: Vec<Pair>,
}

/// Two places in [`Pairs::paths`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pair {
    pub first: usize,
    pub second: usize,
    pub similar: bool,
}

impl Pair {
    /// The first and then the second picture of each pair.
    pub fn pictures(pairs: &[Self]) -> Vec<usize> {
        pairs.iter().flat_map(|pair| [pair.first, pair.second]).collect()
    }
}

impl Pairs {
    pub fn open(path: &Path) -> Result<Self> {
        let mut table = Table::open(path, &["first|path1", "second|path2", "similar"])?;
        let columns = table.required().to_vec();
        let (mut paths, mut places, mut verdicts) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        while let Some(row) = table.next().transpose()? {
            let mut place = |column| -> Result<usize> {
                let file = locate(path, &table, &row, column)?;
                Ok(*places.entry(file).or_insert_with_key(|file: &PathBuf| {
                    paths.push(file.clone());
                    paths.len() - 1
                }))
            };
            let (a, b) = (place(columns[0])?, place(columns[1])?);
            let cell = row.cell(columns[2]).trim();
            let similar = verdict(cell)
                .ok_or_else(|| table.error(&row, format!("similar is {cell:?}; write 1 or 0")))?;
            let (said, line) = *verdicts.entry((a.min(b), a.max(b))).or_insert((similar, row.line));
            if said != similar {
                return Err(
                    table.error(&row, format!("line {line} says the opposite of this pair"))
                );
            }
        }
        let pair = |((first, second), (similar, _))| Pair { first, second, similar };
        let pairs: Vec<_> = verdicts.into_iter().map(pair).collect();
        for (kind, similar) in [("similar", true), ("dissimilar", false)] {
            if !pairs.iter().any(|pair| pair.similar == similar) {
                let message = format!("it has no {kind} pair, and needs some of both kinds");
                return Err(Error::invalid(message).context(path.display()));
            }
        }
        Ok(Self { paths, pairs })
    }
}

fn verdict(cell: &str) -> Option<bool> {
    match (cell.parse::<f64>(), cell.to_lowercase().as_str()) {
        (Ok(1.0), _) | (_, "true" | "yes") => Some(true),
        (Ok(0.0), _) | (_, "false" | "no") => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::set::tests::folder;

    fn read(rows: &str) -> Result<Pairs> {
        let table = format!("first,second,similar\n{rows}");
        let root = folder(&[("a", ""), ("b", ""), ("c", ""), ("pairs.csv", &table)]);
        Pairs::open(&root.path().join("pairs.csv"))
    }

    #[test]
    fn pictures_and_pairs_are_listed_once() {
        let Pairs { paths, pairs } = read("a,b,TRUE\nb,a,1.00\nc,a,no\n").unwrap();
        let pair = |first, second, similar| Pair { first, second, similar };
        assert_eq!((paths.len(), pairs), (3, vec![pair(0, 1, true), pair(0, 2, false)]));
    }

    #[test]
    fn unusable_verdicts_are_refused() {
        for (rows, cause) in [
            ("a,b,1\nb,a,0\n", "line 3: line 2 says the opposite"),
            ("a,b,maybe\n", "line 2: similar is \"maybe\""),
            ("a,b,1\n", "no dissimilar pair"),
        ] {
            assert!(read(rows).unwrap_err().message().contains(cause), "{cause}");
        }
    }
}

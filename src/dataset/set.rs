//! A set of pictures: a folder with a subfolder for each class, or a table of `path,labels`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::domain::{Context, Error, Result};
use crate::files;
use crate::table::{Row, Table};

#[derive(Clone, Debug)]
pub struct Set {
    /// The path that the user gave, for messages.
    pub name: String,
    /// At least one, sorted by path, each file once.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// Absolute and free of links.
    pub path: PathBuf,
    pub labels: BTreeSet<String>,
}

type Listing = BTreeMap<PathBuf, BTreeSet<String>>;

impl Set {
    /// Lists the pictures and checks that each exists, without decoding any.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let is_folder = fs::metadata(path).context(|| &name)?.is_dir();
        let listing = if is_folder { list_folder(path)? } else { list_table(path)? };
        if listing.is_empty() {
            return Err(Error::invalid(format!("{name} holds no pictures")));
        }
        let samples = listing.into_iter().map(|(path, labels)| Sample { path, labels });
        Ok(Self { name, samples: samples.collect() })
    }

    /// Refuses a set in which some picture has no label.
    pub fn require_labels(&self) -> Result<()> {
        let mut bare = self.samples.iter().filter(|sample| sample.labels.is_empty());
        let Some(first) = bare.next() else { return Ok(()) };
        Err(Error::invalid(format!(
            "{}: {} of its {} pictures have no label, such as {}; put each in a subfolder named \
             for its class, or list them in a table with the columns path,labels",
            self.name,
            bare.count() + 1,
            self.samples.len(),
            first.path.display()
        )))
    }
}

fn list_folder(folder: &Path) -> Result<Listing> {
    let walk = files::walk(&[folder])?.pictures_only();
    if let Some((path, cause)) = walk.skipped.unreadable().next() {
        return Err(cause.clone().context(path.display()));
    }
    let entry = |file: files::Found| {
        let class = file.relative.parent().and_then(|folders| folders.iter().next());
        let labels = class.map(|class| class.to_string_lossy().into_owned()).into_iter().collect();
        Ok((fs::canonicalize(&file.path).context(|| file.path.display())?, labels))
    };
    walk.files.into_iter().map(entry).collect()
}

fn list_table(path: &Path) -> Result<Listing> {
    let mut table = Table::open(path, &["path|file|filename|image"])?;
    let (file, labels) = (table.required()[0], table.column("labels|label|class|classes|tags"));
    let mut listing = Listing::new();
    while let Some(row) = table.next().transpose()? {
        let names = labels.map_or("", |column| row.cell(column)).split('|').map(str::trim);
        let known = listing.entry(locate(path, &table, &row, file)?).or_default();
        known.extend(names.filter(|name| !name.is_empty()).map(String::from));
    }
    Ok(listing)
}

/// The file that a cell names. A relative path starts from the folder of the table.
pub(super) fn locate(path: &Path, table: &Table, row: &Row, column: usize) -> Result<PathBuf> {
    let cell = row.cell(column).trim();
    if cell.is_empty() {
        return Err(table.error(row, "the path is empty"));
    }
    let file = path.parent().unwrap_or(path).join(cell);
    match fs::canonicalize(&file) {
        Ok(real) if real.is_file() => Ok(real),
        Ok(_) => Err(table.error(row, format!("{} is not a file", file.display()))),
        Err(cause) => Err(table.error(
            row,
            format!("{}: {cause}; relative paths start from the table's folder", file.display()),
        )),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use tempfile::TempDir;

    use super::*;

    pub fn folder(files: &[(&str, &str)]) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        folder
    }

    /// Each sample as `name=label+label`.
    fn listed(path: &Path) -> Vec<String> {
        let describe = |sample: Sample| {
            let labels = Vec::from_iter(sample.labels).join("+");
            format!("{}={labels}", sample.path.file_name().unwrap().display())
        };
        Set::open(path).unwrap().samples.into_iter().map(describe).collect()
    }

    #[test]
    fn the_top_subfolder_is_the_class() {
        let names = ["cat/a.jpg", "cat/old/b.png", "dog/c.jpg", "dog/notes.txt", "loose.jpg"];
        let root = folder(&names.map(|name| (name, "")));
        assert_eq!(listed(root.path()), ["a.jpg=cat", "b.png=cat", "c.jpg=dog", "loose.jpg="]);
        let error = Set::open(root.path()).unwrap().require_labels().unwrap_err();
        assert!(error.message().contains("1 of its 4 pictures have no label"), "{error}");
    }

    #[test]
    fn a_table_gives_several_labels_in_one_cell_or_in_several_rows() {
        let table = "Holiday\r\nLabel;Path\r\nsea | sky;p/a.jpg\r\n;p/b.jpg\r\nsun; ./p/a.jpg\r\n";
        let root = folder(&[("p/a.jpg", ""), ("p/b.jpg", ""), ("set.csv", table)]);
        assert_eq!(listed(&root.path().join("set.csv")), ["a.jpg=sea+sky+sun", "b.jpg="]);
    }

    #[test]
    fn a_missing_picture_or_an_empty_set_is_named() {
        let table = "path,labels\na.jpg,x\ngone.jpg,y\n";
        let root = folder(&[("a.jpg", ""), ("set.csv", table), ("empty/notes.txt", "")]);
        let message = |name| Set::open(&root.path().join(name)).unwrap_err().to_string();
        assert!(message("set.csv").contains("line 3") && message("set.csv").contains("gone.jpg"));
        assert!(message("empty").ends_with("empty holds no pictures"));
    }
}

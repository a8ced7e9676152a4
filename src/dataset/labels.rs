//! Labels as numbers.

use std::collections::BTreeSet;

use super::Sample;

/// Every label of some samples, in alphabetical order.
#[derive(Clone, Debug, Default)]
pub struct Classes(Vec<String>);

/// The classes of one picture, as places in [`Classes`]. None means that it is unlabelled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(pub Vec<usize>);

impl Classes {
    pub fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let names: BTreeSet<_> = samples.into_iter().flat_map(|sample| &sample.labels).collect();
        Self(names.into_iter().cloned().collect())
    }

    pub fn names(&self) -> &[String] {
        &self.0
    }

    pub fn labels(&self, sample: &Sample) -> Labels {
        Labels(sample.labels.iter().filter_map(|name| self.0.binary_search(name).ok()).collect())
    }
}

impl Labels {
    /// Two pictures are similar if they share a label.
    pub fn similar(&self, other: &Self) -> bool {
        self.0.iter().any(|class| other.0.contains(class))
    }
}

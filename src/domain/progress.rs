//! How long jobs tell whoever is waiting how far they have got.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Items,
}

/// A listener to one task at a time: a bar on a terminal, or lines in a log.
pub trait Progress: Send + Sync {
    /// Begins a task, ending the one before it. `total` is `None` where it is not known.
    fn start(&self, task: &str, total: Option<u64>, unit: Unit);
    fn advance(&self, amount: u64);
    /// Shows a changing detail, such as the current loss, beside the count.
    fn detail(&self, text: &str);
    fn finish(&self);
}

/// For callers with nobody to tell.
pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) {}
    fn advance(&self, _: u64) {}
    fn detail(&self, _: &str) {}
    fn finish(&self) {}
}

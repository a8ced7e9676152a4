//! Exact Hamming distances over codes stored as bit planes.
//!
//! Plane `j` holds bit `j` of every code, so one vector instruction works on hundreds of codes,
//! and a query reads at most half of the planes. [`Pattern`] has the arithmetic.

mod kernel;
mod line;
mod pattern;
mod planes;
#[cfg(test)]
mod tests;
mod vector;

pub use kernel::{Collector, Probe, Scanner};
pub use line::{Line, RowSet, TILE};
pub use pattern::Pattern;
pub use planes::Planes;
pub use vector::InstructionSet;

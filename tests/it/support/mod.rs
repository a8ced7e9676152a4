//! What the tests share.

pub mod fixtures;
pub mod model;
pub mod process;
pub mod requests;

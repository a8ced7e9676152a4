//! What the tests share.

pub mod model;
pub mod process;
pub mod requests;

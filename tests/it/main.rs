//! Every integration test, in one binary so that it is linked once.

mod api;
mod cluster;
mod commands;
mod encoder;
mod model_commands;
mod model_import;
mod models;
mod operations;
mod pictures;
mod support;
mod walking;
mod web;

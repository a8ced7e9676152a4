//! Compiles the protos with protox, so that building needs no `protoc`.

fn main() {}

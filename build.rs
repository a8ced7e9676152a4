//! Compiles the protos with protox, so that building needs no `protoc`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    compile_onnx()
}

fn compile_onnx() -> Result<(), Box<dyn Error>> {
    tonic_prost_build::Config::new()
        .bytes(["."])
        .disable_comments(["."])
        .compile_fds(protox::compile(["onnx/onnx.proto"], ["proto"])?)?;
    Ok(())
}

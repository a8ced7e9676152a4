//! Compiles the protos with protox, so that building needs no `protoc`.

use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    compile_service()?;
    compile_onnx()
}

fn compile_service() -> Result<(), Box<dyn Error>> {
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_file("lookalike/v1/lookalike.proto")?;
    let for_reflection = Path::new(&std::env::var("OUT_DIR")?).join("lookalike.descriptors");
    std::fs::write(for_reflection, compiler.encode_file_descriptor_set())?;
    compiler.open_file("lookalike/node/v1/node.proto")?;
    let for_costs = Path::new(&std::env::var("OUT_DIR")?).join("all.descriptors");
    std::fs::write(for_costs, compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure().bytes(".").compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

fn compile_onnx() -> Result<(), Box<dyn Error>> {
    tonic_prost_build::Config::new()
        .bytes(["."])
        .disable_comments(["."])
        .compile_fds(protox::compile(["onnx/onnx.proto"], ["proto"])?)?;
    Ok(())
}

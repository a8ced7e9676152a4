//! The messages of the ONNX file format, generated from `proto/onnx/onnx.proto`.

#![allow(clippy::all, dead_code)]

include!(concat!(env!("OUT_DIR"), "/onnx.rs"));

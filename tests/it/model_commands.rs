//! `lookalike model`, and what a first start says when it cannot get the runtime.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use lookalike::picture::sketch;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::model::{tiny, tiny_graph};

/// A folder with a model, a network that has no card, and a picture.
fn workspace() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let (graph, outputs) = tiny_graph(24, 0);
    fs::write(folder.path().join("bare.onnx"), graph.finish(&[&outputs])).unwrap();
    tiny(24, 0).save(folder.path().join("tiny.onnx")).unwrap();
    fs::write(folder.path().join("picture.png"), sketch::draw(0).to_png()).unwrap();
    folder
}

fn lookalike(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lookalike"));
    command.current_dir(folder).arg("--json").args(arguments.split(' '));
    command
}

fn result(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_bare_network_encodes_once_it_is_imported_and_an_export_keeps_its_card() {
    let folder = workspace();
    let run = |arguments| result(&mut lookalike(&folder, arguments));
    let refusal = |arguments| failure(&mut lookalike(&folder, arguments));
    assert!(refusal("encode picture.png --model bare.onnx").contains("lookalike model import"));
    assert!(refusal("model import bare.onnx --out ./bare.onnx").contains("your original"));

    let card = run("model import bare.onnx --mean 0.5 --deviation 0.5,0.5,0.5 --out mine.onnx");
    assert_eq!((&card["name"], &card["bits"]), (&json!("mine"), &json!(24)));
    assert_eq!(
        run("encode picture.png --model mine.onnx")["code"],
        run("encode picture.png --model tiny.onnx")["code"]
    );
    assert_eq!(
        run("encode picture.png --model mine.onnx")["model_fingerprint"],
        card["fingerprint"]
    );
    run("model export mine.onnx --out copy.onnx");
    assert_eq!(run("model info copy.onnx"), card);
}

#[test]
fn a_runtime_that_cannot_be_had_is_an_error_with_the_remedy() {
    let folder = workspace();
    let first_start = |library: &Path| {
        let mut command = lookalike(&folder, "encode picture.png --model tiny.onnx");
        command.env("LOOKALIKE_CACHE", folder.path().join("cache")).env("PATH", folder.path());
        failure(command.env("ORT_DYLIB_PATH", library))
    };
    assert!(first_start(&folder.path().join("picture.png")).contains("correct ORT_DYLIB_PATH"));
    assert!(first_start(Path::new("")).contains("install pip"));

    let offline_pip = folder.path().join("pip");
    fs::write(&offline_pip, "#!/bin/sh\necho no route >&2\n[ \"$1\" = --version ]\n").unwrap();
    fs::set_permissions(&offline_pip, fs::Permissions::from_mode(0o755)).unwrap();
    let message = first_start(Path::new(""));
    assert!(message.contains("no route") && message.contains("Check the network"), "{message}");
}

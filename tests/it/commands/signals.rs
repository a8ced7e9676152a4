//! Ctrl-C, SIGTERM and SIGHUP, while a command is stuck in work that cannot be cancelled.

// Only `pre_exec` can undo an inherited `nohup`.
#![allow(unsafe_code)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::eventually;
use super::relay::Relay;
use crate::support::process::Home;
use crate::support::requests::photo;

/// With the folders `tmp` and `out`, and a model whose loading never ends.
fn home() -> Home {
    let home = Home::new();
    home.write("album/a.jpg", photo(1));
    ["tmp", "out"].into_iter().for_each(|name| std::fs::create_dir(home.path(name)).unwrap());
    assert!(Command::new("mkfifo").arg(home.path("stuck.onnx")).status().unwrap().success());
    home
}

fn start(home: &Home, mut command: Command) -> Child {
    let heed_hangups = || {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
        Ok(())
    };
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(heed_hangups) };
    command.env("TMPDIR", home.path("tmp")).stdout(Stdio::null()).spawn().unwrap()
}

fn entries(home: &Home, folder: &str) -> usize {
    home.path(folder).read_dir().unwrap().count()
}

fn stop(home: &Home, mut child: Child, signal: Signal) {
    kill_process(Pid::from_child(&child), signal).unwrap();
    eventually(|| child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
    assert_eq!((entries(home, "tmp"), entries(home, "out")), (0, 0));
}

#[test]
fn a_signal_while_a_model_loads_leaves_nothing() {
    let home = home();
    for (line, signal) in [
        ("duplicates album --report out/report.html", Signal::INT),
        ("duplicates album", Signal::HUP),
        ("demo", Signal::TERM),
        ("bench", Signal::INT),
    ] {
        let child = start(&home, home.command(&format!("{line} --model stuck.onnx")));
        eventually(|| entries(&home, "tmp") > 0);
        stop(&home, child, signal);
    }
}

#[test]
fn a_signal_while_a_file_is_written_leaves_nothing() {
    let home = home();
    let mut server = home.start("--model none");
    server.wait_for("ready");
    home.ok(&format!("collection create default --bits 8 --server {}", server.url));
    for (line, marker, files) in
        [("export out/a.npy --id-prefix marker", "marker", 2), ("backup out/a.tar", "PRI", 1)]
    {
        let relay = Relay::to(&server.url, marker);
        let child = start(&home, home.command(&format!("{line} --server {}", relay.url)));
        let _connection = relay.stalled();
        assert_eq!(entries(&home, "out"), files);
        stop(&home, child, Signal::INT);
    }
}

#[test]
fn a_command_under_nohup_outlives_its_terminal() {
    let home = home();
    let mut command = Command::new("nohup");
    command.args([env!("CARGO_BIN_EXE_lookalike"), "demo", "--model", "stuck.onnx"]);
    command.current_dir(home.path(""));
    let child = start(&home, command);
    eventually(|| entries(&home, "tmp") > 0);
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    // Were the hangup heeded, the command would die of it.
    std::thread::sleep(std::time::Duration::from_millis(200));
    stop(&home, child, Signal::TERM);
}

//! The real binary: run to its end as a command, or kept running as a server.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use lookalike::client::Client;
use serde_json::Value;
use tempfile::TempDir;

/// A temporary working folder, whose `data` is the store of every command run in it.
pub struct Home(TempDir);

/// What a command printed.
#[derive(Debug)]
pub struct Printed {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Home {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With the model `tiny.onnx` in it.
    pub fn with_model() -> Self {
        let home = Self::new();
        super::model::tiny(64, 1).save(home.path("tiny.onnx")).unwrap();
        home
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Arguments are split at spaces, except within single quotes.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lookalike"));
        for (index, piece) in line.split('\'').enumerate() {
            if index % 2 == 1 {
                command.arg(piece)
            } else {
                command.args(piece.split_whitespace())
            };
        }
        command
            .current_dir(self.path(""))
            .env("LOOKALIKE_DATA", "data")
            .env("LOOKALIKE_HTTP", "off")
            .env("ORT_DISABLE_TELEMETRY", "1");
        command
            .env_remove("LOOKALIKE_SERVER")
            .env_remove("LOOKALIKE_MODEL")
            .env_remove("LOOKALIKE_API_KEY")
            .env_remove("OTEL_EXPORTER_OTLP_ENDPOINT");
        command
    }

    pub fn run_with_input(&self, line: &str, input: &str) -> Printed {
        let mut command = self.command(line);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Printed { status: output.status, out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Printed {
        let printed = self.run_with_input(line, "");
        assert!(printed.status.success(), "{line}: {printed:?}");
        printed
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Vec<Value> {
        self.ok(&format!("{line} --json"))
            .out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, saying: &str) -> Printed {
        let printed = self.run_with_input(line, "");
        assert!(!printed.status.success() && printed.err.contains(saying), "{line}: {printed:?}");
        printed
    }

    /// Starts a server on a free port, and returns as soon as it listens.
    pub fn start(&self, options: &str) -> Server {
        Server::start(self.command(&format!("serve --listen 127.0.0.1:0 {options}")))
    }

    /// Starts a server, and waits until it is ready.
    pub async fn serve(&self, options: &str) -> (Server, Client) {
        let mut server = self.start(options);
        server.wait_for("ready");
        let client = Client::connect(&server.url).await.unwrap();
        (server, client)
    }
}

/// Killed, as by `kill -9`, when dropped.
pub struct Server {
    child: Child,
    lines: mpsc::Receiver<String>,
    /// The log, as far as it has been read.
    pub log: Vec<Value>,
    pub url: String,
}

impl Server {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let log = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(move || {
            log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut server = Self { child, lines, log: Vec::new(), url: String::new() };
        server.url =
            format!("http://{}", server.wait_for("listening")["address"].as_str().unwrap());
        server
    }

    /// Reads the log up to a message. A first run may have the runtime and a model to download.
    pub fn wait_for(&mut self, message: &str) -> Value {
        loop {
            let line = self.lines.recv_timeout(Duration::from_secs(600));
            let line = line.unwrap_or_else(|_| panic!("no {message:?} in {:#?}", self.log));
            let entry: Value = serde_json::from_str(&line).unwrap_or(Value::String(line));
            self.log.push(entry.clone());
            if entry["message"] == message {
                return entry;
            }
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The address of the port `address`, `http` or `health`.
    pub fn port(&self, name: &str) -> &str {
        self.log.iter().find(|entry| entry["message"] == "listening").unwrap()[name]
            .as_str()
            .unwrap()
    }

    /// Sends SIGTERM.
    pub fn signal(&self) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(mut self) -> ExitStatus {
        self.signal();
        tokio::task::spawn_blocking(move || self.child.wait().unwrap()).await.unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

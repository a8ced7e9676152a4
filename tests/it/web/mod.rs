//! The HTTP port: its JSON routes, and what stands in front of them. `tests/web` drives the page.

mod guards;
mod routes;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use crate::support::process::{Home, Server};

/// Every route that shows or changes data, and whether it writes.
pub const ROUTES: [(&str, bool); 13] = [
    ("GET /metrics", false),
    ("GET /v1/server", false),
    ("GET /v1/collections", false),
    ("GET /v1/collection", false),
    ("PATCH /v1/collection", true),
    ("GET /v1/search", false),
    ("POST /v1/search", false),
    ("POST /v1/match", false),
    ("POST /v1/duplicates", false),
    ("GET /v1/items", false),
    ("POST /v1/items", true),
    ("GET /v1/item", false),
    ("GET /v1/thumbnail", false),
];

/// A client that writes requests out by hand, so that they can be as odd as a test needs.
#[derive(Clone)]
pub struct Http {
    address: String,
    headers: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Http {
    pub fn new(server: &Server) -> Self {
        Self { address: server.port("http").into(), headers: String::new() }
    }

    pub fn with(&self, header: &str) -> Self {
        Self { headers: format!("{}{header}\r\n", self.headers), ..self.clone() }
    }

    /// Sends the head of a request such as `GET /`.
    fn open(&self, request: &str, version: &str) -> TcpStream {
        let Self { address, headers } = self;
        let host =
            if headers.contains("host:") { String::new() } else { format!("host: {address}\r\n") };
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let head = format!("{request} HTTP/{version}\r\n{host}connection: close\r\n{headers}\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    /// In HTTP/1.0, whose answers never come in chunks.
    pub fn send(&self, request: &str, body: &[u8]) -> Answer {
        let mut stream = self.with(&format!("content-length: {}", body.len())).open(request, "1.0");
        stream.write_all(body).unwrap();
        Answer::read(stream)
    }

    pub fn ask(&self, request: &str) -> Answer {
        self.send(request, b"")
    }

    fn metric_reaches(&self, line: &str) {
        let metrics = || String::from_utf8(self.ask("GET /metrics").body).unwrap();
        for _ in 0..3000 {
            if metrics().lines().any(|found| found == line) {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("no {line:?} in {}", metrics());
    }
}

impl Answer {
    fn read(mut stream: TcpStream) -> Self {
        let mut all = Vec::new();
        stream.read_to_end(&mut all).unwrap();
        let end = all.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4;
        let (body, head) = (all.split_off(end), String::from_utf8(all).unwrap());
        Self { status: head[9..12].parse().unwrap(), head, body }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    fn refused(&self, status: u16, saying: &str) {
        let body: Value = serde_json::from_slice(&self.body).unwrap();
        let message = body["error"]["message"].as_str().unwrap_or_default();
        assert!(self.status == status && message.contains(saying), "{} {body}", self.status);
    }
}

fn serve(options: &str) -> (Home, Server, Http) {
    let home = Home::with_model();
    let mut server = home.start(&format!("--model tiny.onnx --http 127.0.0.1:0 {options}"));
    server.wait_for("ready");
    let http = Http::new(&server);
    (home, server, http)
}

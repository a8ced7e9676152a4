//! Long commands, while a server restarts, a reply is lost or an alias moves.

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::eventually;
use super::relay::Relay;
use crate::support::process::{Home, Server};

/// One more than a request of `import`, or a page of `export`, holds.
const MANY: u32 = 10_001;

/// A server with the collections `one` and `two`, of which `live` is the first.
struct Site {
    home: Home,
    server: Server,
}

impl Site {
    fn new() -> Self {
        let home = Home::new();
        home.ok("collection create one --bits 32");
        home.ok("collection create two --bits 32");
        home.ok("alias set live one");
        let mut server = home.start("--model none");
        server.wait_for("ready");
        Self { home, server }
    }

    fn json(&self, line: &str) -> Vec<Value> {
        self.home.json(&format!("{line} --server {}", self.server.url))
    }

    fn count(&self, collection: &str) -> u64 {
        self.json(&format!("collection show {collection}"))[0]["count"].as_u64().unwrap()
    }

    fn spawn(&self, line: &str, url: &str) -> Child {
        let mut command = self.home.command(&format!("{line} --json --server {url}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    }

    fn import(&self, numbers: Range<u32>) {
        let mut import = self.spawn("import - -c one", &self.server.url);
        feed(&mut import, numbers);
        finish(import);
    }

    fn restart(self) -> Self {
        let Self { home, server } = self;
        let url = server.url.clone();
        drop(server);
        let listen = url.trim_start_matches("http://");
        let mut server =
            Server::start(home.command(&format!("serve --model none --listen {listen}")));
        server.wait_for("ready");
        Self { home, server }
    }
}

fn feed(import: &mut Child, numbers: Range<u32>) {
    let line = |n| format!(r#"{{"id": "item-{n:06}", "code": "{n:08x}", "tag": "marker"}}"#) + "\n";
    let lines: String = numbers.map(line).collect();
    import.stdin.as_mut().unwrap().write_all(lines.as_bytes()).unwrap();
}

fn finish(child: Child) -> Value {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn an_import_and_an_export_outlive_a_restart_and_stay_with_their_collection() {
    let site = Site::new();
    let mut import = site.spawn("import - -c live", &site.server.url);
    feed(&mut import, 0..MANY);
    eventually(|| site.count("one") > 0);
    site.json("alias set live two");
    let site = site.restart();
    feed(&mut import, MANY..MANY + 5);
    assert_eq!(finish(import), json!({"imported": MANY + 5, "failed": 0}));
    assert_eq!((site.count("one"), site.count("two")), (u64::from(MANY + 5), 0));

    site.json("alias set live one");
    let mut export = site.spawn("export - -c live", &site.server.url);
    let mut lines = BufReader::new(export.stdout.take().unwrap()).lines();
    // The first page is larger than a pipe, so the second has not been asked for.
    lines.next().unwrap().unwrap();
    site.json("alias set live two");
    let _site = site.restart();
    assert_eq!(lines.count() as u32, MANY + 4);
    assert!(export.wait().unwrap().success());
}

#[test]
fn a_deletion_whose_reply_is_lost_spares_what_was_written_since() {
    let site = Site::new();
    site.import(0..3);
    let relay = Relay::to(&site.server.url, "marker");
    let delete = site.spawn("delete --filter 'tag = marker' -c one", &relay.url);
    let cut = relay.stalled();
    eventually(|| site.count("one") == 0);
    site.import(3..4);
    cut();
    assert_eq!((&finish(delete)["deleted"], site.count("one")), (&json!(3), 1));
}

#[test]
fn an_insert_whose_reply_is_lost_does_not_bring_back_what_was_deleted_since() {
    let site = Site::new();
    let relay = Relay::to(&site.server.url, "marker");
    let mut import = site.spawn("import - -c one", &relay.url);
    feed(&mut import, 0..3);
    drop(import.stdin.take());
    let cut = relay.stalled();
    eventually(|| site.count("one") == 3);
    site.json("delete item-000001 -c one");
    cut();
    assert_eq!((&finish(import)["imported"], site.count("one")), (&json!(3), 2));
}

#[test]
fn retries_end() {
    let site = Site::new();
    let mut import = site.spawn("import - -c one --retry-for 1", &site.server.url);
    feed(&mut import, 0..MANY);
    eventually(|| site.count("one") > 0);
    drop(site.server);
    assert_eq!(import.wait_with_output().unwrap().status.code(), Some(1));
}

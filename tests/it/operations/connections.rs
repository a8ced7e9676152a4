//! Connections that say nothing, or that should go elsewhere.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{channel, is_serving};
use crate::support::process::{Home, Server};

const GOAWAY: u8 = 7;

/// An HTTP/2 connection on which the client makes no call, and answers nothing.
async fn idle(server: &Server) -> TcpStream {
    let mut socket = TcpStream::connect(server.port("address")).await.unwrap();
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    next_frame(&mut socket).await;
    socket
}

/// The frame's type.
async fn next_frame(socket: &mut TcpStream) -> u8 {
    let mut head = [0; 9];
    socket.read_exact(&mut head).await.unwrap();
    let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
    socket.read_exact(&mut vec![0; length as usize]).await.unwrap();
    head[3]
}

#[tokio::test]
async fn a_connection_that_never_speaks_is_closed() {
    let home = Home::new();
    let (server, _) = home.serve("--model none --http 127.0.0.1:0").await;
    let closed = async |port| {
        let mut socket = TcpStream::connect(server.port(port)).await.unwrap();
        socket.read_to_end(&mut Vec::new()).await.unwrap()
    };
    let both = futures::future::join(closed("address"), closed("http"));
    assert_eq!(tokio::time::timeout(Duration::from_secs(120), both).await, Ok((0, 0)));
}

#[tokio::test]
async fn connections_without_calls_do_not_hold_up_a_stop() {
    let home = Home::new();
    let (mut server, _) = home.serve("--model none --http 127.0.0.1:0").await;
    let mut held = vec![idle(&server).await];
    for (port, start) in [("address", ""), ("address", "PRI"), ("http", ""), ("http", "GET / HT")] {
        held.push(TcpStream::connect(server.port(port)).await.unwrap());
        held.last_mut().unwrap().write_all(start.as_bytes()).await.unwrap();
    }
    assert!(is_serving(&channel(server.port("address")).await, "").await);
    server.signal();
    server.wait_for("stopped");
    assert!(server.log.iter().all(|entry| entry["level"] == "INFO"), "{:?}", server.log);
}

#[tokio::test]
async fn a_server_that_is_no_longer_ready_sends_its_clients_away_and_still_answers() {
    let home = Home::new();
    let (server, _) = home.serve("--model none --shutdown-delay 600").await;
    let mut socket = idle(&server).await;
    server.signal();
    let sent_away = async { while next_frame(&mut socket).await != GOAWAY {} };
    tokio::time::timeout(Duration::from_secs(50), sent_away).await.unwrap();
    assert!(is_serving(&channel(server.port("address")).await, "liveness").await);
}

#[cfg(target_os = "linux")]
#[test]
fn the_limit_on_open_files_is_raised() {
    let home = Home::new();
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"ulimit -Sn 200 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_lookalike")]);
    command.args("serve --model none --listen 127.0.0.1:0 --http off --data".split(' '));
    command.arg(home.path("data"));
    let server = Server::start(command);
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", server.pid())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let files: Vec<_> = files.split_whitespace().collect();
    assert!(files[0] == files[1] && files[0] != "200", "{files:?}");
}

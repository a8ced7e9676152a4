//! Other websites, large uploads, and a server that is full or starting.

use std::io::Write;

use itertools::iproduct;

use super::{Answer, Http, ROUTES, serve};
use crate::support::process::Home;
use crate::support::requests::*;

fn padded(bytes: usize) -> Vec<u8> {
    let mut picture = photo(1);
    picture.resize(bytes, 0);
    picture
}

#[test]
fn no_route_answers_another_website() {
    let (_home, server, http) = serve("");
    assert_eq!(ROUTES.len(), lookalike::web::routes().len() + 2);
    let foreign = [
        "origin: http://example.test",
        "origin: http://127.0.0.1:1",
        "origin: null",
        "sec-fetch-site: cross-site",
        "sec-fetch-site: same-site",
    ];
    for ((route, _), header) in iproduct!(ROUTES, foreign) {
        http.with(header).ask(route).refused(403, "other websites");
    }
    let rebound = http.with("host: rebound.example.test").with("sec-fetch-site: same-origin");
    for route in ROUTES.map(|(route, _)| route).into_iter().chain(["GET /"]) {
        rebound.ask(route).refused(403, "localhost");
    }

    let own = format!("origin: http://{}", server.port("http"));
    let proxied = "origin: https://example.test\r\nsec-fetch-site: same-origin";
    for header in [own.as_str(), proxied, "sec-fetch-site: none"] {
        http.with(header).send("POST /v1/items?id=a", &photo(1)).json();
    }
    assert_eq!(http.with("sec-fetch-site: cross-site").ask("GET /").status, 200);
    for request in ["GET /", "GET /main.js", "GET /v1/items", "GET /nothing"] {
        let head = http.ask(request).head;
        let rules = ["frame-ancestors 'none'", "resource-policy: same-origin", "nosniff"];
        assert!(rules.iter().all(|rule| head.contains(rule)), "{head}");
    }
}

#[test]
fn a_file_past_the_limit_is_refused_before_it_is_sent_or_while_it_is() {
    let (_home, _server, http) = serve("--max-image-bytes 3MiB");
    http.send("POST /v1/search", &padded(3 << 20)).json();

    let asking = http.with("content-length: 9000000000").with("expect: 100-continue");
    Answer::read(asking.open("POST /v1/search", "1.1")).refused(400, "--max-image-bytes");
    http.send("POST /v1/items?id=a", &padded(32 << 20)).refused(400, "--max-image-bytes");

    let in_chunks = |bytes: usize| {
        let mut stream = http.with("transfer-encoding: chunked").open("POST /v1/search", "1.1");
        let size = format!("{bytes:x}\r\n");
        stream.write_all(&[size.as_bytes(), &padded(bytes), b"\r\n0\r\n\r\n"].concat()).unwrap();
        Answer::read(stream)
    };
    in_chunks(1 << 20).json();
    in_chunks(4 << 20).refused(400, "cut short");
}

#[tokio::test]
async fn requests_share_the_limits_on_calls_and_memory_with_grpc() {
    let (_home, server, http) = serve("--max-calls 2 --request-memory 2MiB");
    let client = lookalike::client::Client::connect(&server.url).await.unwrap();
    // The server has read some of this, and so has given it all the room, once it is written.
    let mut hog = http.with("content-length: 100000000").open("POST /v1/search", "1.1");
    hog.write_all(&padded(64 << 20)).unwrap();

    let sender = http.clone();
    let waiting = std::thread::spawn(move || sender.send("POST /v1/search", &padded(200_000)));
    http.metric_reaches("lookalike_calls_in_flight 2");
    http.ask("GET /v1/items").refused(503, "busy");
    refused(search(&client, near(0)).await, tonic::Code::Unavailable, "busy");
    http.send("POST /v1/items?id=a", &padded(200_000)).json();
    assert!(!waiting.is_finished());

    drop(hog);
    assert_eq!(waiting.join().unwrap().json()["hits"][0]["id"], "a");
    http.metric_reaches("lookalike_calls_in_flight 0");
}

#[test]
fn a_server_that_is_starting_serves_the_page_and_says_so() {
    let home = Home::new();
    let made = std::process::Command::new("mkfifo").arg(home.path("never.onnx")).status();
    assert!(made.unwrap().success());
    let server = home.start("--model never.onnx --http 127.0.0.1:0");
    let http = Http::new(&server);
    assert!(http.ask("GET /").text().contains("<title>Lookalike"));
    http.send("POST /v1/search", &photo(1)).refused(503, "starting");
}

//! The real server, through a client with stock limits.

mod collections;
pub mod duplicates;
mod durability;
mod items;
mod matching;
mod pictures;
mod renaming;
mod retries;
mod search;

use lookalike::client::Client;

use crate::support::process::{Home, Server};
use crate::support::requests::create;

/// A server whose collection `default` takes 64-bit codes.
async fn codes_only(home: &Home) -> (Server, Client) {
    let (server, client) = home.serve("--model none").await;
    create(&client, "").await.unwrap();
    (server, client)
}

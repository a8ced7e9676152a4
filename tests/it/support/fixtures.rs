//! What earlier releases wrote, and what they answered.

use std::fs;
use std::path::{Path, PathBuf};

use lookalike::client::Client;
use lookalike::wire::v1::*;
use prost::Message;

use super::process::Home;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Those at any depth.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

impl Home {
    pub fn copy_fixture(&self, name: &str, to: &str) {
        for file in files(&fixture(name)) {
            let inner = file.strip_prefix(fixture(name)).unwrap();
            self.write(Path::new(to).join(inner), fs::read(&file).unwrap());
        }
    }
}

/// Makes each call that an earlier release answered, and expects the same answer.
pub async fn check_answers(client: &Client, name: &str) {
    for line in fs::read_to_string(fixture(name)).unwrap().lines() {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let bytes = |name| hex::decode(line[name].as_str().unwrap()).unwrap();
        macro_rules! check {
            ($service:ident.$method:ident, $request:ty) => {{
                let request = <$request>::decode(&*bytes("request")).unwrap();
                let answer = client.$service().$method(request).await.unwrap().into_inner();
                assert_eq!(answer, Message::decode(&*bytes("response")).unwrap());
            }};
        }
        match line["method"].as_str().unwrap() {
            "ListCollections" => check!(collections.list_collections, ListCollectionsRequest),
            "List" => check!(image_search.list, ListRequest),
            "Get" => check!(image_search.get, GetRequest),
            "Search" => check!(image_search.search, SearchRequest),
            other => panic!("{other}"),
        }
    }
}

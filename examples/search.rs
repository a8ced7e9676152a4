//! Indexes the files of a folder and searches them: `cargo run --example search FOLDER PICTURE`

use std::error::Error;
use std::path::Path;
use std::pin::pin;
use std::{env, fs};

use futures::{TryStreamExt, stream};
use lookalike::client::Client;
use lookalike::wire::v1::{InsertRequest, Item, SearchRequest, item, search_request};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [folder, picture] = &arguments[..] else {
        return Err("usage: search FOLDER PICTURE".into());
    };
    let server = env::var("LOOKALIKE_SERVER").unwrap_or_else(|_| "127.0.0.1:50051".into());
    let client = Client::connect(&server).await?;

    let files = fs::read_dir(folder)?.map(|entry| insertion(&entry?.path()));
    let requests = files.collect::<Result<Vec<_>, _>>()?;
    let mut answers = pin!(client.insert(stream::iter(requests)).await?);
    while let Some(answer) = answers.try_next().await? {
        for failure in answer.errors {
            eprintln!("{}: {}", failure.id, failure.error.unwrap_or_default().message);
        }
    }

    let query = Some(search_request::Query::Image(fs::read(picture)?.into()));
    let request = SearchRequest { query, k: 5, ..Default::default() };
    for hit in client.image_search().search(request).await?.into_inner().hits {
        println!("{} {}", hit.distance, hit.id);
    }
    Ok(())
}

fn insertion(path: &Path) -> std::io::Result<InsertRequest> {
    let content = Some(item::Content::Image(fs::read(path)?.into()));
    let item = Item { id: path.display().to_string(), content, ..Default::default() };
    Ok(InsertRequest { items: vec![item], ..Default::default() })
}

//! `Rename`, and the digest by which a moved file is recognised.

use lookalike::client::Client;
use lookalike::wire::v1::*;
use serde_json::json;
use sha2::{Digest, Sha256};
use tonic::{Code, Status};

use super::duplicates::{keep_thumbnails, thumbnail, with_thumbnails};
use crate::support::process::Home;
use crate::support::requests::*;

async fn rename(
    client: &Client,
    pairs: &[(&str, &str)],
    id: &str,
) -> Result<RenameResponse, Status> {
    let renaming = |&(id, new_id): &(&str, &str)| Renaming { id: id.into(), new_id: new_id.into() };
    let items = pairs.iter().map(renaming).collect();
    let request = RenameRequest { items, request_id: id.into(), ..Default::default() };
    Ok(client.image_search().rename(request).await?.into_inner())
}

#[tokio::test]
async fn a_renamed_item_keeps_all_that_it_had_and_a_repeat_takes_no_effect() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    insert(&client, "", [with(pictured("old", photo(0)), json!({"tag": "sea"}))]).await;
    let (before, picture) = (everything(&client).await.remove(0), thumbnail(&client, "old").await);

    let pairs = [("nobody", "x"), ("old", "new"), ("y", "")];
    let answer = rename(&client, &pairs, "first").await.unwrap();
    failed(&answer.errors[0].error, Code::NotFound, "no item");
    failed(&answer.errors[1].error, Code::InvalidArgument, "new_id");
    let renamed = Item { id: "new".into(), ..before };
    assert_eq!((answer.renamed, everything(&client).await), (1, vec![renamed.clone()]));
    assert_eq!(thumbnail(&client, "new").await, picture);

    insert(&client, "", [coded("old", 7)]).await;
    assert_eq!(rename(&client, &pairs, "first").await.unwrap(), answer);
    let items = everything(&client).await;
    assert_eq!((&items[0], &*items[1].id), (&renamed, "old"));
    refused(rename(&client, &[("old", "a"), ("a", "b")], "").await, Code::InvalidArgument, "twice");
    refused(rename(&client, &[("old", "old")], "").await, Code::InvalidArgument, "twice");
}

#[tokio::test]
async fn the_source_of_a_picture_is_kept_without_its_thumbnail_and_given_when_asked_for() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    keep_thumbnails(&client, false).await.unwrap();
    insert(&client, "", [pictured("a", photo(0)), coded("b", 1)]).await;
    let sources = async |sources| {
        let request =
            GetRequest { ids: vec!["a".into(), "b".into()], sources, ..Default::default() };
        Vec::from_iter(client.get(request).await.unwrap().into_iter().map(|item| item.source))
    };
    let (size_bytes, sha256) = (photo(0).len() as u64, Sha256::digest(photo(0)).to_vec().into());
    assert_eq!(
        sources(true).await,
        [Some(Source { width: 384, height: 288, size_bytes, sha256 }), None]
    );
    assert_eq!(sources(false).await, [None, None]);
}

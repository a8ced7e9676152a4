//! Collections, aliases and several models.

use futures::future;
use lookalike::client::Client;
use lookalike::wire::v1::*;
use tonic::{Code, Status};

use super::codes_only;
use crate::support::model::tiny;
use crate::support::process::Home;
use crate::support::requests::*;

async fn set_alias(
    client: &Client,
    alias: &str,
    collection: &str,
    replace_collection: bool,
) -> Result<(), Status> {
    let request = SetAliasRequest {
        alias: alias.into(),
        collection: collection.into(),
        replace_collection,
        ..Default::default()
    };
    client.collections().set_alias(request).await.map(drop)
}

async fn drop_collection(client: &Client, name: &str) -> Result<(), Status> {
    client
        .collections()
        .delete_collection(DeleteCollectionRequest { name: name.into(), ..Default::default() })
        .await
        .map(drop)
}

#[tokio::test]
async fn names_cannot_reach_each_other_or_the_file_system() {
    let home = Home::new();
    let (server, client) = codes_only(&home).await;
    for name in ["../x", "a/b", ".", "a\0", &"n".repeat(129)] {
        refused(create(&client, name).await, Code::InvalidArgument, "is not a collection name");
    }
    refused(create(&client, "default").await, Code::AlreadyExists, "already");
    refused(drop_collection(&client, "").await, Code::InvalidArgument, "name the collection");
    for name in ["shop", "Shop"] {
        create(&client, name).await.unwrap();
        insert(&client, name, [coded(name, 1)]).await;
    }
    drop_collection(&client, "shop").await.unwrap();
    assert!(server.terminate().await.success());

    let (_server, client) = home.serve("--model none").await;
    assert_eq!(create(&client, "shop").await.unwrap().count, 0);
    assert_eq!(
        found(&client, SearchRequest { collection: "Shop".into(), ..near(1) }).await,
        ["Shop"]
    );
    let list = async |page_token| {
        let request = ListCollectionsRequest { page_size: 2, page_token };
        let page = client.collections().list_collections(request).await.unwrap().into_inner();
        (
            page.collections.into_iter().map(|collection| collection.name).collect::<Vec<_>>(),
            page.next_page_token,
        )
    };
    let (first, token) = list(String::new()).await;
    assert_eq!(first, ["Shop", "default"]);
    assert_eq!(list(token).await, (vec!["shop".into()], String::new()));
}

#[tokio::test]
async fn an_alias_switches_with_no_moment_in_between() {
    let home = Home::new();
    let (_server, client) = codes_only(&home).await;
    for name in ["v1", "v2"] {
        create(&client, name).await.unwrap();
        insert(&client, name, [coded(name, 1)]).await;
    }
    set_alias(&client, "live", "v1", false).await.unwrap();
    let live = || found(&client, SearchRequest { collection: "live".into(), ..near(1) });
    let switching = async {
        for name in ["v2", "v1"].repeat(20) {
            set_alias(&client, "live", name, false).await.unwrap();
            assert_eq!(live().await, [name]);
        }
    };
    let searching = async {
        for _ in 0..200 {
            assert_eq!(live().await.len(), 1);
        }
    };
    future::join(switching, searching).await;

    assert_eq!(client.collection("live").await.unwrap().aliases, ["live"]);
    refused(
        drop_collection(&client, "v1").await,
        Code::FailedPrecondition,
        "move or delete the alias",
    );
    refused(drop_collection(&client, "live").await, Code::FailedPrecondition, "is an alias");
    refused(
        set_alias(&client, "default", "v2", false).await,
        Code::AlreadyExists,
        "replace_collection",
    );
    refused(set_alias(&client, "v1", "live", true).await, Code::InvalidArgument, "own name");
    set_alias(&client, "default", "v2", true).await.unwrap();
    assert_eq!(found(&client, near(1)).await, ["v2"]);
}

#[tokio::test]
async fn each_collection_uses_its_own_model() {
    let home = Home::with_model();
    let wide = tiny(100, 2);
    wide.save(home.path("wide.onnx")).unwrap();
    let (_server, client) = home.serve("--model tiny.onnx --model wide.onnx").await;
    let create_with = async |model: &str| {
        let codes = Some(create_collection_request::Codes::Model(model.into()));
        client
            .collections()
            .create_collection(CreateCollectionRequest {
                name: "wide".into(),
                codes,
                thumbnails: false,
                ..Default::default()
            })
            .await
    };
    refused(create_with("tiny").await, Code::InvalidArgument, "name one by its fingerprint");
    refused(create_with("wide.onnx").await, Code::NotFound, "is not loaded");
    assert_eq!(create_with(&wide.card().fingerprint).await.unwrap().get_ref().bits, 100);
    assert_eq!(client.collection("").await.unwrap().bits, 64);
    for collection in ["", "wide"] {
        insert(&client, collection, [pictured("a", photo(1)), pictured("b", photo(2))]).await;
        assert_eq!(
            found(&client, SearchRequest { collection: collection.into(), ..like(photo(2)) }).await,
            ["b", "a"]
        );
    }
}

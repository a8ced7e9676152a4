//! Thumbnails, `FindDuplicates`, and inserts that skip copies.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use lookalike::client::Client;
use lookalike::picture::sketch::{Edit, draw};
use lookalike::wire::to_json;
use lookalike::wire::v1::duplicate_group::Kind;
use lookalike::wire::v1::*;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tonic::Code;

use crate::support::process::{Home, Server};
use crate::support::requests::*;

pub async fn keep_thumbnails(client: &Client, keep: bool) -> Result<Collection, tonic::Status> {
    let request = UpdateCollectionRequest {
        name: String::new(),
        thumbnails: Some(keep),
        ..Default::default()
    };
    Ok(client.collections().update_collection(request).await?.into_inner())
}

pub async fn with_thumbnails(home: &Home) -> (Server, Client) {
    let (server, client) = home.serve("--model tiny.onnx").await;
    assert!(keep_thumbnails(&client, true).await.unwrap().thumbnails);
    (server, client)
}

pub async fn thumbnail(client: &Client, id: &str) -> Option<Vec<u8>> {
    let request = GetRequest { ids: vec![id.into()], thumbnails: true, ..Default::default() };
    let item = client.image_search().get(request).await.unwrap().into_inner().items.pop();
    item.map(|item| item.thumbnail.into())
}

pub async fn groups(
    client: &Client,
    radius: Option<u32>,
    filter: &str,
) -> Vec<(Kind, Vec<String>)> {
    let request =
        FindDuplicatesRequest { max_distance: radius, filter: filter.into(), ..Default::default() };
    whole_groups(client, request).await.into_iter().map(|group| (group.kind(), group.ids)).collect()
}

async fn whole_groups(client: &Client, request: FindDuplicatesRequest) -> Vec<DuplicateGroup> {
    let steps: Vec<_> = client.find_duplicates(request).await.unwrap().try_collect().await.unwrap();
    assert!(steps.is_sorted_by_key(|step| step.progress) && steps.last().unwrap().progress == 1.0);
    steps.into_iter().flat_map(|step| step.groups).collect()
}

fn group(kind: Kind, ids: &str) -> (Kind, Vec<String>) {
    (kind, ids.split(' ').map(String::from).collect())
}

async fn skipping(client: &Client, batches: Vec<Vec<Item>>) -> Vec<InsertResponse> {
    let request = |items| InsertRequest { items, skip_copies: true, ..Default::default() };
    let requests = futures::stream::iter(Vec::from_iter(batches.into_iter().map(request)));
    client.insert(requests).await.unwrap().try_collect().await.unwrap()
}

pub fn edited(seed: u64, edit: Edit) -> Vec<u8> {
    edit.apply(&draw(seed)).to_jpeg(80)
}

#[tokio::test]
async fn a_thumbnail_is_kept_if_asked_for_has_no_metadata_and_goes_with_its_item() {
    let home = Home::with_model();
    let (server, client) = home.serve("--model tiny.onnx").await;
    insert(&client, "", [pictured("before", photo(0))]).await;
    keep_thumbnails(&client, true).await.unwrap();
    let mut commented = photo(0);
    commented.splice(2..2, *b"\xff\xfe\x00\x08secret");
    insert(&client, "", [pictured("after", commented)]).await;

    assert_eq!(thumbnail(&client, "before").await, Some(Vec::new()));
    let jpeg = thumbnail(&client, "after").await.unwrap();
    let decoded = image::load_from_memory(&jpeg).unwrap();
    assert_eq!((decoded.width(), decoded.height()), (224, 168));
    assert!(!jpeg.windows(6).any(|bytes| bytes == b"secret"));
    let items = everything(&client).await;
    assert!(items[0].content == items[1].content && items[0].thumbnail.is_empty());

    let update = AttributeUpdate {
        id: "after".into(),
        attributes: with(coded(0, 0), json!({"a": 1})).attributes,
    };
    let request = SetAttributesRequest {
        collection: String::new(),
        items: vec![update],
        ..Default::default()
    };
    client.image_search().set_attributes(request).await.unwrap();
    drop(server);
    let (_server, client) = home.serve("--model tiny.onnx").await;
    assert_eq!(thumbnail(&client, "after").await, Some(jpeg));

    insert(&client, "", [coded("after", 1)]).await;
    assert_eq!(thumbnail(&client, "after").await, Some(Vec::new()));
    delete(&client, &["after"], "").await.unwrap();
    assert_eq!(thumbnail(&client, "after").await, None);
}

#[tokio::test]
async fn groups_are_of_three_kinds_with_the_best_file_first_whatever_the_names() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    let files = [
        photo(0),
        edited(0, Edit::Halved),
        edited(0, Edit::Cropped),
        photo(1),
        edited(1, Edit::Grey),
        edited(1, Edit::Captioned),
    ];
    for names in [["a", "b", "c", "d", "e", "f"], ["f", "e", "d", "c", "b", "a"]] {
        let items = names.iter().zip(&files).map(|(id, file)| pictured(id, file.clone()));
        insert(&client, "", items).await;
        let [a, half, part, b, grey, captioned] = names;
        let expected = [
            group(Kind::Copy, &format!("{a} {half}")),
            group(Kind::Edit, &format!("{a} {part}")),
            group(Kind::Edit, &format!("{b} {captioned} {grey}")),
        ];
        let found = groups(&client, Some(64), "").await;
        assert!(found.len() == 4 && expected.iter().all(|e| found.contains(e)), "{found:?}");
        // Within this radius all are similar, but those that are known to be more are left out.
        let (kind, ids) = &found[3];
        let has = |id: &str| ids.iter().any(|other| other == id);
        assert!(*kind == Kind::Similar && has(a) && has(b) && !has(half), "{found:?}");
        assert!(!has(if ids[0] == a { part } else { grey }), "{found:?}");
    }

    let copies = whole_groups(&client, Default::default()).await.remove(0);
    let sizes = Vec::from_iter(copies.sources.iter().map(|s| (s.width, s.height, s.size_bytes)));
    assert_eq!(sizes, [(384, 288, files[0].len() as u64), (192, 144, files[1].len() as u64)]);
    assert_eq!(copies.scores, [1.0, 1.0]);
}

#[tokio::test]
async fn against_another_collection_only_the_pairs_between_the_two_count() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    let codes = Some(create_collection_request::Codes::Model("tiny".into()));
    let train = CreateCollectionRequest {
        name: "train".into(),
        codes,
        thumbnails: true,
        ..Default::default()
    };
    client.collections().create_collection(train).await.unwrap();
    let half = |id, seed| pictured(id, edited(seed, Edit::Halved));
    insert(&client, "", [half("leaked", 0), pictured("new", photo(2)), half("new-too", 2)]).await;
    let part = pictured("part", edited(0, Edit::Cropped));
    insert(&client, "train", [pictured("whole", photo(0)), part, half("x", 1), half("y", 1)]).await;

    let against = |name: &str| FindDuplicatesRequest { against: name.into(), ..Default::default() };
    let found = whole_groups(&client, against("train")).await;
    let found = Vec::from_iter(found.into_iter().map(|group| (group.kind(), group.ids)));
    let verified = Vec::from_iter(found.into_iter().filter(|(kind, _)| *kind != Kind::Similar));
    assert_eq!(verified, [group(Kind::Copy, "leaked whole"), group(Kind::Edit, "leaked part")]);

    create(&client, "codes").await.unwrap();
    let mut service = client.image_search();
    refused(service.find_duplicates(against("codes")).await, Code::FailedPrecondition, "models");
    refused(service.find_duplicates(against("default")).await, Code::InvalidArgument, "itself");
}

#[tokio::test]
async fn groups_are_those_of_a_naive_join_so_chains_do_not_merge() {
    let home = Home::new();
    let (_server, client) = home.serve("--model none --seal-bytes 40k").await;
    create(&client, "").await.unwrap();
    refused(keep_thumbnails(&client, true).await, Code::InvalidArgument, "codes only");
    assert_eq!(groups(&client, None, "").await, []);

    // A walk of one bit at a time, now and then starting anew.
    let (mut rng, mut code) = (rand_chacha::ChaCha8Rng::seed_from_u64(8), 0u64);
    let mut items = std::collections::BTreeMap::new();
    for _ in 0..10 {
        let batch = Vec::from_iter((0..700).map(|_| {
            code = if rng.random_bool(0.2) {
                rng.random()
            } else {
                code ^ 1 << rng.random_range(0..64)
            };
            let (id, kept) = (rng.random_range(0..20_000).to_string(), rng.random_bool(0.8));
            items.insert(id.clone(), (code, kept));
            with(coded(id, code), json!({"kept": kept}))
        }));
        insert(&client, "", batch).await;
    }

    for (radius, filter) in [(0, ""), (3, ""), (3, "kept = true"), (20, "")] {
        let (mut taken, mut expected) = (BTreeSet::new(), Vec::new());
        let items =
            Vec::from_iter(items.iter().filter(|(_, (_, kept))| *kept || filter.is_empty()));
        for (place, &(id, (code, _))) in items.iter().enumerate() {
            if !taken.contains(id) {
                let near = items[place..]
                    .iter()
                    .filter(|(_, (other, _))| (code ^ other).count_ones() <= radius);
                let ids = Vec::from_iter(
                    near.filter(|(id, _)| taken.insert(*id)).map(|(id, _)| id.to_string()),
                );
                expected.extend((ids.len() > 1).then_some((Kind::Similar, ids)));
            }
        }
        assert!(groups(&client, Some(radius), filter).await == expected, "{radius}, {filter:?}");
    }
}

#[tokio::test]
async fn a_crowd_of_equal_codes_is_one_group_in_replies_that_a_stock_client_takes() {
    let home = Home::new();
    let (_server, client) = home.serve("--model none").await;
    create(&client, "").await.unwrap();
    let ids = Vec::from_iter((0..6000).map(|n| format!("{n:01000}")));
    insert(&client, "", ids.iter().map(|id| coded(id, 7))).await;
    assert!(groups(&client, None, "").await == [(Kind::Similar, ids)]);
}

#[tokio::test]
async fn an_insert_skips_copies_of_stored_and_of_earlier_pictures_but_no_replacement() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    insert(&client, "", [pictured("a", photo(0)), pictured("x", photo(5))]).await;
    let skipping = async |batches: Vec<Vec<(&str, Vec<u8>)>>| {
        let items = |batch: Vec<(&str, _)>| {
            batch.into_iter().map(|(id, file)| pictured(id, file)).collect()
        };
        skipping(&client, batches.into_iter().map(items).collect()).await
    };

    let half = |seed| edited(seed, Edit::Halved);
    let answers = skipping(vec![
        vec![("bad", vec![1]), ("a2", half(0)), ("b", photo(1)), ("b2", half(1))],
        vec![("b3", half(1)), ("x", half(0)), ("was-x", photo(5))],
    ])
    .await;
    let copies = answers.iter().flat_map(|answer| &answer.copies);
    let copies = Vec::from_iter(copies.map(|copy| (copy.index, &*copy.id, &*copy.copy_of)));
    assert_eq!(copies, [(1, "a2", "a"), (3, "b2", "b"), (0, "b3", "b")]);
    assert_eq!((answers[0].stored, answers[1].stored), (1, 2));
    let ids = Vec::from_iter(everything(&client).await.into_iter().map(|item| item.id));
    assert_eq!(ids, ["a", "b", "was-x", "x"]);

    keep_thumbnails(&client, false).await.unwrap();
    let answers = skipping(vec![vec![("c", photo(2))]]).await;
    failed(&answers[0].errors[0].error, Code::FailedPrecondition, "--thumbnails true");
}

#[tokio::test]
async fn a_better_file_replaces_a_worse_one_whichever_came_first_and_an_edit_replaces_nothing() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    let small = with(pictured("small", edited(0, Edit::Halved)), json!({"tag": "old", "n": 1}));
    let middling = pictured("middling", draw(0).to_jpeg(60));
    let best = with(pictured("best", photo(0)), json!({"n": 2}));
    let grey = pictured("grey", edited(0, Edit::Grey));
    let stored = async || {
        let items = everything(&client).await;
        delete(&client, &["small", "middling", "best", "grey"], "").await.unwrap();
        Vec::from_iter(items.into_iter().map(|item| (item.id, to_json(item.attributes).into())))
    };
    let merged = [("best".into(), json!({"tag": "old", "n": 2})), ("grey".into(), json!({}))];

    let later = vec![middling.clone(), grey.clone(), best.clone()];
    let answers = skipping(&client, vec![vec![small.clone()], later]).await;
    let replaced = ReplacedCopy { index: 2, id: "best".into(), replaced_id: "small".into() };
    let skipped = SkippedCopy { index: 0, id: "middling".into(), copy_of: "best".into() };
    assert_eq!((&answers[1].replaced, &answers[1].copies), (&vec![replaced], &vec![skipped]));
    assert_eq!((answers[1].stored, stored().await), (2, merged.to_vec()));

    let answers = skipping(&client, vec![vec![grey, best], vec![small, middling]]).await;
    assert_eq!((answers[1].stored, answers[1].copies.len()), (0, 2));
    assert_eq!(stored().await, [("best".into(), json!({"n": 2})), merged[1].clone()]);
}

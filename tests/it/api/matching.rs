//! `Match`.

use lookalike::client::Client;
use lookalike::picture::Picture;
use lookalike::picture::sketch::{Edit, draw};
use lookalike::wire::v1::duplicate_group::Kind;
use lookalike::wire::v1::*;
use serde_json::json;
use tonic::{Code, Status};

use super::duplicates::{edited, keep_thumbnails, with_thumbnails};
use crate::support::process::Home;
use crate::support::requests::*;

fn of(files: impl IntoIterator<Item = Vec<u8>>) -> MatchRequest {
    MatchRequest { images: files.into_iter().map(Into::into).collect(), ..Default::default() }
}

async fn matched(client: &Client, request: MatchRequest) -> Result<Vec<MatchResult>, Status> {
    Ok(client.image_search().r#match(request).await?.into_inner().results)
}

fn verdicts(result: &MatchResult) -> Vec<(&str, Kind)> {
    result.matches.iter().map(|found| (&*found.id, found.kind())).collect()
}

#[tokio::test]
async fn each_picture_gets_its_copies_then_its_edits_or_nothing_or_its_own_error() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    let part = with(pictured("part", edited(0, Edit::Cropped)), json!({"banned": true}));
    let others = [pictured("whole", photo(0)), pictured("other", photo(12)), coded("bare", 1)];
    insert(&client, "", others.into_iter().chain([part])).await;

    let half = edited(0, Edit::Halved);
    let results = matched(&client, of([half.clone(), vec![1], photo(1)])).await.unwrap();
    assert_eq!(verdicts(&results[0]), [("whole", Kind::Copy), ("part", Kind::Edit)]);
    failed(&results[1].error, Code::InvalidArgument, "not a picture");
    assert!(results[2].matches.is_empty() && results[2].error.is_none());

    let [copy, edit] = &results[0].matches[..] else { unreachable!() };
    assert!(copy.score == 1.0 && (0.9..=1.0).contains(&edit.score) && !edit.mirrored);
    assert!((edit.query_region.unwrap().left - 0.1).abs() < 0.02);
    assert!(edit.item_region.unwrap().left < 0.02);
    let width = |source: &Option<Source>| source.as_ref().unwrap().width;
    assert_eq!((width(&results[0].source), width(&copy.source)), (192, 384));

    let filtered = MatchRequest { filter: "banned = true".into(), ..of([half.clone()]) };
    assert_eq!(verdicts(&matched(&client, filtered).await.unwrap()[0]), [("part", Kind::Edit)]);
    let first = MatchRequest { k: 1, ..of([half]) };
    assert_eq!(verdicts(&matched(&client, first).await.unwrap()[0]), [("whole", Kind::Copy)]);

    refused(matched(&client, of(vec![vec![]; 101])).await, Code::InvalidArgument, "at most 100");
    refused(
        matched(&client, MatchRequest { k: 101, ..of([]) }).await,
        Code::InvalidArgument,
        "100",
    );
    keep_thumbnails(&client, false).await.unwrap();
    refused(matched(&client, of([])).await, Code::FailedPrecondition, "--thumbnails true");
}

#[tokio::test]
async fn an_inset_is_found_though_the_code_of_the_whole_leads_elsewhere() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    let (host, inset) = (draw(4), Edit::Halved.apply(&draw(0)));
    let upload = Picture::from_fn(384, 288, |x, y| match (x, y) {
        (170..362, 120..264) => inset.pixel(x - 170, y - 120),
        _ => host.pixel(x, y),
    });
    let request = EncodeRequest { images: vec![upload.to_png().into()], ..Default::default() };
    let encoded = client.image_search().encode(request).await.unwrap().into_inner();
    let Some(encode_result::Outcome::Code(code)) = &encoded.results[0].outcome else { panic!() };
    let code = u64::from_be_bytes(code[..].try_into().unwrap());
    insert(&client, "", (0..30).map(|n| coded(n, code)).chain([pictured("it", photo(0))])).await;

    let results = matched(&client, of([upload.to_png()])).await.unwrap();
    assert_eq!(verdicts(&results[0]), [("it", Kind::Edit)]);
}

#[tokio::test]
async fn matches_that_do_not_fit_in_the_reply_fail_their_picture_alone() {
    let home = Home::with_model();
    let (_server, client) = with_thumbnails(&home).await;
    let file = Edit::Halved.apply(&Edit::Halved.apply(&draw(0))).to_png();
    let large =
        |n: u32| with(pictured(&n.to_string(), file.clone()), json!({"a": "a".repeat(59_000)}));
    insert(&client, "", (0..40).map(large)).await;
    let request = MatchRequest { k: 100, ..of([file.clone(), file.clone(), photo(1)]) };
    let results = matched(&client, request).await.unwrap();
    assert!(results[0].matches.len() == 40 && results[2].error.is_none());
    failed(&results[1].error, Code::InvalidArgument, "lower k");
}

#[tokio::test]
async fn a_list_of_pdq_hashes_matches_in_any_orientation_but_never_a_blank_picture() {
    let home = Home::new();
    let (_server, client) = home.serve("--model pdq").await;
    let blank = Picture::from_fn(64, 64, |_, _| [9; 3]).to_png();
    let request =
        EncodeRequest { images: vec![photo(0).into(), blank.clone().into()], ..Default::default() };
    let encoded = client.image_search().encode(request).await.unwrap().into_inner().results;
    assert_eq!((encoded[0].orientations.len(), encoded[1].quality), (7, Some(0)));
    let listed = ["banned", "blank"].into_iter().zip(encoded).map(|(id, result)| {
        let Some(encode_result::Outcome::Code(code)) = result.outcome else { panic!() };
        Item { id: id.into(), content: Some(item::Content::Code(code)), ..Default::default() }
    });
    insert(&client, "", listed).await;

    let picture = draw(0);
    let turned = Picture::from_fn(288, 384, |x, y| picture.pixel(y, 287 - x)).to_jpeg(80);
    let results = matched(&client, of([turned, edited(0, Edit::Mirrored), photo(1), blank]));
    let results = results.await.unwrap();
    for (result, mirrored) in results.iter().zip([false, true]) {
        assert_eq!(verdicts(result), [("banned", Kind::Edit)]);
        assert_eq!((result.matches[0].mirrored, result.matches[0].item_region), (mirrored, None));
    }
    assert!(results[2].matches.is_empty() && results[3].matches.is_empty());
}

#[tokio::test]
async fn an_item_with_no_thumbnail_is_a_copy_of_the_very_same_file_and_otherwise_in_doubt() {
    let home = Home::with_model();
    let (_server, client) = home.serve("--model tiny.onnx").await;
    insert(&client, "", [pictured("bare", photo(0))]).await;
    keep_thumbnails(&client, true).await.unwrap();
    let files = [photo(0), draw(0).to_jpeg(70), photo(1)];
    let [same, near, far] = &matched(&client, of(files)).await.unwrap()[..] else { panic!() };
    assert!(verdicts(same) == [("bare", Kind::Copy)] && same.unverified_ids.is_empty());
    assert!(near.matches.is_empty() && near.unverified_ids == ["bare"]);
    assert!(far.matches.is_empty() && far.unverified_ids.is_empty());
}

//! What each route answers.

use lookalike::client::Client;
use lookalike::picture::sketch;
use lookalike::wire::to_json;
use lookalike::wire::v1::{GetRequest, SearchRequest};
use serde_json::{Value, json};

use super::serve;
use crate::support::requests::*;

fn ids(entries: &Value) -> Vec<&str> {
    entries.as_array().unwrap().iter().map(|entry| entry["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_search_gives_the_hits_of_grpc_page_by_page() {
    let (_home, server, http) = serve("");
    let client = Client::connect(&server.url).await.unwrap();
    let item = |n| with(pictured(&format!("p{n}"), photo(n)), json!({"n": n, "tags": ["a"]}));
    insert(&client, "", (0..12).map(item)).await;

    let request = SearchRequest { filter: "n > 2".into(), k: 100, ..like(photo(4)) };
    let hits = search(&client, request).await.unwrap().hits.into_iter();
    let expected: Vec<_> = hits
        .map(|h| json!({"id": h.id, "distance": h.distance, "attributes": to_json(h.attributes)}))
        .collect();
    assert_eq!(expected.len(), 9);
    let first = http.send("POST /v1/search?k=5&filter=n+%3E+2", &photo(4)).json();
    assert_eq!(first["hits"], json!(expected[..5]));
    assert!(first["milliseconds"].as_f64().unwrap() > 0.0);
    let token = first["next_page_token"].as_str().unwrap();
    let rest = format!("POST /v1/search?k=5&filter=n+%3E+2&page_token={token}");
    let rest = http.send(&rest, &photo(4)).json();
    assert_eq!((&rest["hits"], &rest["next_page_token"]), (&json!(expected[5..]), &json!("")));

    let code = http.ask("GET /v1/item?id=p4").json()["code"].as_str().unwrap().to_owned();
    let equal = http.ask(&format!("GET /v1/search?code={code}&max_distance=0")).json();
    assert_eq!(ids(&equal["hits"]), ["p4"]);
    let others = http.ask("GET /v1/search?id=p4&k=100").json();
    assert!(ids(&others["hits"]).len() == 11 && !ids(&others["hits"]).contains(&"p4"));
    assert!(
        http.send("POST /v1/search?rerank=true", &photo(4)).json()["hits"][0]["score"].is_f64()
    );

    let page = http.ask("GET /v1/items?id_prefix=p1&page_size=2").json();
    assert_eq!(ids(&page["items"]), ["p1", "p10"]);
    let token = page["next_page_token"].as_str().unwrap();
    let page = http.ask(&format!("GET /v1/items?id_prefix=p1&page_token={token}")).json();
    assert_eq!(ids(&page["items"]), ["p11"]);
    assert_eq!(ids(&http.ask("GET /v1/items?filter=n=7").json()["items"]), ["p7"]);
}

#[test]
fn an_id_replaces_its_item_but_a_name_never_replaces_another_file() {
    let (_home, _server, http) = serve("");
    let add =
        |query: &str, seed| http.send(&format!("POST /v1/items?{query}"), &photo(seed)).json();
    let odd = "id=a%2Bb+%26%2F%C3%A9";
    assert_eq!(add(&format!("{odd}&attributes=%7B%22n%22:1%7D"), 1)["replaced"], false);
    assert_eq!(add(odd, 2)["replaced"], true);
    let item = http.ask(&format!("GET /v1/item?{odd}")).json();
    assert_eq!((&item["id"], &item["attributes"]), (&json!("a+b &/é"), &json!({})));

    let first = add("name=cat.jpg&attributes=%7B%22n%22:1,%22m%22:1%7D", 1);
    let (other, again) =
        (add("name=cat.jpg", 2), add("name=cat.jpg&attributes=%7B%22m%22:2%7D", 1));
    assert!(other["id"] != first["id"] && other["replaced"] == false);
    assert!(again["id"] == first["id"] && again["replaced"] == true);
    let item = http.ask(&format!("GET /v1/item?id={}", first["id"].as_str().unwrap())).json();
    assert_eq!(item["attributes"], json!({"n": 1, "m": 2}));
    assert_eq!(http.ask("GET /v1/collections").json()["collections"][0]["count"], 3);
}

#[tokio::test]
async fn once_thumbnails_are_on_they_are_served_and_tell_copies() {
    let (_home, server, http) = serve("");
    http.send("POST /v1/items?id=early", &photo(0)).json();
    http.ask("GET /v1/thumbnail?id=early").refused(404, "no thumbnail");
    http.send("POST /v1/items?id=x&skip_copies=true", &photo(0)).refused(400, "does not keep");
    assert_eq!(http.ask("GET /v1/collection").json()["thumbnails"], false);
    assert_eq!(http.ask("PATCH /v1/collection?thumbnails=true").json()["thumbnails"], true);

    http.send("POST /v1/items?id=a", &photo(1)).json();
    let thumbnail = http.ask("GET /v1/thumbnail?id=a");
    assert!(thumbnail.head.contains("content-type: image/jpeg"));
    let request = GetRequest { ids: vec!["a".into()], thumbnails: true, ..Default::default() };
    let kept = Client::connect(&server.url).await.unwrap().image_search().get(request).await;
    assert_eq!(thumbnail.body, kept.unwrap().get_ref().items[0].thumbnail);

    let copy = sketch::draw(1).to_jpeg(60);
    let skipped = http.send("POST /v1/items?id=b&skip_copies=true", &copy).json();
    assert_eq!((&skipped["stored"], &skipped["copy_of"]), (&json!(false), &json!("a")));
    http.send("POST /v1/items?id=b", &copy).json();
    let lines = http.ask("POST /v1/duplicates").text();
    let reports: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(reports.last().unwrap()["progress"], 1.0);
    let mut groups = reports.iter().flat_map(|report| report["groups"].as_array().unwrap());
    assert_eq!(groups.find(|group| group["kind"] == "copy").unwrap()["ids"], json!(["a", "b"]));

    let mirrored = sketch::Edit::Mirrored.apply(&sketch::draw(1)).to_jpeg(80);
    let found = &http.send("POST /v1/match?k=1", &mirrored).json()["matches"];
    assert_eq!((&found[0]["kind"], &found[0]["mirrored"]), (&json!("edit"), &json!(true)));
    assert_eq!((&found[0]["item_region"]["right"], &found[1]), (&json!(1.0), &Value::Null));
    http.send("POST /v1/match", b"text").refused(400, "not a picture");
    let better = http.send("POST /v1/items?id=c&skip_copies=true", &sketch::draw(1).to_png());
    assert_eq!(better.json()["replaced_copies"], json!(["a"]));
    http.metric_reaches(r#"lookalike_requests_total{method="FindDuplicates",code="OK"} 1"#);
}

#[test]
fn a_mistake_is_refused_by_name() {
    let (_home, _server, http) = serve("");
    http.send("POST /v1/items?id=a", &photo(1)).json();
    for (request, status, saying) in [
        ("GET /v1/search?id=a&radius=3", 400, r#"no parameter "radius"; this route takes"#),
        ("GET /v1/search?id=a&k=-1", 400, r#"k is "-1""#),
        ("GET /v1/search?id=a&k=1&k=2", 400, "twice"),
        ("GET /v1/search?id=%FF", 400, "UTF-8"),
        ("GET /v1/search?id=a&code=00", 400, "only one"),
        ("GET /v1/search?code=xyz", 400, "hexadecimal"),
        ("GET /v1/search?id=b", 404, r#"no item "b""#),
        ("POST /v1/search", 400, "give an image"),
        ("GET /v1/items?collection=other", 404, "other"),
        ("GET /v1/item", 400, "the id is empty"),
        ("GET /v1/thumbnail?id=b", 404, r#"no item "b""#),
        ("POST /v1/items", 400, "an id or a name"),
        ("POST /v1/items?id=b&attributes=[]", 400, "attributes is"),
        ("POST /v1/items?id=b&attributes=%7B%22n%22:null%7D", 400, "is null"),
        ("POST /v1/duplicates?filter=colour=1", 400, "colour"),
        ("GET /v1/duplicates", 405, "does not take GET"),
        ("GET /v1/nothing", 404, "no such route"),
    ] {
        http.ask(request).refused(status, saying);
    }
    http.send("POST /v1/items?id=b", b"%PDF-1.7").refused(400, "PDF");
    http.metric_reaches(r#"lookalike_requests_total{method="Search",code="NOT_FOUND"} 1"#);
}

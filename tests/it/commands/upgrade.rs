//! Stores and backups that earlier releases wrote.

use serde_json::json;

use super::ids;
use crate::support::fixtures::{check_answers, fixture};
use crate::support::process::Home;

#[test]
fn the_commands_read_and_write_a_store_and_a_backup_of_format_1() {
    let (fixtures, home) = (fixture("format-1"), Home::new());
    home.copy_fixture("format-1/store", "data");
    home.ok(&format!("restore '{}' --data restored", fixtures.join("backup.tar").display()));
    let expected = std::fs::read_to_string(fixtures.join("items.jsonl")).unwrap();

    for data in ["data", "restored"] {
        let run = |line: &str| home.json(&format!("{line} --data {data}"));
        assert_eq!(home.ok(&format!("export - -c current --data {data}")).out, expected);
        assert_eq!(run("get shoe-3 -c current")[0]["attributes"], json!({"price": 99.5}));
        assert_eq!(
            ids(&run("list -c current --filter 'tags:red AND price < 9 AND new = true'")),
            ["shoe-4", "shoe-8"]
        );
        assert_eq!(run("collection show tied")[0]["count"], 600);
        assert_eq!(ids(&run("search --code f0f0 -k 2 -c tied")), ["1", "10"]);
        assert_eq!(
            run(&format!("search '{}' -c pictures", fixtures.join("picture.png").display()))[0]["distance"],
            0
        );
        run("collection set pictures --thumbnails true");
        let again =
            format!("add '{}' -c pictures --skip-copies", fixtures.join("picture.png").display());
        assert_eq!(run(&again)[0]["copy_of"], "picture.png");
        assert_eq!(run("collection list").len(), 3);
    }
}

#[tokio::test]
async fn every_item_attribute_thumbnail_alias_and_search_result_is_as_that_release_gave_it() {
    let home = Home::new();
    for name in ["stopped", "killed"] {
        home.copy_fixture(&format!("format-1-pictures/{name}"), name);
        home.ok(&format!("verify --data {name}"));
    }
    let backup = fixture("format-1-pictures/backup.tar");
    home.ok(&format!("restore '{}' --data restored", backup.display()));

    for (data, answers) in [("stopped", "stopped"), ("killed", "killed"), ("restored", "killed")] {
        let answers = format!("format-1-pictures/{answers}.jsonl");
        let check = async |data: &str| {
            let (server, client) = home.serve(&format!("--data {data}")).await;
            // The server makes this one, which the fixtures lack.
            let name = "default".into();
            let request =
                lookalike::wire::v1::DeleteCollectionRequest { name, ..Default::default() };
            client.delete_collection(request).await.unwrap();
            check_answers(&client, &answers).await;
            drop(server);
        };
        check(data).await;
        home.ok(&format!("compact --data {data}"));
        home.ok(&format!("backup new.tar --data {data}"));
        home.ok(&format!("restore new.tar --data {data}-again"));
        check(&format!("{data}-again")).await;
    }
}

#[test]
fn items_of_format_1_get_every_verdict_without_being_added_again() {
    let home = Home::new();
    home.copy_fixture("format-1-pictures/stopped", "data");
    let groups = home.json("duplicates -c photos --max-distance 48");
    let of_kind = |kind| {
        Vec::from_iter(
            groups.iter().filter(|group| group["kind"] == kind).map(|group| &group["ids"]),
        )
    };
    assert_eq!(of_kind("copy"), [&json!(["original", "half"])]);
    let [edit] = of_kind("edit")[..] else { panic!("{groups:?}") };
    assert!([json!(["original", "crop"]), json!(["crop", "original"])].contains(edit));
    assert!(!of_kind("similar").is_empty());
}

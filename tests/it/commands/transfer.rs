//! `import` and `export`.

use serde_json::{Value, json};

use super::ids;
use crate::support::process::Home;

fn imported(name: &str, contents: impl AsRef<[u8]>, options: &str) -> Vec<Value> {
    let home = Home::new();
    home.write(name, contents);
    home.ok(&format!("import {name} {options}"));
    home.json("list")
}

fn refused(name: &str, contents: impl AsRef<[u8]>, saying: &str) {
    let home = Home::new();
    home.write(name, contents);
    home.fails(&format!("import {name}"), saying);
}

fn npy(dtype: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

#[test]
fn awkward_items_survive_every_format_and_no_cell_is_a_formula() {
    let items = [
        json!({"id": " a,\"b\"\n", "code": "0010", "attributes": {"zip": "007", "n": -1.5, "id": "x", "a:list": "y"}}),
        json!({"id": "'=1", "code": "1e10", "attributes": {"n": "12", "N": true, "t": "", "count": "5", "big": 1e15 as u64}}),
        json!({"id": "=cmd()", "code": "fff0", "attributes": {"t": "@SUM(A1)", "@": " ", "l": ["-a", "b|c"], "e": [], "small": 1e-7}}),
        json!({"id": "ü", "code": "0000", "attributes": {}}),
    ];
    let home = Home::new();
    let lines: String = items.iter().map(|item| format!("{item}\n")).collect();
    assert!(home.run_with_input("import - --bits 12", &lines).status.success());
    for format in ["csv", "jsonl", "npy"] {
        home.ok(&format!("export out.{format}"));
        home.ok(&format!("import out.{format} --bits 12 -c {format}"));
        assert_eq!(home.json(&format!("list -c {format}")), items, "{format}");
    }
    let mut table =
        csv::ReaderBuilder::new().has_headers(false).from_path(home.path("out.csv")).unwrap();
    let cells: Vec<String> = table.deserialize::<Vec<String>>().flat_map(Result::unwrap).collect();
    assert!(
        cells.iter().all(|cell| cell == "-1.5" || !cell.starts_with(['=', '+', '-', '@'])),
        "{cells:?}"
    );
}

#[test]
fn a_csv_as_a_spreadsheet_saves_it_reads_as_the_clean_one() {
    let clean = imported(
        "a.csv",
        "id,code,price,zip,new\na,00ff,1.5,01234,true\nb,0a0b,20,99999,false\n",
        "",
    );
    assert_eq!(clean[0]["attributes"], json!({"price": 1.5, "zip": "01234", "new": true}));
    let saved = "\u{feff}Stock list;;;;\r\n\r\nID;Code;price;zip;new\r\na;0x00FF;1,5;01234;TRUE\r\n;;;;\r\nb; 0A0B ;20;99999;FALSE\r\n";
    assert_eq!(imported("A.CSV", saved, ""), clean);
    refused(
        "a.csv",
        "id;code;price\na;00;1,234\n",
        "line 2: \"1,234\" may have a thousands separator",
    );
    for cells in ["1.200", "1 200", "1,5\nb;00;1.200"] {
        refused("a.csv", format!("id;code;price\na;00;{cells}\n"), "thousands");
    }
    let gappy = imported(
        "a.csv",
        "id, code, price, host\n a, 00, 1.250, 192.168.100.1\nb, 01, #N/A, 10.100.100.2\n",
        "",
    );
    assert_eq!(
        gappy[0],
        json!({"id": "a", "code": "00", "attributes": {"price": 1.25, "host": "192.168.100.1"}})
    );
    assert_eq!(gappy[1]["attributes"], json!({"host": "10.100.100.2"}));
    refused("a.csv", "id,code,price\na,00,\"1,234.50\"\n", "thousands");
}

#[test]
fn a_bad_line_is_named_and_the_others_are_stored() {
    let home = Home::new();
    home.ok("collection create default --bits 16");
    home.write("a.jsonl", "{\"id\": 1, \"code\": \"0001\"}\n\nnot json\n{\"id\": \"b\", \"code\": \"01\"}\n{\"ID\": \"c\", \"code\": \"0002\", \"x\": 1}");
    let printed = home.fails("import a.jsonl", "2 lines could not be imported");
    assert!(
        printed.err.contains("line 3: it is not one JSON object")
            && printed.err.contains("line 4: the code is 1 bytes")
    );
    assert_eq!(ids(&home.json("list")), ["1", "c"]);
}

#[test]
fn numpy_arrays_of_bytes_bits_and_integers_give_the_same_codes() {
    let packed = imported(
        "a.npy",
        npy("|u1", "(2, 8)", &[128, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0, 0]),
        "",
    );
    assert_eq!(packed[0], json!({"id": "0", "code": "8000000000000003", "attributes": {}}));
    let bits: Vec<_> = (0..128).map(|bit| u8::from([0, 62, 63].contains(&bit))).collect();
    assert_eq!(imported("a.npy", npy("|b1", "(2, 64)", &bits), ""), packed);
    assert_eq!(imported("a.npy", npy("|u1", "(2, 64)", &bits), "--bits 64"), packed);
    assert_eq!(
        imported("a.npy", npy("<u8", "(2,)", bytemuck::bytes_of(&[1_u64 << 63 | 3, 0])), ""),
        packed
    );
    refused("a.npy", npy("|u1", "(2, 64)", &bits), "only zeros and ones");
    refused("a.npy", npy("<f4", "(1, 2)", &[0; 8]), "numpy.packbits");
    refused("a.npy", npy("|u1", "(900, 8)", &[7; 16]), "cut short");
}

#[test]
fn row_numbers_and_a_short_list_of_ids_cannot_mislabel_codes() {
    let home = Home::new();
    home.write("a.npy", npy("|u1", "(2, 1)", &[7, 9]));
    home.write("one.txt", "x\n");
    home.write("two.txt", "x\r\ny\r\n\r\n");
    home.fails("import a.npy --ids one.txt", "1 ids for 2 codes");
    home.ok("import a.npy --ids two.txt");
    home.fails("import a.npy", "give --ids or --id-prefix");
    home.ok("import a.npy --id-prefix row-");
    assert_eq!(ids(&home.json("list")), ["row-0", "row-1", "x", "y"]);
}

//! Attributes as terms: byte strings whose order makes every comparison a range.
//!
//! A term is the attribute's name, a zero byte, a letter for the kind of value, and the value. A
//! list is one term for each element.

use std::collections::BTreeMap;

use crate::domain::filter::Literal;
use crate::domain::{Attributes, Value};

const TEXT: u8 = b't';
const NUMBER: u8 = b'n';
const FLAG: u8 = b'f';
const ELEMENT: u8 = b'l';
const EMPTY_LIST: u8 = b'e';

/// Calls `visit` with each term of the attributes, a list's in its own order.
pub(super) fn for_each(attributes: &Attributes, mut visit: impl FnMut(Vec<u8>)) {
    for (name, value) in attributes.values() {
        let mut visit = |kind, value: &[u8]| visit(term(name, kind, value));
        match value {
            Value::Text(text) => visit(TEXT, text.as_bytes()),
            Value::Number(number) => visit(NUMBER, &ordered(*number)),
            Value::Flag(flag) => visit(FLAG, &[u8::from(*flag)]),
            Value::List(texts) if texts.is_empty() => visit(EMPTY_LIST, &[]),
            Value::List(texts) => texts.iter().for_each(|text| visit(ELEMENT, text.as_bytes())),
        }
    }
}

pub(super) fn attributes(terms: impl Iterator<Item = Vec<u8>>) -> Attributes {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut values = BTreeMap::new();
    for term in terms {
        let end = term.iter().position(|&byte| byte == 0).expect("a term has a zero byte");
        let (name, kind, bytes) = (text(&term[..end]), term[end + 1], &term[end + 2..]);
        let value = values.entry(name).or_insert_with(|| match kind {
            TEXT => Value::Text(text(bytes)),
            NUMBER => Value::Number(unordered(bytemuck::pod_read_unaligned(bytes))),
            FLAG => Value::Flag(bytes == [1]),
            _ => Value::List(Vec::new()),
        });
        if let (Value::List(texts), ELEMENT) = (value, kind) {
            texts.push(text(bytes));
        }
    }
    Attributes::stored(values)
}

/// The terms that equal a literal: text matches both text and the elements of lists.
pub(super) fn equal_to(name: &str, literal: &Literal) -> Vec<Vec<u8>> {
    match literal {
        Literal::Text(text) => [TEXT, ELEMENT].map(|kind| term(name, kind, text.as_bytes())).into(),
        Literal::Number(number) => vec![term(name, NUMBER, &ordered(*number))],
        Literal::Flag(flag) => vec![term(name, FLAG, &[u8::from(*flag)])],
    }
}

/// Keys below and above every term with this name and the same kind as `like`.
pub(super) fn around_kind(name: &str, like: &[u8]) -> [Vec<u8>; 2] {
    let kind = like[name.len() + 1];
    [term(name, kind, &[]), term(name, kind + 1, &[])]
}

/// Keys below and above every element of a list with this name.
pub(super) fn around_elements(name: &str) -> [Vec<u8>; 2] {
    around_kind(name, &term(name, ELEMENT, &[]))
}

/// Keys below and above every term with this name.
pub(super) fn around_name(name: &str) -> [Vec<u8>; 2] {
    [term(name, 0, &[]), term(name, u8::MAX, &[])]
}

fn term(name: &str, kind: u8, value: &[u8]) -> Vec<u8> {
    [name.as_bytes(), &[0, kind], value].concat()
}

/// Bytes that order as the numbers do. Adding zero makes -0 the same as 0.
fn ordered(number: f64) -> [u8; 8] {
    let bits = (number + 0.0).to_bits();
    (if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }).to_be_bytes()
}

fn unordered(bytes: [u8; 8]) -> f64 {
    let bits = u64::from_be_bytes(bytes);
    f64::from_bits(if bits >> 63 == 1 { bits ^ 1 << 63 } else { !bits })
}

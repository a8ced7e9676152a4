//! Attributes as `google.protobuf.Struct`, and that as JSON.

use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Map, Value as Json};

use crate::domain::{Attributes, Error, Result, Value, excerpt};

pub(super) fn read(attributes: Option<Struct>) -> Result<Attributes> {
    let read_field = |(name, value): (String, prost_types::Value)| {
        let refusal = |what: &str| {
            Error::invalid(format!(
                "the attribute {} is {what}; use a string, a number, a boolean or a list of strings",
                excerpt(&name)
            ))
        };
        let text = |element: prost_types::Value| match element.kind {
            Some(Kind::StringValue(text)) => Ok(text),
            _ => Err(refusal("a list with something other than strings in it")),
        };
        let value = match value.kind {
            Some(Kind::StringValue(text)) => Value::Text(text),
            Some(Kind::NumberValue(number)) => Value::Number(number),
            Some(Kind::BoolValue(flag)) => Value::Flag(flag),
            Some(Kind::ListValue(list)) => {
                Value::List(list.values.into_iter().map(text).collect::<Result<_>>()?)
            }
            Some(Kind::StructValue(_)) => return Err(refusal("an object")),
            Some(Kind::NullValue(_)) | None => return Err(refusal("null")),
        };
        Ok((name, value))
    };
    let Some(attributes) = attributes else { return Ok(Attributes::default()) };
    Attributes::new(attributes.fields.into_iter().map(read_field).collect::<Result<_>>()?)
}

pub(super) fn write(attributes: Attributes) -> Option<Struct> {
    let write_value = |value| match value {
        Value::Text(text) => text.into(),
        Value::Number(number) => number.into(),
        Value::Flag(flag) => flag.into(),
        Value::List(texts) => {
            Vec::from_iter(texts.into_iter().map(prost_types::Value::from)).into()
        }
    };
    let values = attributes.into_values().into_iter();
    (values.len() > 0)
        .then(|| {
            values
                .map(|(name, value)| (name, write_value(value)))
                .collect::<std::collections::BTreeMap<_, _>>()
        })
        .map(|fields| Struct { fields })
}

/// Any object converts: it is the server that says which values it does not take.
pub fn from_json(object: Map<String, Json>) -> Struct {
    fn convert(json: Json) -> prost_types::Value {
        let kind = match json {
            Json::Null => Kind::NullValue(0),
            Json::Bool(flag) => Kind::BoolValue(flag),
            Json::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or(f64::NAN)),
            Json::String(text) => Kind::StringValue(text),
            Json::Array(list) => {
                Kind::ListValue(ListValue { values: list.into_iter().map(convert).collect() })
            }
            Json::Object(object) => Kind::StructValue(from_json(object)),
        };
        kind.into()
    }
    Struct { fields: object.into_iter().map(|(name, json)| (name, convert(json))).collect() }
}

/// Whole numbers come out without a fraction.
pub fn to_json(attributes: Option<Struct>) -> Map<String, Json> {
    fn convert(value: prost_types::Value) -> Json {
        match value.kind {
            Some(Kind::NullValue(_)) | None => Json::Null,
            Some(Kind::BoolValue(flag)) => flag.into(),
            Some(Kind::NumberValue(number)) if number as i64 as f64 == number => {
                (number as i64).into()
            }
            Some(Kind::NumberValue(number)) => number.into(),
            Some(Kind::StringValue(text)) => text.into(),
            Some(Kind::ListValue(list)) => list.values.into_iter().map(convert).collect(),
            Some(Kind::StructValue(object)) => to_json(Some(object)).into(),
        }
    }
    attributes
        .unwrap_or_default()
        .fields
        .into_iter()
        .map(|(name, value)| (name, convert(value)))
        .collect()
}

//! A query string, read by name. What no handler asks for is a mistake, and is refused.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::domain::{Error, Result, excerpt};

pub(super) struct Parameters {
    unread: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Parameters {
    pub fn parse(query: &str) -> Result<Self> {
        let mut unread = BTreeMap::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if unread.insert(decode(name)?, decode(value)?).is_some() {
                let name = excerpt(name);
                return Err(Error::invalid(format!("the parameter {name} is given twice")));
            }
        }
        Ok(Self { unread, known: Vec::new() })
    }

    pub fn optional<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.known.push(name);
        let parse = |text: String| {
            text.parse()
                .map_err(|why| Error::invalid(format!("{name} is {}: {why}", excerpt(&text))))
        };
        self.unread.remove(name).map(parse).transpose()
    }

    /// Empty, zero or false if it is not given, as in a gRPC message.
    pub fn take<T: FromStr<Err: Display> + Default>(&mut self, name: &'static str) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    pub fn finish(self) -> Result<()> {
        let Some(name) = self.unread.keys().next() else { return Ok(()) };
        Err(Error::invalid(format!(
            "there is no parameter {}; this route takes {}",
            excerpt(name),
            self.known.join(", ")
        )))
    }
}

fn decode(text: &str) -> Result<String> {
    String::from_utf8(percent_decode_str(&text.replace('+', " ")).collect())
        .map_err(|_| Error::invalid(format!("{} is not percent-encoded UTF-8", excerpt(text))))
}

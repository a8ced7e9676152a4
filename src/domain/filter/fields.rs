//! The attribute names that a collection has seen, so that a misspelt filter is an error and not
//! an empty answer or, under `NOT`, the deletion of everything.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Condition, Filter, Literal, Test, error_at};
use crate::domain::{Attributes, Result, Value, excerpt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Text,
    Number,
    Flag,
}

impl Kind {
    fn of(value: &Value) -> Self {
        match value {
            Value::Text(_) | Value::List(_) => Self::Text,
            Value::Number(_) => Self::Number,
            Value::Flag(_) => Self::Flag,
        }
    }

    fn compared_with(literal: &Literal) -> Self {
        match literal {
            Literal::Text(_) => Self::Text,
            Literal::Number(_) => Self::Number,
            Literal::Flag(_) => Self::Flag,
        }
    }

    fn described(&self) -> &'static str {
        match self {
            Self::Text => "text (written in quotation marks)",
            Self::Number => "numbers (written without quotation marks)",
            Self::Flag => "true or false",
        }
    }
}

/// Names are never forgotten, so a filter that worked keeps working whatever is deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fields(BTreeMap<String, BTreeSet<Kind>>);

impl Fields {
    /// Past this many names, new ones are not remembered and unknown ones are let through.
    const MAX: usize = 1000;

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether [`Fields::learn`] would change nothing.
    pub fn knows(&self, attributes: &Attributes) -> bool {
        attributes.values().iter().all(|(name, value)| match self.0.get(name) {
            Some(kinds) => kinds.contains(&Kind::of(value)),
            None => self.is_full(),
        })
    }

    pub fn learn(&mut self, attributes: &Attributes) {
        for (name, value) in attributes.values() {
            if !self.is_full() || self.0.contains_key(name) {
                self.0.entry(name.clone()).or_default().insert(Kind::of(value));
            }
        }
    }

    /// Refuses a filter that names an attribute, or a kind of value for it, that no item has had.
    pub fn check(&self, filter: &Filter) -> Result<()> {
        match filter {
            Filter::All(parts) | Filter::Any(parts) => parts.iter().try_for_each(|f| self.check(f)),
            Filter::Not(inner) => self.check(inner),
            Filter::Field(condition) => self.check_condition(condition),
        }
    }

    fn check_condition(&self, Condition { field, test, position }: &Condition) -> Result<()> {
        let Some(kinds) = self.0.get(field) else {
            return if self.is_full() {
                Ok(())
            } else {
                Err(error_at(*position, self.unknown(field)))
            };
        };
        let literals = match test {
            Test::Present => &[],
            Test::OneOf(literals) => literals.as_slice(),
            Test::Below { limit, .. } | Test::Above { limit, .. } => std::slice::from_ref(limit),
        };
        match literals.iter().map(Kind::compared_with).find(|kind| !kinds.contains(kind)) {
            None => Ok(()),
            Some(kind) => {
                let held: Vec<_> = kinds.iter().map(Kind::described).collect();
                let (held, asked) = (held.join(" and "), kind.described());
                Err(error_at(*position, format!("{field:?} holds {held}, not {asked}")))
            }
        }
    }

    fn unknown(&self, field: &str) -> String {
        let typed: String = field.chars().take(Attributes::MAX_NAME_BYTES).collect();
        let likeness = |name: &str| strsim::jaro(&name.to_lowercase(), &typed.to_lowercase());
        let nearest = self.names().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let hint = match nearest {
            Some(name) if likeness(name) > 0.7 => format!("did you mean {name:?}?"),
            _ => "GetCollection lists those that it has".to_owned(),
        };
        format!("no item of this collection has had an attribute {}; {hint}", excerpt(field))
    }

    fn is_full(&self) -> bool {
        self.0.len() >= Self::MAX
    }
}

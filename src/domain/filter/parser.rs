//! The filter grammar. As in AIP-160, `OR` binds tighter than `AND`.
//!
//! ```text
//! all       = any { "AND" any }
//! any       = term { "OR" term }
//! term      = ("NOT" | "-") term | "(" all ")" | condition
//! condition = field ":" "*" | field ("=" | "!=" | ":") values | field ("<" | "<=" | ">" | ">=") value
//! values    = value | "(" value { "OR" value } ")"
//! ```

use super::lexer::{Token, tokens};
use super::{Condition, Filter, Literal, MAX_VALUES, Test, error_at};
use crate::domain::item::check_number;
use crate::domain::{Error, Result};

const MAX_DEPTH: usize = 32;

pub(super) fn parse(text: &str) -> Result<Filter> {
    let mut parser = Parser { tokens: tokens(text)?, next: 0, values: 0 };
    let filter = parser.all(0)?;
    parser.expect(&Token::End, "AND or OR, in capitals")?;
    Ok(filter)
}

struct Parser {
    tokens: Vec<(Token, usize)>,
    next: usize,
    values: usize,
}

impl Parser {
    fn all(&mut self, depth: usize) -> Result<Filter> {
        let mut parts = vec![self.any(depth)?];
        while self.keyword("AND") {
            parts.push(self.any(depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Filter::All(parts) })
    }

    fn any(&mut self, depth: usize) -> Result<Filter> {
        let mut parts = vec![self.term(depth)?];
        while self.keyword("OR") {
            parts.push(self.term(depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Filter::Any(parts) })
    }

    fn term(&mut self, depth: usize) -> Result<Filter> {
        if depth > MAX_DEPTH {
            return Err(error_at(self.position(), format!("nested more than {MAX_DEPTH} deep")));
        }
        if self.keyword("NOT") || self.accept(&Token::Mark('-')) {
            Ok(match self.term(depth + 1)? {
                Filter::Not(inner) => *inner,
                inner => Filter::Not(Box::new(inner)),
            })
        } else if self.accept(&Token::Mark('(')) {
            let inner = self.all(depth + 1)?;
            self.expect(&Token::Mark(')'), "AND, OR or ')'")?;
            Ok(inner)
        } else {
            self.condition()
        }
    }

    fn condition(&mut self) -> Result<Filter> {
        let position = self.position();
        let field = match self.peek() {
            Token::Word(word) if !is_keyword(word) => word.clone(),
            Token::Quoted(name) => name.clone(),
            _ => return Err(self.unexpected("an attribute's name")),
        };
        self.next += 1;

        let operator = match self.peek() {
            Token::Operator(text) if ["=", "!=", ":", "<", "<=", ">", ">="].contains(&&**text) => {
                text.clone()
            }
            Token::Word(word) if word.eq_ignore_ascii_case("in") => {
                return Err(
                    self.unexpected(r#"an operator; a list is written: name = ("a" OR "b")"#)
                );
            }
            _ => return Err(self.unexpected("one of = != < <= > >= :")),
        };
        self.next += 1;

        let or_equal = operator.ends_with('=');
        let test = match &*operator {
            "<" | "<=" => Test::Below { limit: self.ordered_value()?, or_equal },
            ">" | ">=" => Test::Above { limit: self.ordered_value()?, or_equal },
            ":" if self.accept(&Token::Mark('*')) => Test::Present,
            _ => Test::OneOf(self.values()?),
        };
        let condition = Filter::Field(Condition { field, test, position });
        Ok(if operator == "!=" { Filter::Not(Box::new(condition)) } else { condition })
    }

    fn values(&mut self) -> Result<Vec<Literal>> {
        if !self.accept(&Token::Mark('(')) {
            return Ok(vec![self.value()?]);
        }
        let mut values = vec![self.value()?];
        while self.keyword("OR") {
            values.push(self.value()?);
        }
        self.expect(&Token::Mark(')'), "OR or ')'")?;
        Ok(values)
    }

    fn ordered_value(&mut self) -> Result<Literal> {
        let position = self.position();
        match self.value()? {
            Literal::Flag(_) => Err(error_at(position, "true and false have no order; use =")),
            value => Ok(value),
        }
    }

    fn value(&mut self) -> Result<Literal> {
        let position = self.position();
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(error_at(position, format!("a filter holds at most {MAX_VALUES} values")));
        }
        let negative = self.accept(&Token::Mark('-'));
        let value = match self.peek() {
            Token::Word(word) if !word.starts_with(char::is_alphabetic) => {
                let number: f64 = word
                    .parse()
                    .map_err(|_| self.unexpected("a number, or text in quotation marks"))?;
                check_number(number).map_err(|error| error_at(position, error))?;
                Literal::Number(if negative { -number } else { number })
            }
            _ if negative => return Err(self.unexpected("a number")),
            Token::Word(word) if word.eq_ignore_ascii_case("true") => Literal::Flag(true),
            Token::Word(word) if word.eq_ignore_ascii_case("false") => Literal::Flag(false),
            Token::Word(word) if word.eq_ignore_ascii_case("null") => {
                return Err(self.unexpected("a value; for a missing attribute, write NOT name:*"));
            }
            Token::Word(word) if !is_keyword(word) => Literal::Text(word.clone()),
            Token::Quoted(text) => Literal::Text(text.clone()),
            _ => return Err(self.unexpected("a value")),
        };
        self.next += 1;
        Ok(value)
    }

    fn peek(&self) -> &Token {
        &self.tokens[self.next].0
    }

    fn position(&self) -> usize {
        self.tokens[self.next].1
    }

    fn accept(&mut self, token: &Token) -> bool {
        let found = self.peek() == token;
        self.next += usize::from(found);
        found
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.accept(&Token::Word(keyword.to_owned()))
    }

    fn expect(&mut self, token: &Token, wanted: &str) -> Result<()> {
        if self.accept(token) { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        error_at(self.position(), format!("found {}, expected {wanted}", self.peek()))
    }
}

fn is_keyword(word: &str) -> bool {
    ["AND", "OR", "NOT"].contains(&word)
}

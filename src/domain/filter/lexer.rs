//! Splits a filter into tokens.

use std::fmt;

use super::error_at;
use crate::domain::{Result, excerpt};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A keyword, a field, a number or a bare value.
    Word(String),
    Quoted(String),
    /// A run of the characters that comparisons are made of.
    Operator(String),
    /// Any other single character.
    Mark(char),
    End,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(text) | Self::Quoted(text) | Self::Operator(text) => excerpt(text).fmt(f),
            Self::Mark(mark) => write!(f, "{mark:?}"),
            Self::End => f.write_str("the end"),
        }
    }
}

/// The tokens with their positions, in characters from 1. The last is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token, usize)>> {
    let in_word = |c: char| c.is_alphanumeric() || "_.-+".contains(c);
    let in_operator = |c: char| "=!<>:~".contains(c);
    let mut characters = text.chars().zip(1..).peekable();
    let mut tokens = Vec::new();
    while let Some((first, position)) = characters.next() {
        let mut run = |belongs: &dyn Fn(char) -> bool| {
            let rest = std::iter::from_fn(|| characters.next_if(|&(c, _)| belongs(c)));
            std::iter::once(first).chain(rest.map(|(c, _)| c)).collect()
        };
        let token = match first {
            _ if first.is_whitespace() => continue,
            '"' | '\'' => Token::Quoted(quoted(&mut characters, first, position)?),
            '-' => Token::Mark('-'),
            _ if in_word(first) => Token::Word(run(&in_word)),
            _ if in_operator(first) => Token::Operator(run(&in_operator)),
            _ => Token::Mark(first),
        };
        tokens.push((token, position));
    }
    tokens.push((Token::End, text.chars().count() + 1));
    Ok(tokens)
}

/// Reads to the closing quote. The escapes are JSON's, so that any JSON library can quote a value.
fn quoted(
    characters: &mut impl Iterator<Item = (char, usize)>,
    quote: char,
    position: usize,
) -> Result<String> {
    let unclosed = || error_at(position, "this quotation mark is never closed");
    let mut json = String::from('"');
    loop {
        match characters.next().ok_or_else(unclosed)?.0 {
            c if c == quote => break,
            '\\' => match characters.next().ok_or_else(unclosed)?.0 {
                '\'' => json.push('\''),
                escaped => json.extend(['\\', escaped]),
            },
            c if c == '"' || c < ' ' => json += &format!("\\u{:04x}", u32::from(c)),
            c => json.push(c),
        }
    }
    json.push('"');
    serde_json::from_str(&json).map_err(|_| {
        error_at(position, r"this string has an unknown escape; a backslash is written \\")
    })
}

//! API keys, and what each allows.

use std::path::Path;

use http::HeaderMap;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::domain::{Context, Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

/// Only hashes are kept, so that no key can reach a log, and comparing takes one time whatever
/// the lengths. With no keys, everything is allowed.
#[derive(Clone, Default)]
pub struct Keys(Vec<([u8; 32], Access)>);

/// The keys in a variable and in a file, one on each line. A source that is given must hold one,
/// so that a secret which failed to mount never opens the server.
pub fn read_keys(variable: &str, file: Option<&Path>) -> Result<Vec<String>> {
    let mut sources = Vec::new();
    if let Some(path) = file {
        sources.push((
            path.display().to_string(),
            std::fs::read_to_string(path).context(|| path.display())?,
        ));
    }
    sources.extend(
        std::env::var_os(variable).map(|text| (variable.into(), text.to_string_lossy().into())),
    );
    let mut keys = Vec::new();
    for (name, text) in sources {
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        let found: Vec<_> = lines.map(str::to_owned).collect();
        if found.is_empty()
            || !found.iter().flat_map(|key| key.bytes()).all(|byte| byte.is_ascii_graphic())
        {
            return Err(Error::invalid(format!(
                "{name} must hold a key, of printable ASCII with no spaces; `openssl rand -hex 32` makes one"
            )));
        }
        keys.extend(found);
    }
    Ok(keys)
}

impl Keys {
    pub fn new(read_write: &[String], read_only: &[String]) -> Self {
        let hashed = |access| move |key: &String| (Sha256::digest(key).into(), access);
        Self(
            read_write
                .iter()
                .map(hashed(Access::Write))
                .chain(read_only.iter().map(hashed(Access::Read)))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn authorise(&self, headers: &HeaderMap, needed: Access) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = header
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let Some((_, key)) = bearer else {
            return Err(Error::new(
                ErrorKind::Unauthenticated,
                "this server needs a key: send `authorization: Bearer KEY`, or set LOOKALIKE_API_KEY",
            ));
        };
        let presented = Sha256::digest(key.trim());
        match self
            .0
            .iter()
            .filter(|(hash, _)| hash.ct_eq(&presented[..]).into())
            .map(|&(_, access)| access)
            .max()
        {
            Some(access) if access >= needed => Ok(()),
            Some(_) => Err(Error::new(ErrorKind::Denied, "this key is read-only")),
            None => {
                Err(Error::new(ErrorKind::Unauthenticated, "this key is not one of the server's"))
            }
        }
    }
}

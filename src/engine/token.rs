//! Page tokens: the last place served, and a hash of the request that it belongs to.
//!
//! The place is a distance and an id, not an offset, so pages neither repeat nor skip an item when
//! others are written or deleted in between, and the server keeps no state.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::domain::{Error, Id, Result};

#[derive(Clone, Copy)]
pub(super) struct Pager(u64);

impl Pager {
    /// `request` is all that must stay the same from page to page.
    pub fn new(request: &impl serde::Serialize) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(
            &postcard::to_vec(request).expect("a request is plain data"),
        ))
    }

    /// At least the length of a token that ends at this id.
    pub fn size(id: &str) -> usize {
        24 + id.len() * 4 / 3
    }

    /// A token for what comes after a place, or with none, for the first page again.
    pub fn token(self, after: Option<(u32, &str)>) -> String {
        URL_SAFE_NO_PAD.encode(postcard::to_vec(&(self.0, after)).expect("a place is plain data"))
    }

    pub fn place(self, token: &str) -> Result<Option<(u32, Id)>> {
        if token.is_empty() {
            return Ok(None);
        }
        let bytes = URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
        match postcard::from_bytes::<(u64, Option<(u32, Id)>)>(&bytes) {
            Ok((request, after)) if request == self.0 => Ok(after),
            Ok(_) => Err(Error::invalid(
                "the page token belongs to another request: the collection, query, filter and \
                 radius must stay the same from page to page",
            )),
            Err(_) => Err(Error::invalid("the page token is not one that this server gave")),
        }
    }
}

//! A write's `request_id`, bound to what the request asks (AIP-155).

use prost::Message;
use xxhash_rust::xxh3::Xxh3;

use super::v1;
use crate::domain::{Error, Result};
use crate::engine::limits::MAX_REQUEST_ID_BYTES;
use crate::store::RequestId;

/// A request that changes the store.
///
/// Its digest is of the message as this server would encode it, with maps in order, because a
/// client may encode one message differently each time that it sends it.
pub trait WriteRequest: Message + Sized {
    /// Tells apart the kinds of request whose bytes may be the same. Stored ids depend on it.
    const NAME: &str;

    fn given_id(&self) -> &str;

    fn digest(&self, digest: &mut Xxh3) {
        digest.update(&self.encode_to_vec());
    }

    fn request_id(&self) -> Result<Option<RequestId>> {
        match self.given_id().len() {
            0 => Ok(None),
            1..=MAX_REQUEST_ID_BYTES => {
                let mut digest = Xxh3::new();
                digest.update(Self::NAME.as_bytes());
                self.digest(&mut digest);
                Ok(Some(RequestId::new(self.given_id(), digest.digest())))
            }
            length => Err(Error::invalid(format!(
                "the request_id is {length} bytes long, and the limit is {MAX_REQUEST_ID_BYTES}"
            ))),
        }
    }
}

macro_rules! write_requests {
    ($($request:ident),*) => {$(
        impl WriteRequest for v1::$request {
            const NAME: &str = stringify!($request);

            fn given_id(&self) -> &str {
                &self.request_id
            }
        }
    )*};
}

write_requests!(
    SetAttributesRequest,
    DeleteRequest,
    RenameRequest,
    CreateCollectionRequest,
    UpdateCollectionRequest,
    DeleteCollectionRequest,
    SetAliasRequest,
    DeleteAliasRequest
);

impl WriteRequest for v1::InsertRequest {
    const NAME: &str = "InsertRequest";

    fn given_id(&self) -> &str {
        &self.request_id
    }

    /// Goes item by item, and copies no picture.
    fn digest(&self, digest: &mut Xxh3) {
        let mut add = |bytes: &[u8]| {
            digest.update(&(bytes.len() as u64).to_le_bytes());
            digest.update(bytes);
        };
        let Self { collection, items, fingerprint, skip_copies, request_id: _ } = self;
        add(collection.as_bytes());
        add(fingerprint.as_bytes());
        add(&[u8::from(*skip_copies)]);
        for item in items {
            add(item.id.as_bytes());
            add(&item.attributes.as_ref().map(Message::encode_to_vec).unwrap_or_default());
            add(match &item.content {
                Some(v1::item::Content::Image(bytes) | v1::item::Content::Code(bytes)) => bytes,
                None => &[],
            });
        }
    }
}

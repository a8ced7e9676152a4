//! Reading, changing and deleting items by id or by filter.

use super::limits::{MAX_IDS, MAX_ITEMS, MAX_PAGE, check_count};
use super::token::Pager;
use super::{Engine, Failure, Page, parse_filter};
use crate::domain::{Attributes, Context, Error, ErrorKind, Id, Item, Result};
use crate::router::{Detail, Fetch, Listing, Written};
use crate::store::{CollectionId, Op, RequestId, Write};

/// No write has the sequence number 0, and so no collection has this id.
const NO_COLLECTION: CollectionId = 0;

const DEFAULT_PAGE: usize = 100;

#[derive(Default)]
pub struct GetRequest {
    pub collection: String,
    pub ids: Vec<String>,
    pub thumbnails: bool,
    pub sources: bool,
    pub min_sequence: u64,
}

#[derive(Default)]
pub struct ListRequest {
    pub collection: String,
    pub filter: String,
    pub id_prefix: String,
    /// Zero means the default.
    pub page_size: usize,
    pub page_token: String,
    pub min_sequence: u64,
}

pub struct Updated {
    pub updated: usize,
    pub errors: Vec<Failure>,
    pub sequence: u64,
    pub missing_shards: Vec<u32>,
}

fn check_ids(ids: Vec<String>) -> Result<Vec<Id>> {
    let check = |(index, id)| Id::new(id).context(|| format!("ids[{index}]"));
    ids.into_iter().enumerate().map(check).collect()
}

impl Engine {
    /// A short reply would pass for "no such item", so one that cannot fit is an error.
    pub async fn get(&self, request: GetRequest) -> Result<Vec<Item>> {
        let GetRequest { collection, ids, thumbnails, sources, min_sequence } = request;
        check_count(ids.len(), MAX_IDS, "ids")?;
        let (collection, ids) =
            (self.resolve(&collection, min_sequence).await?.id, check_ids(ids)?);
        let detail = match (thumbnails, sources) {
            (true, _) => Detail::Thumbnail,
            (false, true) => Detail::Source,
            (false, false) => Detail::Plain,
        };
        let (mut items, mut room) = (Vec::new(), self.router.reply());
        for (index, item) in self
            .router
            .fetch(Fetch { collection, ids, detail }, min_sequence)
            .await?
            .into_iter()
            .enumerate()
        {
            if item.as_ref().is_some_and(|item| !room.take_item(item)) {
                return Err(Error::invalid(format!(
                    "these items do not fit in one reply; the first {index} do, so ask for \
                     fewer at a time"
                )));
            }
            items.extend(item);
        }
        Ok(items)
    }

    pub async fn list(&self, request: ListRequest) -> Result<Page<Item>> {
        let collection = self.resolve(&request.collection, request.min_sequence).await?;
        let filter = parse_filter(&collection, &request.filter)?;
        let pager = Pager::new(&(collection.id, &request.filter, &request.id_prefix));
        let listing = Listing {
            collection: collection.id,
            filter,
            id_prefix: request.id_prefix,
            after: pager.place(&request.page_token)?.map(|(_, id)| id),
            page_size: if request.page_size == 0 {
                DEFAULT_PAGE
            } else {
                request.page_size.min(MAX_PAGE)
            },
            detail: Detail::Plain,
        };
        let (entries, is_last) = self.router.page(&listing, request.min_sequence).await?;
        let last = entries.last().filter(|_| !is_last).map(|last| (0, last.id.as_str()));
        Ok(Page {
            next_page_token: last.map(|last| pager.token(Some(last))).unwrap_or_default(),
            entries,
        })
    }

    pub async fn set_attributes(
        &self,
        collection: &str,
        items: Vec<(String, Result<Attributes>)>,
        request: Option<RequestId>,
    ) -> Result<Updated> {
        check_count(items.len(), MAX_IDS, "items")?;
        let (mut updates, mut places, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (id, attributes)) in items.into_iter().enumerate() {
            match Id::new(&id).and_then(|id| Ok((id, attributes?))) {
                Ok(update) => {
                    updates.push(update);
                    places.push((index, id));
                }
                Err(error) => errors.push(Failure::new(index, &id, error)),
            }
        }
        let op = self.resolve_to_write(collection).await;
        let op = op.map(|collection| Op::SetAttributes { collection: collection.id, updates });
        let Written { outcome, missing_shards } = self.commit_or_repeat(op, request).await?;
        let unknown = outcome.unknown.iter().filter_map(|&place| places.get(place));
        let updated = places.len().saturating_sub(unknown.clone().count());
        errors.extend(unknown.map(|(index, id)| {
            Failure::new(*index, id, Error::not_found("there is no item with this id"))
        }));
        errors.sort_by_key(|failure| failure.index);
        Ok(Updated { updated, errors, sequence: outcome.sequence, missing_shards })
    }

    pub async fn delete(
        &self,
        collection: &str,
        ids: Vec<String>,
        filter: String,
        request: Option<RequestId>,
    ) -> Result<Written> {
        check_count(ids.len(), MAX_ITEMS, "ids")?;
        let op = async {
            let collection = self.resolve_to_write(collection).await?;
            match (ids.is_empty(), parse_filter(&collection, &filter)?) {
                (false, None) => Ok(Op::Delete { collection: collection.id, ids: check_ids(ids)? }),
                (true, Some(parsed)) => {
                    self.router.check_cost(collection.id, &parsed).await?;
                    Ok(Op::DeleteWhere { collection: collection.id, filter })
                }
                (true, None) => Err(Error::invalid(
                    "give ids or a filter; to remove everything, delete the collection",
                )),
                (false, Some(_)) => Err(Error::invalid("give ids or a filter, not both")),
            }
        };
        self.commit_or_repeat(op.await, request).await
    }

    /// A request that was stored may no longer pass its checks, as when its collection has since
    /// been deleted. Its id still gets the first answer.
    async fn commit_or_repeat(
        &self,
        op: Result<Op>,
        request: Option<RequestId>,
    ) -> Result<Written> {
        match op {
            Ok(op) => self.router.commit(Write::new(op, request)).await,
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            Err(error) => self.repeat(request).await.ok().flatten().ok_or(error),
        }
    }

    /// What a request came to, if it has been stored before.
    async fn repeat(&self, request: Option<RequestId>) -> Result<Option<Written>> {
        if request.is_none() {
            return Ok(None);
        }
        // The store refuses this op unless it knows the id.
        let op = Op::DeleteWhere { collection: NO_COLLECTION, filter: String::new() };
        match self.router.commit(Write::new(op, request)).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            written => Ok(written.ok()),
        }
    }
}

//! Reading, changing and deleting items by id or by filter.

use super::limits::{MAX_IDS, MAX_ITEMS, MAX_PAGE, REPLY_BYTES, check_count};
use super::reading::{Detail, Fetch, Listing, size};
use super::token::Pager;
use super::{Engine, Failure, Page, parse_filter};
use crate::domain::{Attributes, Context, Error, Id, Item, Result};
use crate::store::{Op, Outcome};

const DEFAULT_PAGE: usize = 100;

#[derive(Default)]
pub struct GetRequest {
    pub collection: String,
    pub ids: Vec<String>,
    pub thumbnails: bool,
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
}

fn check_ids(ids: Vec<String>) -> Result<Vec<Id>> {
    let check = |(index, id)| Id::new(id).context(|| format!("ids[{index}]"));
    ids.into_iter().enumerate().map(check).collect()
}

impl Engine {
    /// A short reply would pass for "no such item", so one that cannot fit is an error.
    pub async fn get(&self, request: GetRequest) -> Result<Vec<Item>> {
        let GetRequest { collection, ids, thumbnails, min_sequence } = request;
        check_count(ids.len(), MAX_IDS, "ids")?;
        let (collection, ids) =
            (self.resolve(&collection, min_sequence).await?.id, check_ids(ids)?);
        let detail = if thumbnails { Detail::Thumbnail } else { Detail::Plain };
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (index, item) in self
            .fetch(Fetch { collection, ids, detail }, min_sequence)
            .await?
            .into_iter()
            .enumerate()
        {
            bytes += item.as_ref().map_or(0, size);
            if bytes > REPLY_BYTES {
                return Err(Error::invalid(format!(
                    "these items do not fit in one reply of 4 MiB; the first {index} do, so ask for \
                     fewer at a time"
                )));
            }
            items.extend(item);
        }
        Ok(items)
    }

    pub async fn list(&self, request: ListRequest) -> Result<Page<Item>> {
        let collection = self.resolve(&request.collection, request.min_sequence).await?;
        parse_filter(&collection, &request.filter)?;
        let pager = Pager::new(&(collection.id, &request.filter, &request.id_prefix));
        let listing = Listing {
            collection: collection.id,
            filter: request.filter,
            id_prefix: request.id_prefix,
            after: pager.place(&request.page_token)?.map(|(_, id)| id),
            page_size: if request.page_size == 0 {
                DEFAULT_PAGE
            } else {
                request.page_size.min(MAX_PAGE)
            },
            detail: Detail::Plain,
        };
        let (entries, is_last) = self.page(&listing, request.min_sequence).await?;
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
    ) -> Result<Updated> {
        check_count(items.len(), MAX_IDS, "items")?;
        let collection = self.resolve_to_write(collection).await?.id;
        let (mut updates, mut places, mut errors) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (id, attributes)) in items.into_iter().enumerate() {
            match Id::new(&id).and_then(|id| Ok((id, attributes?))) {
                Ok(update) => {
                    updates.push(update);
                    places.push((index, id));
                }
                Err(error) => errors.push(Failure { index, id, error }),
            }
        }
        let shards = self.shards_of(updates.iter().map(|(id, _)| id));
        let outcome = self.commit(Op::SetAttributes { collection, updates }, shards).await?;
        errors.extend(outcome.unknown.iter().map(|&place| {
            let (index, id) = places[place].clone();
            Failure { index, id, error: Error::not_found("there is no item with this id") }
        }));
        errors.sort_by_key(|failure| failure.index);
        Failure::fit(&mut errors);
        Ok(Updated {
            updated: places.len() - outcome.unknown.len(),
            errors,
            sequence: outcome.sequence,
        })
    }

    pub async fn delete(
        &self,
        collection: &str,
        ids: Vec<String>,
        filter: String,
    ) -> Result<Outcome> {
        check_count(ids.len(), MAX_ITEMS, "ids")?;
        let collection = self.resolve_to_write(collection).await?;
        let op = match (ids.is_empty(), parse_filter(&collection, &filter)?) {
            (false, None) => Op::Delete { collection: collection.id, ids: check_ids(ids)? },
            (true, Some(_)) => Op::DeleteWhere { collection: collection.id, filter },
            (true, None) => {
                return Err(Error::invalid(
                    "give ids or a filter; to remove everything, delete the collection",
                ));
            }
            (false, Some(_)) => return Err(Error::invalid("give ids or a filter, not both")),
        };
        let shards = match &op {
            Op::Delete { ids, .. } => self.shards_of(ids.iter()),
            _ => self.backing.shards().collect(),
        };
        self.commit(op, shards).await
    }
}

//! Finding the duplicates in a collection, as a stream of groups and of progress.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::Stream;
use futures::executor::block_on;

use super::limits::{MAX_GROUP, MAX_PAGE, UNREAD};
use super::{Engine, parse_filter};
use crate::blocking::{self, Sender};
use crate::domain::{Id, Result, SharedFilter};
use crate::index::{Group, Join, Kinship, Radii};
use crate::metrics;
use crate::router::{Detail, Listing};
use crate::store::{Collection, Op, Store, Tuning};

const REPORT_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct DuplicatesRequest {
    pub collection: String,
    pub max_distance: Option<u32>,
    pub filter: String,
    pub min_sequence: u64,
}

#[derive(Debug, Default)]
pub struct Duplicates {
    pub groups: Vec<DuplicateGroup>,
    /// From 0 to 1.
    pub progress: f64,
}

#[derive(Debug)]
pub struct DuplicateGroup {
    pub kinship: Kinship,
    /// Each id, with its distance from the first.
    pub items: Vec<(Id, u32)>,
    /// Whether this is more of the group before it.
    pub continued: bool,
}

impl Engine {
    /// Works on the collection as it is now. Dropping the stream stops the work.
    pub async fn find_duplicates(
        self: &Arc<Self>,
        request: DuplicatesRequest,
    ) -> Result<impl Stream<Item = Result<Duplicates>> + use<>> {
        let mut collection = self.resolve(&request.collection, request.min_sequence).await?;
        let mut filter = parse_filter(&collection, &request.filter)?;
        match &filter {
            Some(filter) => self.router.check_cost(collection.id, filter).await?,
            None => {
                let count = self.router.counts(vec![collection.id]).await?[0];
                Join::check_size(count, collection.width)?;
            }
        }
        let radii = Radii::new(request.max_distance, collection.width);
        let turn = self.join_turns.clone().try_acquire_owned();
        let (turn, engine) =
            (turn.map_err(|_| metrics::shed("searches for duplicates"))?, self.clone());
        Ok(blocking::stream(UNREAD, move |sender| {
            let _turn = turn;
            let mut report = Report { sender, groups: Vec::new(), ids: 0, sent: Instant::now() };
            let room = engine
                .router
                .node()
                .map(|node| tempfile::tempdir_in(node.scratch()))
                .transpose()?;
            if let Some(room) = &room {
                let store = Store::open(room.path(), Tuning::default())?;
                (collection, filter) = (
                    engine.gather(
                        &collection,
                        filter,
                        request.min_sequence,
                        &store,
                        &mut report,
                    )?,
                    None,
                );
            }
            let mut join = Join::new(&collection, filter.as_deref(), radii)?;
            while let Some(groups) = join.next_round(engine.router.pool()) {
                groups.iter().try_for_each(|group| report.add(group, &join))?;
                if report.sent.elapsed() >= REPORT_EVERY {
                    report.send(join.progress())?;
                }
            }
            report.send(1.0)
        }))
    }

    /// Copies what the join needs from every shard into one store.
    fn gather(
        &self,
        collection: &Collection,
        filter: Option<SharedFilter>,
        min_sequence: u64,
        store: &Store,
        report: &mut Report,
    ) -> Result<Arc<Collection>> {
        let &Collection { id, ref name, width, .. } = collection;
        let copy = block_on(store.commit(Op::Create {
            name: name.clone(),
            width,
            model: None,
            thumbnails: false,
        }))?
        .sequence;
        let mut listing = Listing {
            collection: id,
            filter,
            id_prefix: String::new(),
            after: None,
            page_size: MAX_PAGE,
            detail: Detail::Likeness,
        };
        loop {
            let (items, is_last) = block_on(self.router.page(&listing, min_sequence))?;
            listing.after = items.last().map(|last| last.id.clone());
            block_on(store.commit(Op::Put { collection: copy, items }))?;
            let gathered = store.snapshot().collection_by_id(copy)?.clone();
            Join::check_size(gathered.count(), width)?;
            if is_last {
                return Ok(gathered);
            }
            report.send(0.0)?;
        }
    }
}

/// The groups that have not been sent yet. They are never more than one reply can hold.
struct Report {
    sender: Sender<Duplicates>,
    groups: Vec<DuplicateGroup>,
    ids: usize,
    sent: Instant,
}

impl Report {
    fn add(&mut self, &Group { kinship, leader, ref members }: &Group, join: &Join) -> Result<()> {
        for (number, members) in members.chunks(MAX_GROUP - 1).enumerate() {
            let rows = [leader].into_iter().chain(members.iter().copied());
            let items: Vec<_> = rows.map(|row| join.describe(row, leader)).collect();
            self.ids += items.len();
            self.groups.push(DuplicateGroup { kinship, items, continued: number > 0 });
            if self.ids >= 2 * MAX_GROUP {
                self.send(join.progress())?;
            }
        }
        Ok(())
    }

    fn send(&mut self, progress: f64) -> Result<()> {
        (self.ids, self.sent) = (0, Instant::now());
        self.sender.send(Duplicates { groups: std::mem::take(&mut self.groups), progress })
    }
}

//! Finding the duplicates in a collection, as a stream of groups and of progress.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::Stream;
use futures::executor::block_on;
use itertools::Itertools;

use super::limits::{MAX_GROUP, MAX_PAGE, UNREAD};
use super::{Engine, parse_filter};
use crate::blocking::{self, Sender};
use crate::domain::{Attributes, Error, Item, Name, Result, SharedFilter};
use crate::duplicates::{self, Group, Kind, Member, Radii, Report, Set};
use crate::index::Join;
use crate::metrics;
use crate::router::{Detail, Listing};
use crate::store::{Collection, Op, Store, Tuning};

const REPORT_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct DuplicatesRequest {
    pub collection: String,
    /// Empty to compare the collection with itself.
    pub against: String,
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
    pub kind: Kind,
    pub members: Vec<Member>,
    /// Whether this is more of the group before it.
    pub continued: bool,
}

/// A collection, or the part of it that a filter takes.
type Selected = (Arc<Collection>, Option<SharedFilter>);

impl Engine {
    /// Works on the collections as they are now. Dropping the stream stops the work.
    pub async fn find_duplicates(
        self: &Arc<Self>,
        request: DuplicatesRequest,
    ) -> Result<impl Stream<Item = Result<Duplicates>> + use<>> {
        let DuplicatesRequest { collection, against, max_distance, filter, min_sequence } = request;
        let collection = self.resolve(&collection, min_sequence).await?;
        let (filter, width) = (parse_filter(&collection, &filter)?, collection.width);
        if let Some(filter) = &filter {
            self.router.check_cost(collection.id, filter).await?;
        }
        let mut sets = vec![(collection, filter)];
        if !against.is_empty() {
            let against = self.resolve(&against, min_sequence).await?;
            check_comparable(&sets[0].0, &against)?;
            sets.push((against, None));
        }
        let whole = sets.iter().filter(|(_, filter)| filter.is_none()).map(|(all, _)| all.id);
        let whole = whole.collect_vec();
        Join::check_size(self.router.counts(whole).await?.iter().sum(), width)?;

        let turn = self.join_turns.clone().try_acquire_owned();
        let (turn, engine) =
            (turn.map_err(|_| metrics::shed("searches for duplicates"))?, self.clone());
        Ok(blocking::stream(UNREAD, move |sender| {
            let _turn = turn;
            let mut replies =
                Replies { sender, unsent: Duplicates::default(), ids: 0, sent: Instant::now() };
            let scratch = engine.router.node().map(|node| tempfile::tempdir_in(node.scratch()));
            let scratch = scratch.transpose()?;
            let store =
                scratch.as_ref().map(|folder| Store::open(folder.path(), Tuning::default()));
            let store = store.transpose()?;
            if let Some(store) = &store {
                for set in &mut sets {
                    *set = (engine.gather(set, min_sequence, store, &mut replies)?, None);
                }
            }
            let mut sets = sets
                .iter()
                .map(|(collection, filter)| Set { collection, filter: filter.as_deref() });
            let (set, against) = (sets.next().expect("one was named"), sets.next());
            let workers = (engine.router.pool(), engine.verifiers.current_num_threads());
            duplicates::find_groups(
                set,
                against,
                Radii::new(max_distance, width),
                workers,
                &mut replies,
            )?;
            replies.unsent.progress = 1.0;
            replies.send()
        }))
    }

    /// Copies what the comparison needs from every shard into one store.
    fn gather(
        &self,
        (collection, filter): &Selected,
        min_sequence: u64,
        store: &Store,
        replies: &mut Replies,
    ) -> Result<Arc<Collection>> {
        let &Collection { id, width, .. } = &**collection;
        let name = Name::new(&id.to_string())?;
        let create = Op::Create { name, width, model: None, thumbnails: false };
        let copy = block_on(store.commit(create))?.sequence;
        let mut listing = Listing {
            collection: id,
            filter: filter.clone(),
            id_prefix: String::new(),
            after: None,
            page_size: MAX_PAGE,
            detail: Detail::Whole,
        };
        loop {
            let (mut items, is_last) = block_on(self.router.page(&listing, min_sequence))?;
            listing.after = items.last().map(|last| last.id.clone());
            let is_bare = |item: &&mut Item| item.blobs.is_empty();
            items
                .iter_mut()
                .filter(is_bare)
                .for_each(|item| item.attributes = Attributes::default());
            block_on(store.commit(Op::Put { collection: copy, items }))?;
            let gathered = store.snapshot().collection_by_id(copy)?.clone();
            Join::check_size(gathered.count(), width)?;
            if is_last {
                return Ok(gathered);
            }
            replies.progress(0.0)?;
        }
    }
}

fn check_comparable(ours: &Collection, theirs: &Collection) -> Result<()> {
    if ours.id == theirs.id {
        return Err(Error::invalid(format!(
            "the collection {} cannot be compared against itself; leave `against` out",
            ours.name
        )));
    }
    let model = |collection: &Collection| {
        (collection.width, collection.model.as_ref().map(|model| model.fingerprint.clone()))
    };
    if model(ours) == model(theirs) {
        return Ok(());
    }
    Err(Error::precondition(format!(
        "the collections {} and {} have codes of different models, which cannot be compared; add \
         the pictures of both with one model",
        ours.name, theirs.name
    )))
}

/// The groups that have not been sent yet. They are never more than one reply can hold.
struct Replies {
    sender: Sender<Duplicates>,
    unsent: Duplicates,
    ids: usize,
    sent: Instant,
}

impl Report for Replies {
    fn group(&mut self, Group { kind, members: all }: Group) -> Result<()> {
        let first = all.next().expect("a group has members");
        for (number, some) in all.chunks(MAX_GROUP - 1).into_iter().enumerate() {
            let members = [first.clone()].into_iter().chain(some).collect_vec();
            self.ids += members.len();
            self.unsent.groups.push(DuplicateGroup { kind, members, continued: number > 0 });
            if self.ids >= 2 * MAX_GROUP {
                self.send()?;
            }
        }
        Ok(())
    }

    fn progress(&mut self, share: f64) -> Result<()> {
        self.unsent.progress = share;
        if self.sent.elapsed() >= REPORT_EVERY { self.send() } else { Ok(()) }
    }
}

impl Replies {
    fn send(&mut self) -> Result<()> {
        (self.ids, self.sent) = (0, Instant::now());
        let groups = std::mem::take(&mut self.unsent.groups);
        self.sender.send(Duplicates { groups, progress: self.unsent.progress })
    }
}

//! `lookalike duplicates`.

mod findings;
mod group;
mod keep_list;
mod links;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use findings::Findings;
use futures::TryStreamExt;
use group::Group;
use itertools::Itertools;
use keep_list::KeepList;
use links::Links;
use report::{Pictures, Set};

use super::add::Adding;
use super::collection::prepare_for_pictures;
use super::matching::Matching;
use super::output::Output;
use super::progress::Bar;
use super::serve::Setup;
use super::target::{Encoding, Missing, Place};
use super::walking::{Walking, conclude, report_skipped};
use crate::client::Client;
use crate::domain::{Progress, Result, Unit};
use crate::files::{Reason, Replacement, Temporary, Walk, path_to_id};
use crate::model;
use crate::wire::v1::{Collection, FindDuplicatesRequest, ListRequest, MatchRequest};

/// The matches of a file in the other set. `Match` verifies a few more candidates than this.
const MOST_MATCHES: u32 = 20;

/// Find copies, edits and similar pictures, in folders or in a collection. No file is moved or deleted
#[derive(Args)]
#[command(after_help = "Examples:\n  lookalike duplicates ~/Pictures --report duplicates.html\n  \
                        lookalike duplicates ~/Pictures --keep-list keep.txt\n  \
                        lookalike duplicates --collection train --against test --json")]
pub struct Duplicates {
    /// Files and folders to compare, without storing them [default: the collection]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Compare the pictures with those of this other collection, and not with each other
    #[arg(long, value_name = "COLLECTION")]
    against: Option<String>,

    /// Only pictures whose codes differ in at most this many bits [default: a radius for each kind]
    #[arg(long, value_name = "BITS")]
    max_distance: Option<u32>,

    /// Only items whose attributes match, such as: bytes > 100000
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    filter: String,

    /// Also write the groups, with their thumbnails, as one HTML file
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,

    /// Also list every file but the worse copies, one a line, for `rsync --files-from` or `xargs -d '\n'`
    #[arg(long, value_name = "FILE")]
    keep_list: Option<PathBuf>,

    /// End each name in the keep-list with a NUL, for `xargs -0` or `rsync --from0`
    #[arg(long, short = '0', requires = "keep_list")]
    null: bool,

    #[command(flatten)]
    walking: Walking,

    #[command(flatten)]
    encoding: Encoding,

    #[command(flatten)]
    place: Place,
}

impl Duplicates {
    pub async fn run(self, output: &Output) -> Result<()> {
        let report = self.report.as_deref().map(Replacement::of).transpose()?;
        let keep_list = self
            .keep_list
            .as_deref()
            .map(|path| KeepList::new(path, self.null, self.against.is_some()));
        let mut findings = Findings::new(output, report, keep_list.transpose()?);
        if self.paths.is_empty() {
            findings.links = self.against.is_none().then(Links::default);
            return self.in_collection(findings).await;
        }

        let walk = self.walking.walk(&self.paths)?.merge_hard_links();
        conclude(walk.files.len() as u64, false)?;
        let mut names = Vec::new();
        if let Some(list) = &findings.keep_list {
            // What cannot be read is listed too, so that the list's reader stumbles on it.
            let paths = walk
                .files
                .iter()
                .map(|file| &*file.path)
                .chain(walk.links.iter().map(|link| &**link));
            names = paths
                .chain(walk.skipped.unreadable().map(|(path, _)| path))
                .map(path_to_id)
                .sorted()
                .collect();
            names.iter().try_for_each(|name| list.check(name))?;
            let unseen = [Reason::Hidden, Reason::System, Reason::Excluded];
            if unseen.into_iter().any(|reason| walk.skipped.count(reason) > 0) {
                eprintln!("Hidden, system and excluded entries are not in the keep-list.");
            }
        }
        match &self.against {
            Some(other) => self.files_against(walk, other, &names, findings, output).await,
            None => self.among_files(walk, &names, findings, output).await,
        }
    }

    async fn in_collection(&self, mut findings: Findings<'_>) -> Result<()> {
        let Place { target, collection } = &self.place;
        let client =
            target.connect_with(Missing::Fail, &self.encoding.compute, |_, _| Ok(None)).await?;
        let own = client.collection(collection).await?;
        if !own.thumbnails {
            eprintln!(
                "This collection keeps no thumbnails, so copies and edits are reported as similar."
            );
        }
        let against = match &self.against {
            Some(other) => Some(client.resolve(other).await?),
            None => None,
        };
        let mut names = Vec::new();
        if let Some(list) = &mut findings.keep_list {
            let (collection, page_size) = (own.name.clone(), u32::MAX);
            let pages =
                client.list_pages(ListRequest { collection, page_size, ..Default::default() });
            let mut pages = std::pin::pin!(pages);
            while let Some(page) = pages.try_next().await? {
                page.iter().for_each(|item| list.note_item(item));
                names.extend(page.into_iter().map(|item| item.id));
            }
        }
        self.compare(&client, &own, against.clone(), &mut findings).await?;
        let pictures = Pictures {
            client: &client,
            own: Set::Collection(&own.name),
            against: against.as_deref(),
        };
        findings.finish(&names, pictures).await
    }

    async fn among_files(
        &self,
        mut walk: Walk,
        names: &[String],
        mut findings: Findings<'_>,
        output: &Output,
    ) -> Result<()> {
        let (scratch, compute) = (Temporary::folder()?, &self.encoding.compute);
        let model = self.encoding.model.as_deref().unwrap_or(model::DEFAULT);
        let (server, client) =
            Setup::serve_privately(scratch.path().into(), model.into(), compute.clone()).await?;
        let work = async {
            prepare_for_pictures(&client, "", None, true).await?;
            let summary = Adding::afresh(&client, None, compute.limits().max_bytes)
                .add(&mut walk, output)
                .await?;
            report_skipped(&walk);
            conclude(summary.added, false)?;
            findings.links = Some(Links::new(&walk.links));
            self.compare(&client, &client.collection("").await?, None, &mut findings).await?;
            findings
                .finish(
                    names,
                    Pictures { client: &client, own: Set::Collection(""), against: None },
                )
                .await?;
            conclude(summary.added, summary.named_failed)
        };
        let outcome = work.await;
        drop(client);
        server.shut_down(Duration::ZERO).await.and(outcome)
    }

    async fn files_against(
        &self,
        mut walk: Walk,
        other: &str,
        names: &[String],
        mut findings: Findings<'_>,
        output: &Output,
    ) -> Result<()> {
        let client =
            self.place.target.connect_to_encode(Missing::Fail, other, &self.encoding).await?;
        let (other, limits) = (client.resolve(other).await?, self.encoding.compute.limits());
        let (collection, filter) = (other.clone(), self.filter.clone());
        let request = MatchRequest { collection, filter, k: MOST_MATCHES, ..Default::default() };
        let take = |path, found| {
            Group::of_file(path, found, self.max_distance)
                .into_iter()
                .try_for_each(|group| findings.take(group))
        };
        let matching = Matching { client: &client, request, max_bytes: limits.max_bytes };
        let (good, named_failed) = matching.run(&mut walk, output, take).await?;
        conclude(good, false)?;
        findings
            .finish(
                names,
                Pictures { client: &client, own: Set::Files(limits), against: Some(&other) },
            )
            .await?;
        conclude(good, named_failed)
    }

    async fn compare(
        &self,
        client: &Client,
        own: &Collection,
        against: Option<String>,
        findings: &mut Findings<'_>,
    ) -> Result<()> {
        let request = FindDuplicatesRequest {
            collection: own.name.clone(),
            against: against.unwrap_or_default(),
            max_distance: self.max_distance,
            filter: self.filter.clone(),
            ..Default::default()
        };
        let mut steps = std::pin::pin!(client.find_duplicates(request).await?);
        let (bar, mut shown) = (Bar::default(), 0);
        bar.start("Comparing", Some(own.count), Unit::Items);
        while let Some(step) = steps.try_next().await? {
            let reached = (step.progress * own.count as f64) as u64;
            bar.advance(reached.saturating_sub(std::mem::replace(&mut shown, reached)));
            step.groups
                .into_iter()
                .try_for_each(|group| bar.around(|| findings.take(group.into())))?;
        }
        Ok(())
    }
}

//! `lookalike duplicates`.

mod report;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use futures::TryStreamExt;
use serde_json::json;

use super::add::Adding;
use super::collection::prepare_for_pictures;
use super::output::{Output, counted, printable};
use super::progress::Bar;
use super::serve::Setup;
use super::target::{Encoding, Missing, Place};
use super::walking::{Walking, conclude, report_skipped};
use crate::client::Client;
use crate::domain::{Progress, Result, Unit};
use crate::files::{Replacement, Temporary};
use crate::model;
use crate::wire::v1::duplicate_group::Kind;
use crate::wire::v1::{DuplicateGroup, FindDuplicatesRequest};

/// Find copies and similar pictures, in folders or in a collection. No file is moved or deleted
#[derive(Args)]
#[command(after_help = "Examples:\n  lookalike duplicates ~/Pictures --report duplicates.html\n  \
                        lookalike duplicates --collection products --json")]
pub struct Duplicates {
    /// Files and folders to compare with each other, in a temporary store [default: the collection]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Only pictures that differ in at most this many bits [default: 5/16 of the bits for copies,
    /// and 5/32 for similar pictures]
    #[arg(long, value_name = "BITS")]
    max_distance: Option<u32>,

    /// Only items whose attributes match, such as: bytes > 100000
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    filter: String,

    /// Also write the groups, with their thumbnails, as one HTML file
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,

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
        let (compute, Place { target, collection }) = (&self.encoding.compute, &self.place);
        if self.paths.is_empty() {
            let client = target.connect_with(Missing::Fail, compute, |_, _| Ok(None)).await?;
            return self.find(&client, collection, report, output).await;
        }

        let (mut walk, scratch) =
            (self.walking.walk(&self.paths)?.merge_hard_links(), Temporary::folder()?);
        conclude(walk.files.len() as u64, false)?;
        let model = self.encoding.model.as_deref().unwrap_or(model::DEFAULT);
        let (server, client) =
            Setup::serve_privately(scratch.path().into(), model.into(), compute.clone()).await?;
        let work = async {
            prepare_for_pictures(&client, "", None, true).await?;
            let max_bytes = compute.limits().max_bytes;
            let adding = Adding {
                client: &client,
                collection: "",
                id_prefix: None,
                max_bytes,
                skip_copies: false,
            };
            let summary = adding.add(&mut walk, output).await?;
            report_skipped(&walk);
            conclude(summary.added, false)?;
            self.find(&client, "", report, output).await?;
            conclude(summary.added, summary.named_failed)
        };
        let outcome = work.await;
        drop(client);
        server.shut_down(Duration::ZERO).await.and(outcome)
    }

    async fn find(
        &self,
        client: &Client,
        collection: &str,
        report: Option<Replacement>,
        output: &Output,
    ) -> Result<()> {
        let about = client.collection(collection).await?;
        let collection = &*about.name;
        if !about.thumbnails {
            eprintln!("This collection keeps no thumbnails, so copies are reported as similar.");
        }
        let request = FindDuplicatesRequest {
            collection: collection.into(),
            max_distance: self.max_distance,
            filter: self.filter.clone(),
            ..Default::default()
        };
        let mut steps = std::pin::pin!(client.find_duplicates(request).await?);

        let (bar, mut shown, mut kept, mut counts) = (Bar::default(), 0, Vec::new(), [0; 2]);
        bar.start("Comparing", Some(about.count), Unit::Items);
        while let Some(step) = steps.try_next().await? {
            let reached = (step.progress * about.count as f64) as u64;
            bar.advance(reached.saturating_sub(std::mem::replace(&mut shown, reached)));
            for group in step.groups {
                bar.around(|| show(&group, output))?;
                counts[usize::from(group.kind() == Kind::Similar)] += 1;
                kept.extend(report.is_some().then_some(group));
            }
        }
        bar.finish();

        let [copies, similar] = counts.map(|count| counted(count, "group"));
        let summary = format!("{copies} of copies, and {similar} of similar pictures.");
        output.say(&summary)?;
        if let Some(mut file) = report {
            report::write(client, collection, &summary, kept, &mut file).await?;
            file.commit()?;
        }
        Ok(())
    }
}

fn show(group: &DuplicateGroup, output: &Output) -> Result<()> {
    let kind = if group.kind() == Kind::Copy { "copy" } else { "similar" };
    output.emit(json!({"kind": kind, "ids": group.ids, "distances": group.distances}), || {
        let line = |(id, distance): (&String, _)| format!("{distance:>6}  {}\n", printable(id));
        format!("{kind}\n{}", group.ids.iter().zip(&group.distances).map(line).collect::<String>())
    })
}

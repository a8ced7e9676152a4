//! Takes the groups as they are found, and passes them to standard output, the report and the keep-list.

use std::collections::HashMap;

use super::group::{Group, KINDS};
use super::keep_list::KeepList;
use super::links::Links;
use super::report::{self, Pictures};
use crate::cli::output::{Output, counted};
use crate::domain::Result;
use crate::files::Replacement;
use crate::wire::v1::duplicate_group::Kind;

pub struct Findings<'a> {
    output: &'a Output,
    report: Option<(Replacement, Vec<Group>)>,
    pub keep_list: Option<KeepList>,
    /// `None` between two sets, where a link from one to the other is just what is sought.
    pub links: Option<Links>,
    counts: HashMap<Kind, u64>,
}

impl<'a> Findings<'a> {
    pub fn new(
        output: &'a Output,
        report: Option<Replacement>,
        keep_list: Option<KeepList>,
    ) -> Self {
        let report = report.map(|file| (file, Vec::new()));
        Self { output, report, keep_list, links: None, counts: HashMap::new() }
    }

    pub fn take(&mut self, group: Group) -> Result<()> {
        let group = match &self.links {
            Some(links) => links.merge(group),
            None => Some(group),
        };
        let Some(group) = group else { return Ok(()) };
        group.show(self.output)?;
        *self.counts.entry(group.kind).or_default() += 1;
        if let Some(list) = &mut self.keep_list {
            list.note(&group);
        }
        if let Some((_, groups)) = &mut self.report {
            groups.push(group);
        }
        Ok(())
    }

    /// `names` is all that the keep-list chooses from.
    pub async fn finish(self, names: &[String], pictures: Pictures<'_>) -> Result<()> {
        let [copies, edits, similar] =
            KINDS.map(|kind| counted(self.counts.get(&kind).copied().unwrap_or(0), "group"));
        let summary =
            format!("{copies} of copies, {edits} of edits, and {similar} of similar pictures.");
        self.output.say(&summary)?;
        if let Some(list) = self.keep_list {
            let listed = list.write(names)?;
            let left_out = names.len() as u64 - listed;
            self.output.say(format_args!(
                "The keep-list has {}, and leaves out {left_out}.",
                counted(listed, "name")
            ))?;
        }
        if let Some((mut file, groups)) = self.report {
            report::write(&summary, groups, pictures, &mut file).await?;
            file.commit()?;
        }
        Ok(())
    }
}

//! The groups as one HTML file, with their thumbnails inside it.

use std::collections::HashMap;
use std::io::Write;

use bytes::Bytes;
use indicatif::HumanBytes;
use itertools::Itertools;
use rayon::prelude::*;

use super::group::{Group, KINDS, Link};
use crate::blocking;
use crate::cli::add::BYTES;
use crate::client::Client;
use crate::domain::Result;
use crate::files::id_to_path;
use crate::html::{self, escape};
use crate::picture::{Decoder, Limits, Resize};
use crate::wire::to_json;
use crate::wire::v1::duplicate_group::Kind;
use crate::wire::v1::{GetRequest, Item};

/// Later pictures are only named, so that a browser can still open the file.
const MOST_THUMBNAILS: usize = 5_000;

/// So many items fit in a reply, with their thumbnails, however large they are.
const AT_A_TIME: usize = 20;

/// Where the thumbnails come from.
pub struct Pictures<'a> {
    pub client: &'a Client,
    pub own: Set<'a>,
    /// The collection of all but the first of each group, if that is another.
    pub against: Option<&'a str>,
}

pub enum Set<'a> {
    Collection(&'a str),
    /// The ids are the paths of files that are in no store.
    Files(Limits),
}

pub async fn write(
    summary: &str,
    groups: Vec<Group>,
    pictures: Pictures<'_>,
    out: &mut impl Write,
) -> Result<()> {
    let sections = KINDS.map(|kind| groups.iter().filter(|group| group.kind == kind).collect_vec());
    let is_other = |place: usize| place > 0 && pictures.against.is_some();
    let members = sections.iter().flatten().flat_map(|group| group.members.iter().enumerate());
    let shown =
        members.map(|(place, member)| (is_other(place), &member.id)).unique().take(MOST_THUMBNAILS);
    let mut items = HashMap::new();
    for (other, ids) in shown.map(|(other, id)| (other, id.clone())).into_group_map() {
        let found = match (pictures.against.filter(|_| other), &pictures.own) {
            (Some(collection), _) | (_, &Set::Collection(collection)) => {
                stored(pictures.client, collection, &ids).await?
            }
            (_, &Set::Files(limits)) => blocking::run(move || Ok(drawn(ids, limits))).await?,
        };
        items.extend(found.into_iter().map(|item| ((other, item.id.clone()), item)));
    }

    write!(out, "{}", html::head("Duplicates", include_str!("report.css")))?;
    let order = match pictures.against {
        Some(other) => {
            format!("Each group is one picture, and then its matches in {}.", escape(other))
        }
        None => "The best file of each group is first.".into(),
    };
    writeln!(
        out,
        "<header><h1>Duplicates</h1><p>{summary} {order} Nothing was moved or deleted.</p></header>"
    )?;
    for (kind, groups) in KINDS.into_iter().zip(sections).filter(|(_, groups)| !groups.is_empty()) {
        let (title, meaning) = match kind {
            Kind::Copy => {
                ("Copies", "The same picture everywhere, only resized, recompressed or converted.")
            }
            Kind::Edit => (
                "Edits",
                "Part or all of one picture is in the other, but they differ. Check before you delete any.",
            ),
            _ => {
                ("Similar", "These only look alike: other shots of one thing, or different things.")
            }
        };
        writeln!(out, "<h2>{title}</h2><p>{meaning}</p>")?;
        for group in groups {
            write!(out, "<section>")?;
            for (place, member) in group.members.iter().enumerate() {
                write!(
                    out,
                    "{}",
                    figure(group, place, items.get(&(is_other(place), member.id.clone())))
                )?;
            }
            for Link { path, to } in &group.links {
                write!(
                    out,
                    "<p>{} is a link to {}, and takes no space.</p>",
                    escape(path),
                    escape(to)
                )?;
            }
            writeln!(out, "</section>")?;
        }
    }
    Ok(writeln!(out, "</html>")?)
}

async fn stored(client: &Client, collection: &str, ids: &[String]) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for ids in ids.chunks(AT_A_TIME) {
        let (collection, ids) = (collection.into(), ids.into());
        items.extend(
            client
                .get(GetRequest { collection, ids, thumbnails: true, ..Default::default() })
                .await?,
        );
    }
    Ok(items)
}

/// A file that can no longer be read is only named.
fn drawn(paths: Vec<String>, limits: Limits) -> Vec<Item> {
    let decoder = Decoder::new(limits);
    let item = |id: String| {
        let picture = decoder
            .decode(&std::fs::read(id_to_path(&id)).ok()?, &Resize::Fit { side: 224 })
            .ok()?;
        Some(Item { id, thumbnail: Bytes::from(picture.to_jpeg(80)), ..Item::default() })
    };
    paths.into_par_iter().filter_map(item).collect()
}

fn figure(group: &Group, place: usize, item: Option<&Item>) -> String {
    let member = &group.members[place];
    let thumbnail = item.map(|item| &item.thumbnail).filter(|jpeg| !jpeg.is_empty());
    let picture = thumbnail.map(|jpeg| html::image(jpeg, "")).unwrap_or_default();
    let (pixels, bytes) = member.sizes().unzip();
    let recorded = || {
        Some(HumanBytes(to_json(item?.attributes.clone()).get(BYTES)?.as_f64()? as u64).to_string())
    };
    let facts = [pixels, bytes.or_else(recorded), group.nearness(place)];
    let (folder, name) = member.id.split_at(member.id.rfind('/').map_or(0, |slash| slash + 1));
    format!(
        "<figure>{picture}<figcaption><span>{}<b>{}</b></span>{}</figcaption></figure>",
        escape(folder),
        escape(name),
        facts.iter().flatten().join(" · ")
    )
}

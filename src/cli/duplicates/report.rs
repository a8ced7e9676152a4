//! The groups as one HTML file, with their thumbnails inside it.

use std::collections::HashMap;
use std::io::Write;

use indicatif::HumanBytes;
use itertools::Itertools;

use crate::cli::add::BYTES;
use crate::client::Client;
use crate::domain::Result;
use crate::html::{self, escape};
use crate::wire::to_json;
use crate::wire::v1::duplicate_group::Kind;
use crate::wire::v1::{DuplicateGroup, GetRequest, Item};

/// Later pictures are only named, so that a browser can still open the file.
const MOST_THUMBNAILS: usize = 5_000;

/// So many items fit in a reply, with their thumbnails, however large they are.
const AT_A_TIME: usize = 20;

pub async fn write(
    client: &Client,
    collection: &str,
    summary: &str,
    mut groups: Vec<DuplicateGroup>,
    out: &mut impl Write,
) -> Result<()> {
    groups.sort_by_key(DuplicateGroup::kind);
    let mut items = HashMap::new();
    let shown = groups.iter().flat_map(|group| &group.ids).unique().take(MOST_THUMBNAILS);
    for ids in shown.cloned().collect_vec().chunks(AT_A_TIME) {
        let request = GetRequest {
            collection: collection.into(),
            ids: ids.into(),
            thumbnails: true,
            ..Default::default()
        };
        let found = client.get(request).await?;
        items.extend(found.into_iter().map(|item| (item.id.clone(), item)));
    }

    write!(out, "{}", html::head("Duplicates", include_str!("report.css")))?;
    writeln!(
        out,
        "<header><h1>Duplicates</h1><p>{summary} Nothing was moved or deleted.</p></header>"
    )?;
    for groups in groups.chunk_by(|a, b| a.kind == b.kind) {
        let heading = match groups[0].kind() {
            Kind::Copy => {
                "Copies</h2><p>The pixels agree, apart from size, compression, colour removed, mirroring or a caption."
            }
            _ => {
                "Similar</h2><p>These only look alike: crops, other shots of one thing, or different things. Check before you delete any."
            }
        };
        writeln!(out, "<h2>{heading}</p>")?;
        for group in groups {
            write!(out, "<section>")?;
            for (place, (id, distance)) in group.ids.iter().zip(&group.distances).enumerate() {
                write!(out, "{}", figure(id, (place > 0).then_some(*distance), items.get(id)))?;
            }
            writeln!(out, "</section>")?;
        }
    }
    Ok(writeln!(out, "</html>")?)
}

fn figure(id: &str, distance: Option<u32>, item: Option<&Item>) -> String {
    let thumbnail = item.map(|item| &item.thumbnail).filter(|jpeg| !jpeg.is_empty());
    let picture = thumbnail.map(|jpeg| html::image(jpeg, "")).unwrap_or_default();
    let bytes = item.and_then(|item| to_json(item.attributes.clone()).get(BYTES)?.as_f64());
    let facts = [
        bytes.map(|bytes| HumanBytes(bytes as u64).to_string()),
        distance.map(|bits| format!("distance {bits}")),
    ];
    let (folder, name) = id.split_at(id.rfind('/').map_or(0, |slash| slash + 1));
    format!(
        "<figure>{picture}<figcaption><span>{}<b>{}</b></span>{}</figcaption></figure>",
        escape(folder),
        escape(name),
        facts.iter().flatten().join(" · ")
    )
}

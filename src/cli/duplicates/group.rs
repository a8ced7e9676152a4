//! A group of duplicates, as it is shown.

use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::json;

use crate::cli::output::{Output, printable};
use crate::cli::verdict::{kind_name, rounded, source_json};
use crate::domain::Result;
use crate::wire::v1::duplicate_group::Kind;
use crate::wire::v1::{DuplicateGroup, MatchResult, Source};

/// The kinds, from the surest.
pub const KINDS: [Kind; 3] = [Kind::Copy, Kind::Edit, Kind::Similar];

pub struct Group {
    pub kind: Kind,
    /// The first is the best file, or with `--against`, the one of our own set.
    pub members: Vec<Member>,
    pub links: Vec<Link>,
}

/// Its distance and score are against the group's first.
#[derive(Clone)]
pub struct Member {
    pub id: String,
    pub distance: u32,
    pub score: f32,
    pub source: Option<Source>,
}

/// A further name of a file. Deleting it would free no space.
#[derive(Serialize)]
pub struct Link {
    pub path: String,
    pub to: String,
}

impl From<DuplicateGroup> for Group {
    fn from(group: DuplicateGroup) -> Self {
        let member = |(place, id): (usize, &String)| Member {
            id: id.clone(),
            distance: group.distances.get(place).copied().unwrap_or_default(),
            score: group.scores.get(place).copied().unwrap_or_default(),
            source: group.sources.get(place).filter(|source| source.width > 0).cloned(),
        };
        Self {
            kind: group.kind(),
            members: group.ids.iter().enumerate().map(member).collect(),
            links: Vec::new(),
        }
    }
}

impl Group {
    /// A file with its matches, in a group for each kind. The file's own item is no match.
    pub fn of_file(path: String, found: MatchResult, max_distance: Option<u32>) -> Vec<Self> {
        let file = Member { id: path, distance: 0, score: 1.0, source: found.source };
        let group = |kind| {
            let matches = found.matches.iter().filter(|other| {
                other.kind() == kind
                    && other.id != file.id
                    && max_distance.is_none_or(|most| other.distance <= most)
            });
            let others = matches.map(|other| Member {
                id: other.id.clone(),
                distance: other.distance,
                score: other.score,
                source: other.source.clone(),
            });
            Self {
                kind,
                members: [file.clone()].into_iter().chain(others).collect(),
                links: Vec::new(),
            }
        };
        KINDS.into_iter().map(group).filter(|group| group.members.len() > 1).collect()
    }

    pub fn show(&self, output: &Output) -> Result<()> {
        let each = |fact: fn(&Member) -> serde_json::Value| {
            self.members.iter().map(fact).collect::<Vec<_>>()
        };
        let mut json = json!({
            "kind": kind_name(self.kind),
            "ids": each(|member| member.id.as_str().into()),
            "distances": each(|member| member.distance.into()),
            "scores": each(|member| rounded(member.score).into()),
            "sources": each(|member| source_json(member.source.as_ref())),
        });
        if !self.links.is_empty() {
            json["links"] = json!(self.links);
        }
        output.emit(json, || {
            let mut text = format!("{}\n", kind_name(self.kind));
            for (place, member) in self.members.iter().enumerate() {
                let (pixels, bytes) = member.sizes().unwrap_or_default();
                let nearness = self.nearness(place).unwrap_or_default();
                text +=
                    &format!("{nearness:>12}{pixels:>12}{bytes:>12}  {}\n", printable(&member.id));
            }
            for Link { path, to } in &self.links {
                text += &format!("{:>36}  {} = {}\n", "link", printable(path), printable(to));
            }
            text
        })
    }

    /// How near a member is to the first, where the kind does not say it all.
    pub fn nearness(&self, place: usize) -> Option<String> {
        let Member { distance, score, .. } = self.members.get(place).filter(|_| place > 0)?;
        match self.kind {
            Kind::Copy => None,
            Kind::Edit => Some(format!("score {score:.2}")),
            _ => Some(format!("{distance} bits")),
        }
    }
}

impl Member {
    /// In pixels, and in bytes.
    pub fn sizes(&self) -> Option<(String, String)> {
        let Source { width, height, size_bytes, .. } = self.source.as_ref()?;
        Some((format!("{width}x{height}"), HumanBytes(*size_bytes).to_string()))
    }
}

//! `lookalike collection` and `lookalike alias`.

use std::io::IsTerminal;

use clap::Subcommand;
use serde_json::json;

use super::options::Compute;
use super::output::{Output, counted, note_missing, printable};
use super::progress::Bar;
use super::target::{Missing, Target};
use crate::client::Client;
use crate::domain::{Error, ErrorKind, Name, Result};
use crate::engine::Models;
use crate::model;
use crate::store::Store;
use crate::wire::v1::create_collection_request::Codes;
use crate::wire::v1::*;

#[derive(Subcommand)]
pub enum CollectionCommand {
    /// Make an empty collection
    #[command(
        after_help = "Examples:\n  lookalike collection create products --model shoes.onnx\n  lookalike collection create pdq --bits 256"
    )]
    Create {
        name: String,
        /// A built-in model or an .onnx file; with --server, one that it has loaded [default: dinov2-small, or the server's first]
        #[arg(long, value_name = "NAME|FILE")]
        model: Option<String>,
        /// Take codes of this many bits, and no pictures
        #[arg(long, conflicts_with = "model", value_name = "N")]
        bits: Option<u32>,
        /// Keep a thumbnail of each picture, for the web page and for telling copies
        #[arg(long, conflicts_with = "bits")]
        thumbnails: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Show every collection
    #[command(after_help = "Example:\n  lookalike collection list --server http://127.0.0.1:50051")]
    List {
        #[command(flatten)]
        target: Target,
    },
    /// Show one collection, with the names of its attributes
    #[command(visible_alias = "get", after_help = "Example:\n  lookalike collection show products")]
    Show {
        #[arg(default_value = Name::DEFAULT)]
        name: String,
        #[command(flatten)]
        target: Target,
    },
    /// Change a collection's settings
    #[command(after_help = "Example:\n  lookalike collection set products --thumbnails true")]
    Set {
        name: String,
        /// Whether to keep a thumbnail of each picture that is added from now on
        #[arg(long, required = true, action = clap::ArgAction::Set)]
        thumbnails: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Delete a collection and all its items, after asking
    #[command(after_help = "Example:\n  lookalike collection delete products")]
    Delete {
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(Subcommand)]
pub enum AliasCommand {
    /// Make an alias, or move it to another collection
    #[command(after_help = "Example:\n  lookalike alias set products products-v2")]
    Set {
        alias: String,
        collection: String,
        /// If a collection has the alias's name, delete it in the same step, after asking
        #[arg(long)]
        replace: bool,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Remove an alias, and leave its collection
    #[command(after_help = "Example:\n  lookalike alias delete products")]
    Delete {
        alias: String,
        #[command(flatten)]
        target: Target,
    },
}

impl CollectionCommand {
    pub async fn run(self, output: &Output) -> Result<()> {
        match self {
            Self::Create { name, bits: Some(bits), target, .. } => show(
                &create(&target.connect(Missing::Create).await?, &name, Codes::Bits(bits), false)
                    .await?,
                output,
            ),
            Self::Create { name, model, thumbnails, target, .. } => {
                let local = model.as_deref().unwrap_or(model::DEFAULT);
                let read = |store: &Store, bar: &Bar| Models::read(store, local, bar).map(Some);
                let client =
                    target.connect_with(Missing::Create, &Compute::default(), read).await?;
                let codes =
                    loaded_model(&client, model.as_deref().filter(|_| target.is_remote())).await?;
                show(&create(&client, &name, codes, thumbnails).await?, output)
            }
            Self::Set { name, thumbnails, target } => show(
                &set_thumbnails(&target.connect(Missing::Fail).await?, &name, thumbnails).await?,
                output,
            ),
            Self::List { target } => {
                let collections = target.connect(Missing::Fail).await?.all_collections().await?;
                collections.iter().try_for_each(|collection| show(collection, output))
            }
            Self::Show { name, target } => {
                let collection = target.connect(Missing::Fail).await?.collection(&name).await?;
                show(&collection, output)?;
                let names = collection.attribute_names.join(", ");
                output.say(format_args!(
                    "Attributes: {}",
                    if names.is_empty() { "none" } else { &names }
                ))
            }
            Self::Delete { name, yes, target } => {
                let client = target.connect(Missing::Fail).await?;
                confirm_deletion(&client.collection(&name).await?, &name, yes)?;
                let request = DeleteCollectionRequest { name: name.clone(), ..Default::default() };
                client.delete_collection(request).await?;
                output.emit(json!({"deleted": name}), || format!("Deleted the collection {name}."))
            }
        }
    }
}

impl AliasCommand {
    pub async fn run(self, output: &Output) -> Result<()> {
        match self {
            Self::Set { alias, collection, replace, yes, target } => {
                let client = target.connect(Missing::Fail).await?;
                if replace && let Ok(replaced) = client.collection(&alias).await {
                    confirm_deletion(&replaced, &alias, yes)?;
                }
                let request = SetAliasRequest {
                    alias: alias.clone(),
                    collection: collection.clone(),
                    replace_collection: replace,
                    ..Default::default()
                };
                client.set_alias(request).await?;
                output.emit(json!({"alias": alias, "collection": collection}), || {
                    format!("{alias} now points to {collection}.")
                })
            }
            Self::Delete { alias, target } => {
                let request = DeleteAliasRequest { alias: alias.clone(), ..Default::default() };
                target.connect(Missing::Fail).await?.delete_alias(request).await?;
                output.emit(json!({"deleted": alias}), || format!("Deleted the alias {alias}."))
            }
        }
    }
}

pub async fn create(
    client: &Client,
    name: &str,
    codes: Codes,
    thumbnails: bool,
) -> Result<Collection> {
    let request = CreateCollectionRequest {
        name: name.into(),
        codes: Some(codes),
        thumbnails,
        ..Default::default()
    };
    client.create_collection(request).await
}

async fn set_thumbnails(client: &Client, name: &str, thumbnails: bool) -> Result<Collection> {
    let request = UpdateCollectionRequest {
        name: name.into(),
        thumbnails: Some(thumbnails),
        ..Default::default()
    };
    client.update_collection(request).await
}

pub async fn find(client: &Client, name: &str) -> Result<Option<Collection>> {
    match client.collection(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Makes sure that there is a collection which takes pictures. An empty `default` counts as new,
/// since a server makes one unasked. The name that is returned is never an alias.
pub async fn prepare_for_pictures(
    client: &Client,
    name: &str,
    model: Option<&str>,
    thumbnails: bool,
) -> Result<Collection> {
    let collection = match (find(client, name).await?, model) {
        (None, _) => {
            let made = create(client, name, loaded_model(client, model).await?, thumbnails).await?;
            eprintln!(
                "Made the collection {} with the model {}.",
                made.name,
                printable(&made.model)
            );
            made
        }
        (Some(found), Some(model)) if model != found.model && model != found.fingerprint => {
            return Err(Error::precondition(format!(
                "the collection {name} has the model {:?}, not {model:?}; leave --model out, or name a new collection",
                found.model
            )));
        }
        (Some(found), _)
            if found.name == Name::DEFAULT && found.count == 0 && !found.model.is_empty() =>
        {
            set_thumbnails(client, &found.name, thumbnails).await?
        }
        (Some(found), _) if found.thumbnails && !thumbnails => {
            return Err(Error::precondition(format!(
                "the collection {name} keeps thumbnails; turn them off with `lookalike collection \
                 set {name} --thumbnails false`"
            )));
        }
        (Some(found), _) => found,
    };
    // Encoding nothing finds out, before any long work, whether the collection's model is loaded.
    client
        .encode(EncodeRequest { collection: collection.name.clone(), images: Vec::new() })
        .await?;
    Ok(collection)
}

/// The named model, or else the first that is loaded.
async fn loaded_model(client: &Client, name: Option<&str>) -> Result<Codes> {
    if let Some(name) = name {
        return Ok(Codes::Model(name.into()));
    }
    let models = client.models().await?;
    let first = models.into_iter().next().map(|model| Codes::Model(model.fingerprint));
    first.ok_or_else(|| {
        Error::precondition(
            "the server has no model loaded, so it takes codes only; start it with --model",
        )
    })
}

pub fn show(collection: &Collection, output: &Output) -> Result<()> {
    let Collection {
        name,
        bits,
        count,
        model,
        fingerprint,
        aliases,
        attribute_names,
        thumbnails,
        ..
    } = collection;
    let json = json!({"name": name, "bits": bits, "count": count, "model": model, "fingerprint": fingerprint,
        "aliases": aliases, "attribute_names": attribute_names, "thumbnails": thumbnails});
    output.emit(note_missing(&collection.missing_shards, json), || {
        let source = if model.is_empty() {
            "codes only".into()
        } else {
            format!("{} ({fingerprint})", printable(model))
        };
        let aliases = if aliases.is_empty() {
            String::new()
        } else {
            format!(", also called {}", aliases.join(", "))
        };
        let thumbnails = if *thumbnails { ", with thumbnails" } else { "" };
        format!("{name}: {} of {bits} bits, {source}{thumbnails}{aliases}", counted(*count, "item"))
    })
}

/// `name` may be an alias, which the server will not take for its collection: then nothing is at stake.
fn confirm_deletion(collection: &Collection, name: &str, yes: bool) -> Result<()> {
    if yes || collection.name != name {
        return Ok(());
    }
    eprint!(
        "Delete the collection {name} and its {}? This cannot be undone. [y/N] ",
        counted(collection.count, "item")
    );
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !std::io::stdin().is_terminal() {
        eprintln!();
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::precondition("nothing was deleted; answer y, or pass --yes")),
    }
}

//! Where a command's calls go: to a server, or to the same services inside this process. Either
//! way the command is a gRPC client, so it is written once.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::network::Identity;
use super::options::{Compute, Data};
use super::progress::Bar;
use crate::client::Client;
use crate::domain::{Error, Name, Result};
use crate::engine::{Engine, Models};
use crate::grpc::Services;
use crate::model::{self, Model};
use crate::router::Backend;
use crate::store::{Store, Tuning};
use crate::wire::REPLY;

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct Target {
    #[command(flatten)]
    data: Data,

    /// Use a running server, such as http://127.0.0.1:50051, in place of a data folder
    #[arg(long, env = "LOOKALIKE_SERVER", value_name = "URL")]
    server: Option<String>,

    /// Keep trying a server that is down or busy for this long, so that a command outlives a restart
    #[arg(long, env = "LOOKALIKE_RETRY_FOR", default_value_t = 60, value_name = "SECONDS")]
    retry_for: u32,

    #[command(flatten)]
    identity: Identity,
}

/// A [`Target`] and one of its collections.
#[derive(Args)]
pub struct Place {
    #[command(flatten)]
    pub target: Target,

    /// The collection, or an alias of it
    #[arg(long, short, env = "LOOKALIKE_COLLECTION", default_value = Name::DEFAULT, value_name = "NAME", help_heading = "Store")]
    pub collection: String,
}

/// The options of a command that encodes pictures for a collection.
#[derive(Args)]
pub struct Encoding {
    /// A built-in model or an .onnx file [default: the collection's own, or dinov2-small]
    #[arg(long, env = "LOOKALIKE_MODEL", value_name = "NAME|FILE")]
    pub model: Option<String>,

    #[command(flatten)]
    pub compute: Compute,
}

/// Whether a command may make the store if there is none.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Fail,
    Create,
}

impl Target {
    pub fn is_remote(&self) -> bool {
        matches!(self.server(), Ok(Some(_)))
    }

    /// Where both a server and a folder are named, an option overrules a variable.
    fn server(&self) -> Result<Option<&str>> {
        let from_variable = std::env::var("LOOKALIKE_SERVER").ok() == self.server;
        match (self.data.is_from_option(), from_variable) {
            (true, true) => Ok(None),
            (true, false) => Err(Error::invalid("give --data or --server, not both")),
            (false, _) => Ok(self.server.as_deref()),
        }
    }

    /// For commands that encode nothing, and so load no model.
    pub async fn connect(&self, missing: Missing) -> Result<Client> {
        self.connect_with(missing, &Compute::default(), |_, _| Ok(None)).await
    }

    /// For commands that encode pictures for a collection.
    pub async fn connect_to_encode(
        &self,
        missing: Missing,
        collection: &str,
        encoding: &Encoding,
    ) -> Result<Client> {
        self.connect_with(missing, &encoding.compute, |store, bar| {
            let snapshot = store.snapshot();
            match (&encoding.model, snapshot.collection(&Name::new(collection)?)) {
                (_, Err(error)) if missing == Missing::Fail => Err(error),
                (Some(name), _) => Models::read(store, name, bar).map(Some),
                (None, Ok(known)) => {
                    known.model.as_ref().map(|used| Models::read_used(store, used, bar)).transpose()
                }
                (None, Err(_)) => Models::read(store, model::DEFAULT, bar).map(Some),
            }
        })
        .await
    }

    pub async fn connect_with(
        &self,
        missing: Missing,
        compute: &Compute,
        model: impl FnOnce(&Store, &Bar) -> Result<Option<Model>>,
    ) -> Result<Client> {
        if let Some(url) = self.server()? {
            let client = Client::connect_with(url, self.identity.credentials()?).await?;
            return Ok(client.retrying(Duration::from_secs(self.retry_for.into())));
        }
        let folder = match missing {
            Missing::Create => self.data.folder()?,
            Missing::Fail => self.data.existing_folder()?,
        };
        let (store, bar) = (Store::open(&folder, Tuning::default())?, Bar::default());
        let models = Vec::from_iter(model(&store, &bar)?);
        let models = Models::start(models, compute.options(), compute.limits(), &bar)?;
        let engine =
            Engine::new(Backend::standalone(store)?, models, compute.options().threads, REPLY)?;
        let services = Services::default();
        services.start(Arc::new(engine));
        Ok(Client::in_process(services.routes(&compute.limits())))
    }
}

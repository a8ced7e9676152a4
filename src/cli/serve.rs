//! `lookalike serve`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use itertools::Itertools;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::cluster::Cluster;
use super::logging::Logging;
use super::network::Network;
use super::options::{Compute, Data, Storage};
use super::progress::Bar;
use crate::client::{Client, Credentials};
use crate::cluster::{self, Node};
use crate::domain::{Error, Result};
use crate::engine::{Engine, Models};
use crate::model::{self, Model};
use crate::router::Backend;
use crate::server::{Config, Keys, Server};
use crate::store::{Store, Tuning};
use crate::wire::REPLY;

pub const NO_MODEL: &str = "none";

/// Run the server
#[derive(Args)]
#[command(after_help = "Example:\n  lookalike serve --data ./index --listen 127.0.0.1:50051")]
pub struct Serve {
    #[command(flatten)]
    data: Data,

    /// A built-in model or an .onnx file; repeat it for several. `none` serves codes only
    /// [default: those that the collections were made with, or else dinov2-small]
    #[arg(long, env = "LOOKALIKE_MODEL", value_delimiter = ',', value_name = "NAME|FILE|none")]
    model: Vec<String>,

    #[command(flatten)]
    network: Network,

    #[command(flatten)]
    compute: Compute,

    #[command(flatten)]
    storage: Storage,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    logging: Logging,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let traces = self.logging.start()?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut stopped = std::pin::pin!(async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("shutting down");
        });

        let (delay, key) = (self.network.shutdown_delay(), self.network.own_key());
        let config = self.network.config(self.compute.limits())?;
        let setup = Setup {
            folder: self.data.folder()?,
            tuning: self.storage.tuning()?,
            cluster: self.cluster.config(key, config.tls.clone())?,
            models: self.model,
            compute: self.compute,
        };
        let server = Server::bind(config).await?;
        tokio::select! {
            engine = setup.start(Bar::logged()) => {
                server.ready(engine?).await;
                tokio::select! { () = stopped => {}, () = server.track_readiness() => {} }
            }
            () = &mut stopped => {}
        }
        server.shut_down(delay).await?;
        tracing::info!("stopped");
        if let Some(traces) = traces {
            traces.flush().await;
        }
        Ok(())
    }
}

/// What it takes to start a server's engine.
pub struct Setup {
    folder: PathBuf,
    tuning: Tuning,
    cluster: Option<cluster::Config>,
    models: Vec<String>,
    compute: Compute,
}

impl Setup {
    /// A server on a free loopback port, and a client of it.
    pub async fn serve_privately(
        folder: PathBuf,
        model: String,
        compute: Compute,
    ) -> Result<(Server, Client)> {
        // Other users of this machine can reach loopback too.
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|_| Error::internal("the system gives no random numbers"))?;
        let key = hex::encode(secret);
        let keys = Keys::new(std::slice::from_ref(&key), &[]);
        let config = Config {
            listen: "127.0.0.1:0".into(),
            keys,
            limits: compute.limits(),
            ..Config::default()
        };
        let server = Server::bind(config).await?;
        let setup =
            Self { folder, tuning: Tuning::default(), cluster: None, models: vec![model], compute };
        server.ready(setup.start(Bar::default()).await?).await;
        let credentials = Credentials { key: Some(key), ..Credentials::default() };
        let client = Client::connect_with(&server.address().to_string(), credentials).await?;
        Ok((server, client))
    }

    async fn start(mut self, bar: Bar) -> Result<Arc<Engine>> {
        let mut node = None;
        if let Some(config) = self.cluster.take() {
            let node = node.insert(Node::start(config, self.folder.clone(), self.tuning).await?);
            if self.models != [NO_MODEL] {
                node.bucket.fetch_models(node.store()).await?;
            }
        }
        // A thread of its own, since the runtime would wait for a blocking task at exit, and a
        // signal must not wait for a download.
        let (sender, opened) = oneshot::channel();
        std::thread::spawn(move || sender.send(self.open(node, &bar)).is_ok());
        let engine =
            Arc::new(opened.await.map_err(|_| Error::internal("the server failed to start"))??);
        engine.introduce_models().await?;
        Ok(engine)
    }

    fn open(&self, node: Option<Arc<Node>>, bar: &Bar) -> Result<Engine> {
        let backend = match node {
            Some(node) => Backend::Cluster(node),
            None => Backend::standalone(Store::open(&self.folder, self.tuning)?)?,
        };
        let options = self.compute.options();
        let models = Models::start(
            self.read_models(&backend.store(), bar)?,
            options,
            self.compute.limits(),
            bar,
        )?;
        Engine::new(backend, models, options.threads, REPLY)
    }

    fn read_models(&self, store: &Store, bar: &Bar) -> Result<Vec<Model>> {
        let snapshot = store.snapshot();
        let used = snapshot.collections().filter_map(|collection| collection.model.as_ref());
        let used: Vec<_> = used.unique_by(|model| &model.fingerprint).collect();
        match self.models.as_slice() {
            [] if used.is_empty() => Ok(vec![Models::read(store, model::DEFAULT, bar)?]),
            [] => used.into_iter().map(|used| Models::read_used(store, used, bar)).collect(),
            [only] if only == NO_MODEL => Ok(Vec::new()),
            names if names.contains(&NO_MODEL.into()) => {
                Err(Error::invalid("--model none cannot go with other models"))
            }
            names => names.iter().map(|name| Models::read(store, name, bar)).collect(),
        }
    }
}

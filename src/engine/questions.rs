//! What a request needs of each shard. A single node is one shard that only ever asks itself, so
//! there is one way to scan, to read and to merge.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Engine;
use super::coder::Encode;
use super::nearest::Scan;
use super::reading::{Fetch, Listing};
use crate::cluster::is_the_nodes_own;
use crate::cluster::messages::{AskRequest, Topic};
use crate::domain::{Context, Error, Result};
use crate::store::{Collection, CollectionId, Op, Outcome};

pub(super) trait Question: Serialize + DeserializeOwned + Sync {
    const TOPIC: Topic;
    type Answer: Serialize + DeserializeOwned;

    /// From what this node holds.
    fn answer(&self, engine: &Engine) -> impl Future<Output = Result<Self::Answer>> + Send;
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("questions and answers are plain data").into()
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| Error::internal(format!("a peer's message cannot be read: {error}")))
}

impl Engine {
    /// Answers another node.
    pub async fn answer(&self, request: AskRequest) -> Result<Bytes> {
        async fn answer<Q: Question>(engine: &Engine, question: &[u8]) -> Result<Bytes> {
            Ok(encode(&decode::<Q>(question)?.answer(engine).await?))
        }
        self.node()?.check_addressee(&request)?;
        self.backing.read(request.min_sequence).await?;
        match request.topic() {
            Topic::Scan => answer::<Scan>(self, &request.question).await,
            Topic::Fetch => answer::<Fetch>(self, &request.question).await,
            Topic::List => answer::<Listing>(self, &request.question).await,
            Topic::Count => answer::<Count>(self, &request.question).await,
            Topic::Effect => answer::<Effect>(self, &request.question).await,
            Topic::Encode => answer::<Encode>(self, &request.question).await,
            Topic::Unspecified => Err(Error::invalid("the topic is unknown")),
        }
    }

    pub(super) async fn ask<Q: Question>(
        &self,
        shard: u32,
        min_sequence: u64,
        question: &Q,
    ) -> Result<Q::Answer> {
        let Some(node) = self.backing.node() else { return question.answer(self).await };
        if node.shard.index == Some(shard) {
            let own = async {
                self.backing.read(min_sequence).await?;
                question.answer(self).await
            };
            match own.await {
                Err(error) if is_the_nodes_own(&error) => {
                    tracing::debug!(%error, "asking another replica")
                }
                answer => return answer,
            }
        }
        decode(&node.ask_shard(shard, Q::TOPIC, encode(question), min_sequence).await?)
    }

    pub(super) async fn ask_all<Q: Question<Answer: Send>>(
        &self,
        min_sequence: u64,
        question: &Q,
    ) -> Result<Vec<Q::Answer>> {
        try_join_all(self.backing.shards().map(|shard| self.ask(shard, min_sequence, question)))
            .await
    }

    /// This node's share of a collection.
    pub(super) fn share(&self, id: CollectionId) -> Result<(Arc<Collection>, u64)> {
        let snapshot = self.snapshot();
        let collection = snapshot.collection_by_id(id)?;
        collection.intact()?;
        Ok((collection.clone(), snapshot.sequence))
    }

    /// The items in each of some collections.
    pub(super) async fn counts(&self, collections: Vec<CollectionId>) -> Result<Vec<u64>> {
        let (places, newest) =
            (0..collections.len(), collections.iter().copied().fold(0, u64::max));
        let shards = self.ask_all(newest, &Count(collections)).await?;
        Ok(places.map(|place| shards.iter().map(|counts| counts[place]).sum()).collect())
    }

    /// Commits a write, and gathers what it did on the shards that it concerns.
    pub(super) async fn commit(
        &self,
        op: Op,
        shards: impl IntoIterator<Item = u32>,
    ) -> Result<Outcome> {
        let mut outcome = self.backing.submit(op).await.await?;
        if self.backing.node().is_some() {
            let (question, sequence) = (Effect(outcome.sequence), outcome.sequence);
            let effects =
                try_join_all(shards.into_iter().map(|shard| self.ask(shard, sequence, &question)))
                    .await;
            for effect in
                effects.context(|| "the write is stored, but its effect cannot be counted")?
            {
                outcome.deleted += effect.deleted;
                outcome.unknown.extend(effect.unknown);
            }
        }
        Ok(outcome)
    }
}

#[derive(Serialize, Deserialize)]
struct Count(Vec<CollectionId>);

impl Question for Count {
    const TOPIC: Topic = Topic::Count;
    type Answer = Vec<u64>;

    async fn answer(&self, engine: &Engine) -> Result<Vec<u64>> {
        let snapshot = engine.snapshot();
        Ok(self
            .0
            .iter()
            .map(|&id| snapshot.collection_by_id(id).map_or(0, |share| share.count()))
            .collect())
    }
}

#[derive(Serialize, Deserialize)]
struct Effect(u64);

impl Question for Effect {
    const TOPIC: Topic = Topic::Effect;
    type Answer = Outcome;

    async fn answer(&self, engine: &Engine) -> Result<Outcome> {
        engine.node()?.effect(self.0)
    }
}

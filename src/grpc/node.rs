//! The service that a cluster's nodes call on each other.

use tonic::Request;

use super::{Reply, Services, respond};
use crate::cluster::messages::node_service_server::NodeService;
use crate::cluster::messages::{
    AskRequest, AskResponse, CompactRequest, CompactResponse, GreetRequest, GreetResponse,
};

#[tonic::async_trait]
impl NodeService for Services {
    async fn greet(&self, request: Request<GreetRequest>) -> Reply<GreetResponse> {
        let GreetRequest { standing, joining } = request.into_inner();
        let ours = self.engine()?.node()?.greeted(standing.unwrap_or_default(), joining).await;
        respond("Greet", ours.map(|standing| GreetResponse { standing: Some(standing) }))
    }

    async fn ask(&self, request: Request<AskRequest>) -> Reply<AskResponse> {
        let answer = self.engine()?.answer(request.into_inner()).await;
        respond("Ask", answer.map(|answer| AskResponse { answer }))
    }

    async fn compact(&self, request: Request<CompactRequest>) -> Reply<CompactResponse> {
        respond("Compact", self.engine()?.node()?.compact_own(request.into_inner()).await)
    }
}

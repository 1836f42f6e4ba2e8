//! The coordinator's Flight service: Flight SQL, and beside it the JSON page ticket, which Flight SQL's own
//! dispatch would refuse for not being protobuf.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, PollInfo, SchemaResult, Ticket,
};
use async_trait::async_trait;
use pagescan_shared::{ipc, protocol};
use tonic::{Request, Response, Status, Streaming};

use crate::coordinator::Coordinator;
use crate::flight_sql::Statements;

/// The longest statement.
const MAX_REQUEST_BYTES: usize = 16 << 20;

type Reply<T> = Result<Response<T>, Status>;

pub struct CoordinatorService(Statements);

impl CoordinatorService {
    pub fn server(coordinator: Arc<Coordinator>) -> FlightServiceServer<Self> {
        FlightServiceServer::new(Self(Statements::new(coordinator))).max_decoding_message_size(MAX_REQUEST_BYTES)
    }
}

#[async_trait]
impl FlightService for CoordinatorService {
    type HandshakeStream = <Statements as FlightService>::HandshakeStream;
    type ListFlightsStream = <Statements as FlightService>::ListFlightsStream;
    type DoGetStream = <Statements as FlightService>::DoGetStream;
    type DoPutStream = <Statements as FlightService>::DoPutStream;
    type DoExchangeStream = <Statements as FlightService>::DoExchangeStream;
    type DoActionStream = <Statements as FlightService>::DoActionStream;
    type ListActionsStream = <Statements as FlightService>::ListActionsStream;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let ticket = &request.get_ref().ticket;
        if !ticket.trim_ascii_start().starts_with(b"{") {
            return self.0.do_get(request).await;
        }
        let (schema, events) = self.0.coordinator.read_pages(protocol::page_ticket(ticket)?).await?;
        Ok(Response::new(ipc::encode_pages(&schema, events)))
    }

    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        self.0.handshake(request).await
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        self.0.list_flights(request).await
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        self.0.get_flight_info(request).await
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        self.0.poll_flight_info(request).await
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        self.0.get_schema(request).await
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        self.0.do_put(request).await
    }

    async fn do_exchange(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        self.0.do_exchange(request).await
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        self.0.do_action(request).await
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        self.0.list_actions(request).await
    }
}

//! The coordinator's Flight service: Flight SQL, and beside it the page ticket and the page map, which Flight
//! SQL's own dispatch would refuse.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::sql::Any;
use arrow_flight::{
    Action, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, PollInfo, SchemaResult, Ticket,
};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use pagescan_shared::{ipc, protocol};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::coordinator::Coordinator;
use crate::flight_sql::Statements;
use crate::query::actions;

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
        let is_flight_sql =
            Any::decode(ticket.clone()).is_ok_and(|any| any.type_url.contains("arrow.flight.protocol.sql"));
        if is_flight_sql {
            return self.0.do_get(request).await;
        }
        let pages = protocol::page_ticket(ticket)?;
        let (schema, events) = self.0.coordinator.holder_of(&pages.file).await?.read_pages(pages).await?;
        Ok(Response::new(ipc::encode_pages(&schema, events)))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        Ok(Response::new(protocol::handshake()))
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
        if let Some(answer) = actions::answer(&self.0.coordinator, request.get_ref()).await? {
            return Ok(Response::new(stream::iter([Ok(arrow_flight::Result::new(answer))]).boxed()));
        }
        if request.get_ref().r#type != protocol::PAGE_MAP {
            return self.0.do_action(request).await;
        }
        let map = protocol::map_request(&request.get_ref().body)?;
        let answer = self.0.coordinator.holder_of(&map.file).await?.page_map(map).await?;
        Ok(Response::new(stream::iter([Ok(arrow_flight::Result::new(answer))]).boxed()))
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Ok(self.0.list_actions(request).await?.map(|all| {
            all.chain(stream::iter(actions::types().into_iter().chain([protocol::page_map_action()]).map(Ok))).boxed()
        }))
    }
}

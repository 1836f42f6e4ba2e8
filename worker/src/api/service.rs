//! A worker's Flight service.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::flight::calls::{MAX_MESSAGE_BYTES, WorkerTicket, decode, encode};
use pagescan_protocol::flight::{calls, ipc};
use tonic::{Request, Response, Status, Streaming};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct WorkerService(Arc<dyn WorkerApi>);

impl WorkerService {
    pub fn server(worker: Arc<dyn WorkerApi>) -> FlightServiceServer<Self> {
        FlightServiceServer::new(Self(worker)).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

fn only_pages<T>() -> Reply<T> {
    Err(Status::unimplemented("a worker serves page tickets and the page-map action; send SQL to the coordinator"))
}

#[async_trait]
impl FlightService for WorkerService {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        Ok(Response::new(match WorkerTicket::decode(&request.get_ref().ticket)? {
            WorkerTicket::Scan(scan) => ipc::encode_scan(scan.spec.output_schema(), self.0.scan(scan)),
            WorkerTicket::Pages(pages) => {
                let (schema, events) = self.0.read_pages(pages).await?;
                ipc::encode_pages(&schema, events)
            }
        }))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let Action { r#type: name, body } = request.into_inner();
        let answer = match name.as_str() {
            calls::NODE => encode(&self.0.node().await?)?,
            calls::HEALTH => encode(&self.0.health().await?)?,
            calls::LIST => encode(&self.0.list(&decode::<String>(&body)?).await?)?,
            calls::CONFIRM => {
                let (location, edition) = decode::<(String, _)>(&body)?;
                encode(&self.0.confirm(&location, edition).await?)?
            }
            calls::READ_LAKE => {
                let (location, as_of) = decode::<(String, _)>(&body)?;
                encode(&self.0.read_lake(&location, as_of).await?)?
            }
            calls::LIST_FILES => encode(&self.0.list_files(decode(&body)?).await?)?,
            calls::LINK_OUTSIDE => {
                let (locations, prefixes) = decode(&body)?;
                encode(&self.0.link_outside(locations, prefixes).await?)?
            }
            calls::EXAMINE => {
                let (files, with_pages) = decode(&body)?;
                encode(&self.0.examine(files, with_pages).await?)?
            }
            calls::FOOTERS => encode(&self.0.footers(decode(&body)?).await?)?,
            calls::INDEXES => encode(&self.0.indexes(decode(&body)?).await?)?,
            calls::PROBE => encode(&self.0.probe(decode(&body)?).await?)?,
            calls::PAGE_MAP => self.0.page_map(calls::map_request(&body)?).await?,
            calls::INDEX_FILES => {
                let (location, files) = decode(&body)?;
                let events = self.0.index_files(location, files);
                return Ok(Response::new(events.map(|event| Ok(arrow_flight::Result::new(encode(&event?)?))).boxed()));
            }
            _ => return only_pages(),
        };
        Ok(Response::new(stream::iter([Ok(arrow_flight::Result::new(answer))]).boxed()))
    }

    /// The target of a `COPY`, and then its steps.
    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let mut messages = request.into_inner();
        let first = messages.message().await?.filter(|first| first.flight_descriptor.is_none());
        let Some(first) = first else { return only_pages() };
        // The steps end at the first that cannot be read, which fails the write.
        let step = |message: Result<FlightData, Status>| decode(&message.ok()?.data_body).ok();
        let steps = messages.scan((), move |(), message| future::ready(step(message)));
        self.0.write(decode(&first.data_body)?, steps.boxed()).await?;
        Ok(Response::new(stream::empty().boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Ok(Response::new(stream::iter([Ok(calls::page_map_action())]).boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        Ok(Response::new(calls::handshake()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        only_pages()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        only_pages()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        only_pages()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        only_pages()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        only_pages()
    }
}

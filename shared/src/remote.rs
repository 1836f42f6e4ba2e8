//! A worker reached over Flight.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, Ticket};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::holder::{BloomProbe, ChunkIndex, Costed, Holder, IndexRequest, Listing, ScanStream};
use crate::protocol::{self, MAX_MESSAGE_BYTES, WorkerTicket};
use crate::work::{FileVersion, MapRequest, PageRequest, ScanEvent, ScanRequest};
use crate::{Error, ErrorKind, Result, ipc};

/// HTTP/2 credit: about two result messages ahead per stream.
const STREAM_WINDOW: u32 = 4 << 20;
/// Room for many stalled streams, so that one slow client does not hold up other queries.
const CONNECTION_WINDOW: u32 = 1 << 30;

/// A channel that connects on first use and again after a break. Needs a Tokio runtime.
pub fn channel(url: &str) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|error| Error::invalid(format!("{url}: {error}")))?;
    Ok(endpoint
        .connect_timeout(Duration::from_secs(5))
        .http2_keep_alive_interval(Duration::from_secs(5))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .connect_lazy())
}

#[derive(Debug, Clone)]
pub struct RemoteHolder {
    url: Arc<str>,
    client: FlightServiceClient<Channel>,
}

impl RemoteHolder {
    pub fn new(url: &str) -> Result<Self> {
        let client = FlightServiceClient::new(channel(url)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { url: url.into(), client })
    }

    fn failure(&self, status: Status) -> Error {
        match Error::from(status) {
            error if error.kind() == ErrorKind::WorkerLost => self.lost(error),
            error => error,
        }
    }

    fn lost(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::WorkerLost, format!("lost the worker at {}: {why}", self.url))
    }

    async fn act(&self, name: &str, body: impl Into<Bytes>) -> Result<Bytes> {
        let answer =
            async { self.client.clone().do_action(Action::new(name, body)).await?.into_inner().message().await };
        let answer = answer.await.map_err(|status| self.failure(status))?;
        Ok(answer.ok_or_else(|| self.lost("it gave no answer"))?.body)
    }

    async fn call<T: DeserializeOwned>(&self, name: &str, request: impl Serialize) -> Result<T> {
        protocol::decode(&self.act(name, protocol::encode(&request)?).await?)
    }

    async fn get(self, ticket: WorkerTicket) -> Result<(SchemaRef, ScanStream)> {
        let opened = self.client.clone().do_get(Ticket::new(ticket.encode()?)).await;
        let mut messages = opened.map_err(|status| self.failure(status))?.into_inner();
        let first = messages.message().await.map_err(|status| self.failure(status))?;
        let schema = Arc::new(Schema::try_from(&first.ok_or_else(|| self.lost("it sent no schema"))?)?);
        let batch_schema = schema.clone();
        let events = messages.map(move |message| match message {
            Ok(message) => ipc::decode_event(&message, &batch_schema),
            Err(status) => Err(self.failure(status)),
        });
        Ok((schema, events.boxed()))
    }
}

#[async_trait]
impl Holder for RemoteHolder {
    fn url(&self) -> Option<&str> {
        Some(&self.url)
    }

    async fn list(&self, location: &str) -> Result<Costed<Listing>> {
        self.call(protocol::LIST, location).await
    }

    async fn footers(&self, files: Vec<FileVersion>) -> Result<Costed<Vec<Bytes>>> {
        self.call(protocol::FOOTERS, files).await
    }

    async fn indexes(&self, requests: Vec<IndexRequest>) -> Result<Costed<Vec<Option<ChunkIndex>>>> {
        self.call(protocol::INDEXES, requests).await
    }

    async fn probe(&self, probes: Vec<BloomProbe>) -> Result<Costed<Vec<Vec<bool>>>> {
        self.call(protocol::PROBE, probes).await
    }

    async fn page_map(&self, request: MapRequest) -> Result<Bytes> {
        self.act(protocol::PAGE_MAP, serde_json::to_vec(&request).map_err(Error::internal)?).await
    }

    fn scan(&self, request: ScanRequest) -> ScanStream {
        let mut sent = request.units.len() as u64;
        let events = self.clone().get(WorkerTicket::Scan(request)).map_ok(|(_, events)| events).try_flatten_stream();
        let counted = events.map_ok(move |mut event| {
            if let ScanEvent::Commit(commit) = &mut event {
                commit.stats.units_sent += std::mem::take(&mut sent);
            }
            event
        });
        counted.boxed()
    }

    async fn read_pages(&self, request: PageRequest) -> Result<(SchemaRef, ScanStream)> {
        self.clone().get(WorkerTicket::Pages(request)).await
    }
}

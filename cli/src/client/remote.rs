//! A server, over Flight.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::utils::flight_data_to_arrow_batch;
use arrow_flight::{Action, FlightDescriptor};
use futures::{FutureExt, StreamExt};
use pagescan_cluster::dial::Link;
use pagescan_coordinator::QueryReport;
use pagescan_protocol::flight::calls::{LIST_QUERIES, MAX_MESSAGE_BYTES, STATS_HEADER};
use pagescan_server::credentials::Credentials;
use serde::de::DeserializeOwned;
use tonic::Status;
use tonic::metadata::MetadataValue;

use super::response::{Part, Request, Response};
use crate::terminal::progress::ProgressSource;

#[derive(Clone)]
pub struct Remote {
    url: Arc<str>,
    client: FlightServiceClient<Link>,
}

fn with_stats<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert(STATS_HEADER, MetadataValue::from_static("1"));
    request
}

impl Remote {
    pub fn new(url: &str, credentials: &Credentials) -> Result<Self> {
        let client = FlightServiceClient::new(credentials.dialer()?.link(url)?);
        Ok(Self { url: url.into(), client: client.max_decoding_message_size(MAX_MESSAGE_BYTES) })
    }

    /// pagescan's own errors say all there is to say. Others come from the way to the server.
    fn failure(&self, status: &Status) -> anyhow::Error {
        match status.details() {
            [] => anyhow!("the server at {}: {}", self.url, pagescan_error::Error::from(status.clone())),
            _ => anyhow!("{}", status.message()),
        }
    }

    /// An action that answers in JSON.
    pub async fn action<T: DeserializeOwned>(&self, name: &str, body: String) -> Result<T> {
        let answers = self.client.clone().do_action(Action::new(name, body)).await;
        let answer = answers.map_err(|status| self.failure(&status))?.into_inner().message().await;
        let answer = answer.map_err(|status| self.failure(&status))?.unwrap_or_default();
        serde_json::from_slice(&answer.body).with_context(|| format!("{} gave no answer to {name}", self.url))
    }

    pub fn request(&self, descriptor: FlightDescriptor) -> Request {
        self.clone().fetch(descriptor).boxed()
    }

    async fn fetch(mut self, descriptor: FlightDescriptor) -> Result<Response> {
        let info = self.client.get_flight_info(with_stats(descriptor)).await;
        let mut info = info.map_err(|status| self.failure(&status))?.into_inner();
        let ticket = info.endpoint.pop().and_then(|endpoint| endpoint.ticket).filter(|_| info.endpoint.is_empty());
        let request = with_stats(ticket.with_context(|| format!("{} did not answer with one endpoint", self.url))?);
        let mut messages = self.client.do_get(request).await.map_err(|status| self.failure(&status))?.into_inner();
        // The first message repeats the schema.
        messages.message().await.map_err(|status| self.failure(&status))?;

        let progress_source =
            std::str::from_utf8(&info.app_metadata).ok().map(|id| self.progress_source(id.to_owned()));
        let schema = Arc::new(info.try_decode_schema()?);
        let batch_schema = schema.clone();
        let parts = messages.map(move |message| {
            let message = message.map_err(|status| self.failure(&status))?;
            Ok(match message.data_header.is_empty() {
                true => Part::Stats(serde_json::from_slice(&message.app_metadata)?),
                false => Part::Rows(flight_data_to_arrow_batch(&message, batch_schema.clone(), &HashMap::new())?),
            })
        });
        Ok(Response { schema, parts: parts.boxed(), progress_source })
    }

    fn progress_source(&self, id: String) -> ProgressSource {
        let remote = self.clone();
        Arc::new(move || {
            let (remote, id) = (remote.clone(), id.clone());
            async move { remote.action::<Vec<QueryReport>>(LIST_QUERIES, id).await.ok()?.pop() }.boxed()
        })
    }
}

//! Runs statements on a server, over Flight SQL.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arrow_flight::FlightDescriptor;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use arrow_flight::utils::flight_data_to_arrow_batch;
use pagescan_shared::dial::{Dialer, Link};
use pagescan_shared::protocol::{MAX_MESSAGE_BYTES, STATS_HEADER};
use pagescan_shared::stats::Stats;
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Request, Status};

use crate::output::Output;

pub struct Remote {
    url: String,
    client: FlightServiceClient<Link>,
}

impl Remote {
    pub fn new(url: &str, dialer: &Dialer) -> Result<Self> {
        let client = FlightServiceClient::new(dialer.link(url)?);
        Ok(Self { url: url.to_owned(), client: client.max_decoding_message_size(MAX_MESSAGE_BYTES) })
    }

    /// pagescan's own errors say all there is to say. Others come from the way to the server.
    fn failure(&self, status: &Status) -> anyhow::Error {
        match status.details() {
            [] => anyhow!("the server at {}: {}", self.url, pagescan_shared::Error::from(status.clone())),
            _ => anyhow!("{}", status.message()),
        }
    }

    pub async fn statement(&self, sql: &str, output: &mut Output, with_stats: bool) -> Result<Stats> {
        let mut client = self.client.clone();
        let command = CommandStatementQuery { query: sql.to_owned(), transaction_id: None };
        let info = client.get_flight_info(FlightDescriptor::new_cmd(command.as_any().encode_to_vec())).await;
        let mut info = info.map_err(|status| self.failure(&status))?.into_inner();
        let ticket = info.endpoint.pop().and_then(|endpoint| endpoint.ticket).filter(|_| info.endpoint.is_empty());
        let mut request =
            Request::new(ticket.with_context(|| format!("{} did not answer with one endpoint", self.url))?);
        if with_stats {
            request.metadata_mut().insert(STATS_HEADER, MetadataValue::from_static("1"));
        }
        let mut messages = client.do_get(request).await.map_err(|status| self.failure(&status))?.into_inner();

        let schema = Arc::new(info.try_decode_schema()?);
        let (mut writer, mut stats) = (output.begin(&schema)?, Stats::default());
        // The first message repeats the schema.
        messages.message().await.map_err(|status| self.failure(&status))?;
        while let Some(message) = messages.message().await.map_err(|status| self.failure(&status))? {
            if message.data_header.is_empty() {
                stats = serde_json::from_slice(&message.app_metadata)?;
            } else {
                writer.write(&flight_data_to_arrow_batch(&message, schema.clone(), &HashMap::new())?)?;
            }
        }
        writer.finish()?;
        Ok(stats)
    }
}

//! What a coordinator and a worker say about one part, in a `DoExchange`.

use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use bytes::Bytes;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::flight::calls;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::Streaming;

use crate::scan::progress::ScanProgress;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Wait for a client with this ticket.
    Offer(Bytes),
    Run(Work),
    /// The client gets this error.
    Stop(Error),
}

#[derive(Serialize, Deserialize)]
pub struct Work {
    pub plan: Bytes,
    /// As the client has been promised it.
    pub schema: SchemaRef,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready,
    Claimed,
    Progress(Progress),
    Done(Result<()>),
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    /// Since the last report.
    pub new_rows: u64,
    pub scans: Vec<(u64, ScanProgress)>,
}

pub fn encode(message: &impl Serialize) -> Result<FlightData> {
    Ok(FlightData::new().with_data_body(calls::encode(message)?))
}

pub async fn next<T: DeserializeOwned>(messages: &mut Streaming<FlightData>) -> Result<T> {
    let message = messages.message().await?.ok_or_else(|| Error::new(ErrorKind::WorkerLost, "its call has ended"))?;
    calls::decode(&message.data_body)
}

//! Looks up one event with the `arrow-flight` crate's client. The argument is the server's `http://HOST:PORT`.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::util::pretty::print_batches;
use arrow_flight::sql::client::FlightSqlServiceClient;
use futures::TryStreamExt;
use tonic::transport::Endpoint;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("give the server's URL")?;
    let mut client = FlightSqlServiceClient::new(Endpoint::new(url)?.connect().await?);
    let mut query = client.prepare("select id, kind from 'events/' where id = $1".into(), None).await?;
    query.set_parameters(RecordBatch::try_from_iter([("$1", Arc::new(Int64Array::from(vec![42])) as ArrayRef)])?)?;
    let ticket = query.execute().await?.endpoint.remove(0).ticket.context("no ticket")?;
    let batches: Vec<RecordBatch> = client.do_get(ticket).await?.try_collect().await?;
    Ok(print_batches(&batches)?)
}

//! What a worker's port needs of the code that sends parts of results straight to clients.

use arrow_flight::FlightData;
use async_trait::async_trait;
use pagescan_error::Result;
use tonic::Streaming;

use super::ipc::FlightStream;

/// The ticket of a part starts with this, and no other does.
pub const TICKET_TAG: &[u8] = b"\0part1";

#[async_trait]
pub trait Parts: Send + Sync {
    /// A coordinator's `DoExchange` about one part.
    async fn offer(&self, orders: Streaming<FlightData>) -> Result<FlightStream>;

    /// A `DoGet`, from a caller who may be anyone.
    fn redeem(&self, ticket: &[u8]) -> Result<FlightStream>;
}

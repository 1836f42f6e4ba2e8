//! Flight SQL statements.

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    CommandStatementQuery, CommandStatementUpdate, ProstMessageExt, SqlInfo, TicketStatementQuery,
};
use arrow_flight::{FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, Ticket};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use pagescan_shared::protocol::{self, STATS_HEADER};
use pagescan_shared::types::plain_schema;
use pagescan_shared::{Error, ipc};
use prost::Message;
use tonic::{Request, Response, Status};

use crate::coordinator::Coordinator;
use crate::pending::Pending;
use crate::query::Query;

pub struct Statements {
    pub coordinator: Arc<Coordinator>,
    pending: Pending<Query>,
}

impl Statements {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, pending: Pending::default() }
    }
}

#[async_trait]
impl FlightSqlService for Statements {
    type FlightService = Self;

    async fn get_flight_info_statement(
        &self,
        command: CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Result<Response<FlightInfo>, Status> {
        let query = self.coordinator.plan(&command.query).await?;
        let info = FlightInfo::new().try_with_schema(&plain_schema(&query.schema())).map_err(Error::from)?;
        // `pagescan query` follows a query's progress by this.
        let info = info.with_app_metadata(query.id().to_string());
        let handle = TicketStatementQuery { statement_handle: protocol::encode(&self.pending.put(query))? };
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(handle.as_any().encode_to_vec()));
        Ok(Response::new(info.with_descriptor(request.into_inner()).with_endpoint(endpoint)))
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Result<Response<<Self as FlightService>::DoGetStream>, Status> {
        let query = protocol::decode(&ticket.statement_handle).ok().and_then(|handle| self.pending.take(handle));
        let query = query
            .ok_or_else(|| Status::not_found("the ticket was used already, or has expired; run the statement again"))?;
        let messages = ipc::encode_batches(Arc::new(plain_schema(&query.schema())), query.run());
        if !request.metadata().contains_key(STATS_HEADER) {
            return Ok(Response::new(messages));
        }
        let stats = async move {
            let json = serde_json::to_vec(&query.stats().await?).map_err(Error::internal)?;
            Ok(FlightData::new().with_app_metadata(json))
        };
        Ok(Response::new(messages.chain(stream::once(stats)).boxed()))
    }

    /// Returns -1, which the protocol takes as an unknown count of rows.
    async fn do_put_statement_update(
        &self,
        command: CommandStatementUpdate,
        _: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        self.coordinator.plan(&command.query).await?.run().try_for_each(|_| async { Ok(()) }).await?;
        Ok(-1)
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}

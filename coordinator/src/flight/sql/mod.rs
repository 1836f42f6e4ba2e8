//! Flight SQL's commands and actions.

pub mod catalog;
mod info;
mod prepared;
pub mod session;
mod types;
mod update;

use arrow_flight::sql::{
    ActionCancelQueryRequest, ActionCancelQueryResult, ActionCreatePreparedStatementRequest, Any, Command,
    ProstMessageExt,
};
use arrow_flight::{Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo};
use bytes::Bytes;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::flight::calls;
use prost::Message;
use tonic::metadata::MetadataMap;

use self::prepared::Handle;
pub use self::update::put;
use super::tickets::Pending;
use crate::query::coordinator::{Coordinator, NO_TRANSACTIONS};
use crate::query::source::{Form, Source};

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE_PREPARED: &str = "ClosePreparedStatement";
const CANCEL: &str = "CancelFlightInfo";
const OLD_CANCEL: &str = "CancelQuery";

/// What a descriptor's command asks for.
pub enum Asked {
    Query(Source),
    /// A statement that has no values yet for this many parameters.
    Unbound(Source, usize),
    Catalog(Command),
}

/// `None` if the bytes are not meant as Flight SQL.
pub fn command(bytes: &Bytes) -> Result<Option<Command>> {
    let any = Any::decode(bytes.clone()).ok().filter(|any| any.type_url.contains("arrow.flight.protocol.sql"));
    any.map(Command::try_from).transpose().map_err(Error::invalid)
}

pub fn asked(command: Command, headers: &MetadataMap) -> Result<Asked> {
    match command {
        Command::CommandStatementQuery(statement) => {
            plain(statement.query, statement.transaction_id, headers).map(Asked::Query)
        }
        Command::CommandPreparedStatementQuery(prepared) => {
            Handle::decode(&prepared.prepared_statement_handle)?.asked()
        }
        other => Ok(Asked::Catalog(other)),
    }
}

fn plain(text: String, transaction: Option<Bytes>, headers: &MetadataMap) -> Result<Source> {
    match transaction.filter(|id| !id.is_empty()) {
        Some(_) => Err(Error::unsupported(NO_TRANSACTIONS)),
        None => Ok(Source { text, form: Form::Sql, namespace: session::namespace(headers) }),
    }
}

pub fn unbound(count: usize) -> Error {
    Error::invalid(format!("the statement has parameters up to ${count}, and no values were bound"))
}

fn unsupported(command: &Command) -> Error {
    match command {
        Command::CommandStatementIngest(_) => {
            Error::unsupported("pagescan takes no uploads; write Parquet files into its data folder")
        }
        Command::CommandStatementSubstraitPlan(_) => Error::unsupported("Substrait is not supported; send SQL"),
        other => Error::unsupported(format!("this call does not take {}", other.type_url())),
    }
}

fn decode<M: Message + Default>(body: &[u8]) -> Result<M> {
    M::decode(body).map_err(Error::invalid)
}

fn unpack<M: ProstMessageExt>(body: &[u8]) -> Result<M> {
    let message = decode::<Any>(body)?.unpack().map_err(Error::invalid)?;
    message.ok_or_else(|| Error::invalid(format!("the action's body is no {}", M::type_url())))
}

pub fn action_types() -> impl Iterator<Item = ActionType> {
    let all = [
        (PREPARE, "Describes a statement's parameters and columns, and gives a handle to run it by"),
        (CLOSE_PREPARED, "Ends the use of a prepared statement"),
        (CANCEL, "Cancels the query of a FlightInfo"),
        (OLD_CANCEL, "The same, for older drivers"),
        (session::SET, "Sets the session's catalog or schema"),
        (session::GET, "The session's catalog and schema"),
        (session::CLOSE, "Ends the session"),
    ];
    all.into_iter().map(|(name, description)| ActionType { r#type: name.into(), description: description.into() })
}

/// The action's result, if it has one.
pub async fn act(
    coordinator: &Coordinator,
    pending: &Pending,
    action: &Action,
    headers: &MetadataMap,
) -> Result<Option<Vec<u8>>> {
    Ok(Some(match action.r#type.as_str() {
        PREPARE => {
            let request: ActionCreatePreparedStatementRequest = unpack(&action.body)?;
            let source = plain(request.query, request.transaction_id, headers)?;
            prepared::prepare(coordinator, source).await?.as_any().encode_to_vec()
        }
        // The client's handle is all there is of it.
        CLOSE_PREPARED => return Ok(None),
        CANCEL => {
            let info = decode::<CancelFlightInfoRequest>(&action.body)?.info.unwrap_or_default();
            CancelFlightInfoResult::new(cancel(pending, &info)?).encode_to_vec()
        }
        OLD_CANCEL => {
            let info = decode(&unpack::<ActionCancelQueryRequest>(&action.body)?.info)?;
            // The two actions number their outcomes alike.
            ActionCancelQueryResult { result: cancel(pending, &info)?.into() }.as_any().encode_to_vec()
        }
        "BeginTransaction" | "EndTransaction" | "BeginSavepoint" | "EndSavepoint" => {
            return Err(Error::unsupported(NO_TRANSACTIONS));
        }
        other => return Err(Error::unsupported(format!("there is no action {other}; ListActions names them all"))),
    }))
}

fn cancel(pending: &Pending, info: &FlightInfo) -> Result<CancelStatus> {
    let ticket = info.endpoint.first().and_then(|endpoint| endpoint.ticket.as_ref());
    let ticket = ticket.ok_or_else(|| Error::invalid("the FlightInfo has no ticket"))?;
    let Some(Command::TicketStatementQuery(ticket)) = command(&ticket.ticket)? else {
        return Ok(CancelStatus::NotCancellable);
    };
    let query = calls::decode(&ticket.statement_handle).ok().and_then(|handle| pending.find(handle));
    match query.is_some_and(|query| query.cancel()) {
        true => Ok(CancelStatus::Cancelled),
        false => Err(Error::new(ErrorKind::NotFound, "the query has ended already")),
    }
}

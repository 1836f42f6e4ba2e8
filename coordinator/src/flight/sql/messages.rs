//! Decodes Flight SQL's messages, and refuses those that a call does not take.

use arrow_flight::sql::{Any, Command, ProstMessageExt};
use bytes::Bytes;
use pagescan_error::{Error, Result};
use prost::Message;

use crate::query::source::Source;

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

pub fn unbound(count: usize) -> Error {
    Error::invalid(format!("the statement has parameters up to ${count}, and no values were bound"))
}

pub fn unsupported(command: &Command) -> Error {
    match command {
        Command::CommandStatementIngest(_) => {
            Error::unsupported("pagescan takes no uploads; write Parquet files into its data folder")
        }
        Command::CommandStatementSubstraitPlan(_) => Error::unsupported("Substrait is not supported; send SQL"),
        other => Error::unsupported(format!("this call does not take {}", other.type_url())),
    }
}

pub fn decode<M: Message + Default>(body: &[u8]) -> Result<M> {
    M::decode(body).map_err(Error::invalid)
}

pub fn unpack<M: ProstMessageExt>(body: &[u8]) -> Result<M> {
    let message = decode::<Any>(body)?.unpack().map_err(Error::invalid)?;
    message.ok_or_else(|| Error::invalid(format!("the action's body is no {}", M::type_url())))
}

//! What a ticket carries so that another coordinator can answer it.
//!
//! A client asks for a result in two calls. If its coordinator stops between them, the second reaches another one, or
//! the same one after a restart. That one plans the query anew, with the caller's own rights. So a forged ticket can do
//! nothing that a statement could not.

use std::hash::{Hash, Hasher};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use futures::stream;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_format::types::plain_schema;
use pagescan_protocol::flight::ipc::{self, FlightStream};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::untrusted;
use crate::query::Query;

/// A `FlightInfo` must stay a small message.
const MAX_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Spare {
    /// A query that has changed nothing, and a hash of the columns that its client was promised.
    Command {
        command: Bytes,
        columns: u64,
    },
    /// The result of a statement that has taken effect, and must not run again, as an IPC stream.
    Outcome(Bytes),
    None,
}

fn hash(schema: &Schema) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    plain_schema(schema).fields().hash(&mut hasher);
    hasher.finish()
}

fn encode(schema: &Schema, batches: &[RecordBatch]) -> Option<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema).ok()?;
    batches.iter().try_for_each(|batch| writer.write(batch)).ok()?;
    writer.into_inner().ok().filter(|bytes| bytes.len() <= MAX_BYTES)
}

impl Spare {
    pub fn of(query: &Query, command: &Bytes) -> Self {
        if query.changes() && !query.writes_when_run() {
            let outcome = query.outcome().and_then(|batches| encode(&query.schema(), &batches));
            return outcome.map_or(Self::None, |bytes| Self::Outcome(bytes.into()));
        }
        match command.len() {
            ..=MAX_BYTES => Self::Command { command: command.clone(), columns: hash(&query.schema()) },
            _ => Self::None,
        }
    }
}

pub fn check_columns(query: &Query, promised: u64) -> Result<()> {
    let message = "the result's columns have changed since it was planned; run the statement again";
    (hash(&query.schema()) == promised).then_some(()).ok_or_else(|| Error::new(ErrorKind::FileChanged, message))
}

pub fn outcome(bytes: &[u8]) -> Result<FlightStream> {
    let reader = untrusted::read(bytes)?;
    let schema = plain_schema(&reader.schema()).into();
    let batches: Vec<RecordBatch> = reader.collect::<Result<_, _>>().map_err(Error::invalid)?;
    Ok(ipc::encode_batches(schema, stream::iter(batches.into_iter().map(Ok))))
}

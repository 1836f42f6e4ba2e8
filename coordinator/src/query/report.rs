//! What an operator is told of a query.

use std::fmt;

use pagescan_protocol::query_id::QueryId;
use pagescan_protocol::stats::Stats;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueryState {
    Planning,
    /// Its client has not asked for the result yet.
    Planned,
    /// For a turn to run.
    Queued,
    Running,
    Finished,
    Failed,
    Cancelled,
}

impl QueryState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for QueryState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// A query at one moment. Flight actions send this as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueryReport {
    pub id: QueryId,
    pub state: QueryState,
    pub sql: String,
    /// Who ran it, on a server with `--access`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Milliseconds since 1970.
    pub started: u64,
    /// From its arrival to its end, or to now.
    pub seconds: f64,
    /// The part of that spent waiting for a turn to run.
    pub queued_seconds: f64,
    /// The part spent waiting for the client to take rows.
    pub client_seconds: f64,
    /// The share of the scans' candidate rows that have been dealt with.
    pub progress: f64,
    /// Rows of the result so far.
    pub rows: u64,
    pub error: Option<String>,
    pub stats: Stats,
}

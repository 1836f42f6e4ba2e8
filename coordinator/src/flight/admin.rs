//! The Flight actions with which an operator lists workers and queries, and cancels one. They answer in JSON.

use arrow_flight::{Action, ActionType};
use bytes::Bytes;
use pagescan_error::{Error, Result};
use pagescan_protocol::flight::calls::{CANCEL_QUERY, LIST_QUERIES, LIST_WORKERS};
use pagescan_protocol::query_id::QueryId;

use crate::query::Coordinator;

pub fn types() -> [ActionType; 3] {
    [
        (LIST_WORKERS, "The workers and their GPUs, as JSON"),
        (LIST_QUERIES, "Running and recent queries, as JSON. With a query's id as the body, only that one"),
        (CANCEL_QUERY, "Cancels the query whose id is the body"),
    ]
    .map(|(name, description)| ActionType { r#type: name.to_owned(), description: description.to_owned() })
}

/// `None` if the action is not one of these.
pub async fn answer(coordinator: &Coordinator, action: &Action) -> Result<Option<Bytes>> {
    let (queries, id) = (coordinator.queries(), || String::from_utf8_lossy(&action.body).parse::<QueryId>());
    let json = match action.r#type.as_str() {
        LIST_WORKERS => serde_json::to_vec(&coordinator.workers().await?),
        LIST_QUERIES if action.body.is_empty() => serde_json::to_vec(&queries.list().await),
        LIST_QUERIES => serde_json::to_vec(&[queries.report(id()?).await?]),
        CANCEL_QUERY => {
            queries.cancel(id()?)?;
            serde_json::to_vec(&queries.report(id()?).await?)
        }
        _ => return Ok(None),
    };
    Ok(Some(json.map_err(Error::internal)?.into()))
}

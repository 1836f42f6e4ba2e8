//! The Flight actions with which an operator lists workers and queries, and cancels one. They answer in JSON.

use std::time::Duration;

use arrow_flight::{Action, ActionType};
use bytes::Bytes;
use futures::future::join_all;
use pagescan_error::{Error, Result};
use pagescan_protocol::flight::calls::{CANCEL_QUERY, LIST_QUERIES, LIST_WORKERS};
use pagescan_protocol::health::Health;
use pagescan_protocol::query_id::QueryId;
use serde::{Deserialize, Serialize};

use crate::cluster::{Cluster, Member};
use crate::query::coordinator::Coordinator;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkerReport {
    /// The id of its data folder, in a cluster.
    pub node: Option<String>,
    pub url: Option<String>,
    /// Present if it answered.
    pub health: Option<Health>,
    /// Otherwise, why not.
    pub problem: Option<String>,
}

async fn ask(member: &Member) -> WorkerReport {
    let answer = match tokio::time::timeout(ANSWER_WITHIN, member.holder.health()).await {
        Ok(answer) => answer.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer within {ANSWER_WITHIN:?}")),
    };
    let (node, url) = (member.id().map(str::to_owned), member.holder.url().map(str::to_owned));
    WorkerReport { node, url, problem: answer.as_ref().err().cloned(), health: answer.ok() }
}

pub async fn workers(cluster: &Cluster) -> Result<Vec<WorkerReport>> {
    let view = cluster.view().await?;
    let mut all = join_all(view.holders.iter().map(|member| ask(member))).await;
    let absent = |(id, why)| WorkerReport { node: Some(id), url: None, health: None, problem: Some(why) };
    all.extend(view.absent.into_iter().map(absent));
    all.sort_by(|one, other| one.node.cmp(&other.node));
    Ok(all)
}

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

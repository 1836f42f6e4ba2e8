//! How each worker is doing, for an operator.

use std::time::Duration;

use futures::future::join_all;
use pagescan_error::Result;
use pagescan_protocol::health::Health;
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::members::Member;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// As JSON, this is what clients get from the action `list-workers`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkerReport {
    /// The id of its data folder, in a cluster.
    pub node: Option<String>,
    pub url: Option<String>,
    /// Present if it answered.
    #[serde(rename = "condition")]
    pub health: Option<Health>,
    /// Otherwise, why not.
    pub problem: Option<String>,
}

async fn ask(member: &Member) -> WorkerReport {
    let answer = match tokio::time::timeout(ANSWER_TIMEOUT, member.api.health()).await {
        Ok(answer) => answer.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer within {ANSWER_TIMEOUT:?}")),
    };
    let (node, url) = (member.id().map(str::to_owned), member.api.url().map(str::to_owned));
    WorkerReport { node, url, problem: answer.as_ref().err().cloned(), health: answer.ok() }
}

impl Cluster {
    pub async fn reports(&self) -> Result<Vec<WorkerReport>> {
        let view = self.view().await?;
        let mut all = join_all(view.workers.iter().map(|member| ask(member))).await;
        let absent = |(id, why)| WorkerReport { node: Some(id), url: None, health: None, problem: Some(why) };
        all.extend(view.absent.into_iter().map(absent));
        all.sort_by(|one, other| one.node.cmp(&other.node));
        Ok(all)
    }
}

//! Whether a worker fits the cluster. It finds out before it writes to etcd, so that a refusal leaves no trace.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::Action;
use arrow_flight::flight_service_client::FlightServiceClient;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use pagescan_error::{Error, Result};
use pagescan_protocol::flight::calls;
use serde::{Deserialize, Serialize};
use tonic::Code;
use twox_hash::XxHash64;

use super::Registry;
use super::lease::{LIFETIME, RENEW_EVERY, check_no_rival};
use super::store::{Change, Store};
use crate::dial::Dialer;

const COORDINATORS: &str = "coordinators/";
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// A running coordinator, under its lease.
#[derive(Serialize, Deserialize)]
struct CoordinatorRecord {
    /// Of the token that it sends to workers, if any.
    token_check: Option<u16>,
}

/// Enough to notice a wrong token, and too little to find the right one.
fn check_digits(token: &str) -> u16 {
    XxHash64::oneshot(0, token.as_bytes()) as u16
}

/// Shows joining workers that a coordinator runs, since they do not know its address.
pub struct Presence {
    store: Arc<dyn Store>,
    record: CoordinatorRecord,
    lease: i64,
}

impl Presence {
    pub async fn enter(store: Arc<dyn Store>, token: Option<&str>) -> Result<Self> {
        let mut presence = Self { store, record: CoordinatorRecord { token_check: token.map(check_digits) }, lease: 0 };
        presence.write().await?;
        Ok(presence)
    }

    async fn write(&mut self) -> Result<()> {
        let lease = self.store.grant(LIFETIME).await?;
        let key = format!("{COORDINATORS}{lease:x}");
        let value = serde_json::to_vec(&self.record).map_err(Error::internal)?;
        self.store.write(&key, 0, vec![Change::Put { key: key.clone(), value, lease: Some(lease) }]).await?;
        self.lease = lease;
        Ok(())
    }

    /// Never returns. The registry's copy logs an outage of etcd.
    pub async fn keep<T>(&mut self) -> T {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            if let Ok(false) = self.store.renew(self.lease).await {
                _ = self.write().await;
            }
        }
    }

    /// If this fails, the lease runs out.
    pub async fn leave(self) {
        _ = tokio::time::timeout(ANSWER_WITHIN, self.store.revoke(self.lease)).await;
    }
}

/// `None` if the worker gives no answer.
async fn admits_us(url: &str, dialer: &Dialer) -> Option<bool> {
    let mut client = FlightServiceClient::new(dialer.link(url).ok()?);
    match tokio::time::timeout(ANSWER_WITHIN, client.do_action(Action::new(calls::NODE, ""))).await.ok()? {
        Ok(_) => Some(true),
        Err(status) => (status.code() == Code::Unauthenticated).then_some(false),
    }
}

impl Registry {
    /// `tokens` are those that the worker admits. One node that agrees is enough, so that another's wrong token
    /// keeps no worker out.
    pub async fn check_may_join(&self, id: &str, tokens: &[String], dialer: &Dialer) -> Result<()> {
        let refusal = |why: String| {
            Error::invalid(format!("{why}; give it a --token-file with the nodes' token, the coordinators' first"))
        };
        let (coordinators, workers) =
            self.read(|state| Ok::<_, Error>((state.all::<CoordinatorRecord>(COORDINATORS)?, state.workers()?)))?;
        let is_admitted = |(_, coordinator): &(String, CoordinatorRecord)| {
            tokens.is_empty() || tokens.iter().any(|token| Some(check_digits(token)) == coordinator.token_check)
        };
        if !coordinators.is_empty() && !coordinators.iter().any(is_admitted) {
            return Err(refusal("this worker would not admit the cluster's coordinators".to_owned()));
        }
        if let Some((_, rival)) = workers.iter().find(|(other, _)| other == id) {
            check_no_rival(id, &rival.url, dialer).await?;
        }
        let others = workers.iter().filter(|(other, _)| other != id).map(|(_, worker)| &worker.url);
        let mut answers: FuturesUnordered<_> =
            others.map(|url| async move { (url, admits_us(url, dialer).await) }).collect();
        let mut refused = None;
        while let Some((url, admitted)) = answers.next().await {
            match admitted {
                Some(true) => return Ok(()),
                Some(false) => refused = Some(url),
                None => {}
            }
        }
        refused.map_or(Ok(()), |url| Err(refusal(format!("the worker at {url} does not admit this worker"))))
    }
}

//! A worker's place in the cluster, which lasts as long as it renews its lease.

use std::sync::Arc;
use std::time::Duration;

use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::api::WorkerApi;

use super::records::{FOLDERS, FORMAT_KEY, Folder, WORKERS, WorkerRecord, check_format, parse, put, touch_format};
use super::store::{Change, Store};
use crate::dial::Dialer;
use crate::remote::RemoteWorker;

pub(super) const LIFETIME: Duration = Duration::from_secs(8);
pub(super) const RENEW_EVERY: Duration = Duration::from_millis(1500);

/// Fails if the worker at `url` answers to this id.
pub(super) async fn check_no_rival(id: &str, url: &str, dialer: &Dialer) -> Result<()> {
    let answer = async { RemoteWorker::new(url, dialer)?.node().await };
    if answer.await.is_ok_and(|other| other.as_deref() == Some(id)) {
        return Err(Error::invalid(format!("the worker at {url} has the id {id} too; give each its own --node-id")));
    }
    Ok(())
}

pub struct Membership {
    store: Arc<dyn Store>,
    dialer: Dialer,
    id: String,
    record: WorkerRecord,
    lease: Option<i64>,
}

impl Membership {
    pub fn new(store: Arc<dyn Store>, dialer: Dialer, id: String, record: WorkerRecord) -> Self {
        Self { store, dialer, id, record, lease: None }
    }

    /// Takes over the id from a worker that no longer answers. One that still does may hold other files, which
    /// would drop out of their tables.
    pub async fn join(&mut self) -> Result<()> {
        let key = format!("{WORKERS}{}", self.id);
        let mut silent = None;
        loop {
            let revision = check_format(self.store.get(FORMAT_KEY).await?.as_ref())?;
            let rival = self.registered().await?.filter(|rival| rival.url != self.record.url);
            if let Some(WorkerRecord { url, .. }) = rival.as_ref().filter(|_| rival != silent) {
                check_no_rival(&self.id, url, &self.dialer).await?;
                silent = rival;
                continue;
            }
            let lease = self.store.grant(LIFETIME).await?;
            let value = serde_json::to_vec(&self.record).map_err(Error::internal)?;
            let changes =
                vec![Change::Put { key: key.clone(), value, lease: Some(lease) }, self.folder(false), touch_format()];
            if self.store.write(FORMAT_KEY, revision, changes).await? {
                self.lease = Some(lease);
                return Ok(());
            }
            // Workers that start together each wait a different time.
            tokio::time::sleep(Duration::from_millis(lease.unsigned_abs() % 199)).await;
        }
    }

    fn folder(&self, left: bool) -> Change {
        put(format!("{FOLDERS}{}", self.id), &Folder { last_url: self.record.url.clone(), left })
    }

    async fn registered(&self) -> Result<Option<WorkerRecord>> {
        let key = format!("{WORKERS}{}", self.id);
        self.store.get(&key).await?.map(|entry| parse(&key, &entry)).transpose()
    }

    /// Renews the lease, and joins again after losing it. Returns only if it cannot ever join.
    pub async fn keep(&mut self) -> Error {
        let mut warned = false;
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            match self.renew().await {
                Ok(()) => warned = false,
                Err(error) if error.kind() != ErrorKind::Unavailable => return error,
                Err(error) if !std::mem::replace(&mut warned, true) => tracing::warn!("still serving: {error}"),
                Err(_) => {}
            }
        }
    }

    async fn renew(&mut self) -> Result<()> {
        if let Some(lease) = self.lease
            && self.store.renew(lease).await?
            && self.registered().await?.as_ref() == Some(&self.record)
        {
            return Ok(());
        }
        tracing::warn!("this worker was taken for lost, and joins again");
        self.join().await
    }

    /// New queries no longer use this worker.
    pub async fn leave(self) -> Result<()> {
        let (Some(lease), key) = (self.lease, format!("{WORKERS}{}", self.id)) else { return Ok(()) };
        if let Some(entry) = self.store.get(&key).await?
            && parse::<WorkerRecord>(&key, &entry)? == self.record
        {
            self.store.write(&key, entry.revision, vec![self.folder(true)]).await?;
        }
        self.store.revoke(lease).await
    }
}

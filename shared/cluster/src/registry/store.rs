//! The few calls that the registry makes of etcd. Only their implementation needs `protoc` to build.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use pagescan_error::Result;

#[derive(Debug, Clone)]
pub struct Entry {
    pub value: Bytes,
    /// When it was last written.
    pub revision: i64,
    /// When this process got it.
    pub received: Instant,
}

pub type Entries = BTreeMap<String, Entry>;

/// Whole transactions, in order. A key without an entry was deleted.
pub type Events = BoxStream<'static, Result<Vec<(String, Option<Entry>)>>>;

#[derive(Debug, Clone)]
pub enum Change {
    Put { key: String, value: Vec<u8>, lease: Option<i64> },
    Delete(String),
}

/// Keys are relative to the cluster's prefix.
#[async_trait]
pub trait Store: Debug + Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// Everything at one moment, and the changes from then on.
    async fn follow(&self) -> Result<(Entries, Events)>;

    /// Makes all the changes if `guard` was last written at `revision`, where 0 is never. Says whether it did.
    async fn write(&self, guard: &str, revision: i64, changes: Vec<Change>) -> Result<bool>;

    async fn grant(&self, lifetime: Duration) -> Result<i64>;

    /// False if the lease has ended.
    async fn renew(&self, lease: i64) -> Result<bool>;

    async fn revoke(&self, lease: i64) -> Result<()>;
}

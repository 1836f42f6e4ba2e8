//! The store, on etcd.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{
    Client, Compare, CompareOp, ConnectOptions, EventType, GetOptions, KeyValue, PutOptions, Txn, TxnOp, WatchOptions,
};
use futures::StreamExt;
use pagescan_error::{Error, ErrorKind, Result, with_causes};
use pagescan_protocol::flight::calls::MAX_MESSAGE_BYTES;
use tonic::transport::ClientTlsConfig;

use super::store::{Change, Entries, Entry, Events, Store};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// With parts of at most 256 KiB, a page stays under 32 MiB.
const PAGE_KEYS: i64 = 128;

struct Member {
    url: String,
    client: Client,
    logged_in: AtomicBool,
}

pub struct Etcd {
    /// A client for each. The library's own balancing would keep choosing members that are down.
    members: Vec<Member>,
    /// A name and a password.
    user: Option<(String, String)>,
    current: AtomicUsize,
    prefix: String,
}

impl fmt::Debug for Etcd {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.members.iter().map(|member| &member.url)).finish()
    }
}

fn failure(url: &str, error: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("etcd at {url}: {error}"))
}

fn describe(error: &etcd_client::Error) -> String {
    match error {
        etcd_client::Error::GRpcStatus(status) if status.message().ends_with("user name is empty") => {
            "it wants a user; give --etcd-user and --etcd-password-file".to_owned()
        }
        etcd_client::Error::GRpcStatus(status) => {
            std::error::Error::source(status).map_or_else(|| status.message().to_owned(), with_causes)
        }
        other => other.to_string(),
    }
}

fn entry(pair: &KeyValue) -> Entry {
    Entry { value: Bytes::copy_from_slice(pair.value()), revision: pair.mod_revision(), received: Instant::now() }
}

fn relative(prefix: usize, pair: &KeyValue) -> String {
    String::from_utf8_lossy(&pair.key()[prefix..]).into_owned()
}

impl Etcd {
    /// Nothing is sent yet.
    pub async fn new(urls: &[String], prefix: &str, tls: Option<ClientTlsConfig>) -> Result<Self> {
        let mut members = Vec::new();
        for url in urls {
            // Errors and logs name the URL.
            if url.contains('@') {
                return Err(Error::invalid("an etcd URL takes no user; give --etcd-user and --etcd-password-file"));
            }
            let options = ConnectOptions::new().with_connect_timeout(CALL_TIMEOUT).with_require_leader(true);
            let options = options.with_auto_token_refresh(true);
            // etcd hangs up on a client that pings more often than every five seconds.
            let mut options = options.with_keep_alive(2 * CALL_TIMEOUT, CALL_TIMEOUT).with_keep_alive_while_idle(false);
            if tls.is_some() || url.starts_with("https:") {
                let tls = tls.clone().unwrap_or_else(|| ClientTlsConfig::new().with_native_roots());
                options = options.with_tls(tls.timeout(CALL_TIMEOUT));
            }
            let client = Client::connect([url], Some(options)).await.map_err(|error| failure(url, describe(&error)))?;
            members.push(Member { url: url.clone(), client, logged_in: false.into() });
        }
        Ok(Self { members, user: None, current: 0.into(), prefix: format!("{}/", prefix.trim_end_matches('/')) })
    }

    /// It logs in to each member when it first calls it, so that one that is down holds nothing up.
    pub fn with_user(self, name: String, password: String) -> Self {
        Self { user: Some((name, password)), ..self }
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Tries up to this many members, starting with the last that answered.
    async fn call<T, Call: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        members: usize,
        call: impl Fn(Client) -> Call,
    ) -> Result<T> {
        let (first, mut failed) = (self.current.load(Relaxed), Error::invalid("no etcd URL was given"));
        for at in (first..first + members).map(|at| at % self.members.len()) {
            let Member { url, client, logged_in } = &self.members[at];
            let attempt = async {
                let mut client = client.clone();
                if self.user.is_some() && !logged_in.load(Relaxed) {
                    client.update_user(self.user.clone()).await?;
                    logged_in.store(true, Relaxed);
                }
                call(client).await
            };
            failed = match tokio::time::timeout(CALL_TIMEOUT, attempt).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => failure(url, describe(&error)),
                Err(_) => failure(url, "no answer"),
            };
            // A change to etcd's users or roles may have ended the session.
            logged_in.store(false, Relaxed);
            self.current.store((at + 1) % self.members.len(), Relaxed);
        }
        Err(failed)
    }
}

#[async_trait]
impl Store for Etcd {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let get = |mut client: Client| async move { client.get(self.key(key), None).await };
        Ok(self.call(self.members.len(), get).await?.kvs().first().map(entry))
    }

    async fn follow(&self) -> Result<(Entries, Events)> {
        // The prefix ends in a slash, and `0` comes next.
        let (prefix, end) = (self.prefix.len(), format!("{}0", &self.prefix[..self.prefix.len() - 1]));
        let (mut entries, mut from, mut revision) = (Entries::new(), self.prefix.clone().into_bytes(), 0);
        loop {
            let options = GetOptions::new().with_range(end.as_str()).with_limit(PAGE_KEYS).with_revision(revision);
            let get = |client: Client| {
                let mut client = client.kv_client().max_decoding_message_size(MAX_MESSAGE_BYTES);
                let (from, options) = (from.clone(), options.clone());
                async move { client.get(from, Some(options)).await }
            };
            let page = self.call(self.members.len(), get).await?;
            if revision == 0 {
                revision = page.header().map_or(0, |header| header.revision());
            }
            entries.extend(page.kvs().iter().map(|pair| (relative(prefix, pair), entry(pair))));
            match page.kvs().last().filter(|_| page.more()) {
                Some(last) => from = [last.key(), &[0]].concat(),
                None => break,
            }
        }
        let watch = |client: Client| async move {
            let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
            let mut client = client.watch_client().max_decoding_message_size(MAX_MESSAGE_BYTES);
            client.watch(self.prefix.as_str(), Some(options)).await
        };
        let responses = self.call(self.members.len(), watch).await?;
        let url = self.members[self.current.load(Relaxed)].url.clone();
        let events = responses.map(move |response| {
            let response = response.map_err(|error| failure(&url, describe(&error)))?;
            if response.canceled() {
                return Err(failure(&url, format!("it ended the watch: {}", response.cancel_reason())));
            }
            let change = |event: &etcd_client::Event| {
                let pair = event.kv()?;
                Some((relative(prefix, pair), (event.event_type() == EventType::Put).then(|| entry(pair))))
            };
            Ok(response.events().iter().filter_map(change).collect())
        });
        Ok((entries, events.boxed()))
    }

    async fn write(&self, guard: &str, revision: i64, changes: Vec<Change>) -> Result<bool> {
        let operation = |change| match change {
            Change::Put { key, value, lease } => {
                TxnOp::put(self.key(&key), value, lease.map(|lease| PutOptions::new().with_lease(lease)))
            }
            Change::Delete(key) => TxnOp::delete(self.key(&key), None),
        };
        let unchanged = Compare::mod_revision(self.key(guard), CompareOp::Equal, revision);
        let txn = Txn::new().when([unchanged]).and_then(changes.into_iter().map(operation).collect::<Vec<_>>());
        let write = |mut client: Client| {
            let txn = txn.clone();
            async move { client.txn(txn).await }
        };
        // A write that got no answer may have been made, so it is not sent again.
        Ok(self.call(1, write).await?.succeeded())
    }

    async fn grant(&self, lifetime: Duration) -> Result<i64> {
        let grant = |mut client: Client| async move { client.lease_grant(lifetime.as_secs() as i64, None).await };
        Ok(self.call(self.members.len(), grant).await?.id())
    }

    async fn renew(&self, lease: i64) -> Result<bool> {
        let renew = |mut client: Client| async move {
            match client.lease_keep_alive(lease).await {
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(false),
                renewed => renewed.map(|_| true),
            }
        };
        self.call(self.members.len(), renew).await
    }

    async fn revoke(&self, lease: i64) -> Result<()> {
        self.call(self.members.len(), |mut client| async move { client.lease_revoke(lease).await }).await.map(drop)
    }
}

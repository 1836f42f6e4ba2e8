//! A copy of the registry in memory, which a watch keeps current, and which serves while etcd is away.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use pagescan_error::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::lists::{self, PendingList, Place};
use super::records::{Definition, FORMAT_KEY, State, TABLES, check_format, format_revision, put, touch_format};
use super::store::{Change, Events, Store};

const RECONNECT_AFTER: Duration = Duration::from_millis(500);
const CATCH_UP_WITHIN: Duration = Duration::from_secs(5);
/// By default etcd takes 128 operations and 1.5 MiB in a request.
const MAX_CHANGES: usize = 100;
const MAX_BYTES: usize = 1 << 20;

/// Wakes its owner after each change, and when etcd comes back.
pub type Changes = watch::Receiver<State>;

#[derive(Debug)]
pub struct Registry {
    store: Arc<dyn Store>,
    state: watch::Receiver<State>,
    /// File lists that etcd does not have yet.
    pub(super) unsaved: Mutex<BTreeMap<Place, PendingList>>,
}

async fn keep_current(store: Arc<dyn Store>, mut events: Events, state: &watch::Sender<State>) {
    loop {
        let error = loop {
            match events.try_next().await {
                Ok(Some(changes)) => state.send_modify(|state| {
                    for (key, entry) in changes {
                        match entry {
                            Some(entry) => state.entries.insert(key, entry),
                            None => state.entries.remove(&key),
                        };
                    }
                }),
                Ok(None) => break Error::new(ErrorKind::Unavailable, "etcd ended the watch"),
                Err(error) => break error,
            }
        };
        tracing::warn!("going on with the workers and tables last seen: {error}");
        state.send_modify(|state| state.outage = Some(error));
        events = loop {
            match store.follow().await {
                Ok((entries, events)) => {
                    state.send_replace(State { entries, outage: None });
                    break events;
                }
                Err(_) => tokio::time::sleep(RECONNECT_AFTER).await,
            }
        };
    }
}

impl Registry {
    pub async fn open(store: Arc<dyn Store>) -> Result<Self> {
        let (entries, events) = store.follow().await?;
        check_format(entries.get(FORMAT_KEY))?;
        let ((sender, state), watched) = (watch::channel(State { entries, outage: None }), store.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = keep_current(watched, events, &sender) => {}
                () = sender.closed() => {}
            }
        });
        Ok(Self { store, state, unsaved: Mutex::default() })
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.borrow())
    }

    pub fn changes(&self) -> Changes {
        self.state.clone()
    }

    /// Waits until the copy holds every write that has been made so far.
    pub async fn catch_up(&self) -> Result<()> {
        self.read(|state| state.outage.clone()).map_or(Ok(()), Err)?;
        let revision = check_format(self.store.get(FORMAT_KEY).await?.as_ref())?;
        let mut state = self.state.clone();
        let caught_up = state.wait_for(|state| format_revision(state) >= revision);
        match tokio::time::timeout(CATCH_UP_WITHIN, caught_up).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Error::new(ErrorKind::Unavailable, "etcd's watch has fallen behind")),
        }
    }

    /// Writes what `plan` asks for, and then deletes the lists that nothing refers to any more. Changes that
    /// do not fit one request are made in order, and `plan` is asked again for the rest.
    pub(super) async fn update(&self, plan: impl Fn(&State) -> Result<Vec<Change>>) -> Result<()> {
        self.apply(plan).await?;
        // What is left now goes with the next update.
        _ = self.apply(lists::unused).await;
        Ok(())
    }

    async fn apply(&self, plan: impl Fn(&State) -> Result<Vec<Change>>) -> Result<()> {
        loop {
            self.catch_up().await?;
            let (revision, mut changes) = self.read(|state| Ok::<_, Error>((format_revision(state), plan(state)?)))?;
            if changes.is_empty() {
                return Ok(());
            }
            let mut bytes = 0;
            let fits = |change: &&Change| {
                bytes += match change {
                    Change::Put { key, value, .. } => key.len() + value.len(),
                    Change::Delete(key) => key.len(),
                };
                bytes <= MAX_BYTES
            };
            let count = changes.iter().take(MAX_CHANGES).take_while(fits).count();
            if count == 0 {
                return Err(Error::invalid("a name and its definition may take up to 1 MiB"));
            }
            let whole = changes.split_off(count).is_empty();
            changes.push(touch_format());
            if self.store.write(FORMAT_KEY, revision, changes).await? && whole {
                return self.catch_up().await;
            }
        }
    }

    /// `decide` is given the name's definition, and returns what it should be.
    pub async fn define(
        &self,
        name: &str,
        decide: impl Fn(Option<Definition>) -> Result<Option<Definition>>,
    ) -> Result<()> {
        let plan = |state: &State| {
            let (key, old) = (format!("{TABLES}{name}"), state.table(name)?);
            Ok(match decide(old.clone())? {
                same if same == old => Vec::new(),
                Some(new) => vec![put(key, &new)],
                None => vec![Change::Delete(key)],
            })
        };
        self.update(plan).await
    }
}

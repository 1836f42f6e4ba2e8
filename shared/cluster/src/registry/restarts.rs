//! Waits for a worker that has stopped in good order, since it is most likely being restarted.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Registry;
use super::records::{FOLDERS, Folder, State, WORKERS, format_revision, parse};

/// A moment in the registry's history.
#[derive(Debug, Clone, Copy)]
pub struct Revision(i64);

/// When this process learnt of the latest worker that has left and is still away.
fn last_departure(state: &State) -> Option<Instant> {
    let has_left = |id, entry| state.is_away(id) && parse::<Folder>(id, entry).is_ok_and(|folder| folder.left);
    state.under(FOLDERS).filter(|(id, entry)| has_left(id, entry)).map(|(_, entry)| entry.received.into()).max()
}

impl Registry {
    pub fn revision(&self) -> Revision {
        Revision(self.read(format_revision))
    }

    /// Whether a worker has joined after `since`. It waits for one while any left less than `patience` ago.
    pub async fn has_joined(&self, since: Revision, patience: Duration) -> bool {
        let mut changes = self.changes();
        loop {
            let departure = {
                let state = changes.borrow_and_update();
                if state.under(WORKERS).any(|(_, worker)| worker.revision > since.0) {
                    return true;
                }
                last_departure(&state)
            };
            let Some(departure) = departure else { return false };
            if !matches!(timeout_at(departure + patience, changes.changed()).await, Ok(Ok(()))) {
                return false;
            }
        }
    }
}

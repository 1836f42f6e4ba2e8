//! The users of `--access`, as their file has them at each call.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use pagescan_cluster::callers::Users;
use pagescan_cluster::user::User;
use parking_lot::Mutex;

use super::users::{Beside, UserList};
use super::{certificate, secrets};

/// A file may change again within one tick of its clock, so its times are trusted only once they are this old.
const SETTLED: Duration = Duration::from_secs(2);

/// A file's inode, size, mode and time of change.
type Stamp = (u64, u64, u32, i64, i64);

pub struct AccessFile {
    path: PathBuf,
    beside: Beside,
    seen: Mutex<Seen>,
}

struct Seen {
    stamp: Option<Stamp>,
    /// Or why it could not be read.
    text: Result<String, String>,
    /// The last that was sound.
    users: Arc<UserList>,
}

fn settled_stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok()?;
    let is_fresh = file.modified().ok()?.elapsed().is_ok_and(|age| age < SETTLED);
    (!is_fresh).then(|| (file.ino(), file.size(), file.mode(), file.ctime(), file.ctime_nsec()))
}

fn read(path: &Path) -> Result<String> {
    secrets::check_writers(path).and_then(|()| secrets::read(path))
}

impl AccessFile {
    pub fn open(path: &Path, beside: Beside) -> Result<Self> {
        secrets::check_mode(path)?;
        let text = read(path)?;
        let users = Arc::new(UserList::parse(&text, &beside).with_context(|| path.display().to_string())?);
        Ok(Self { path: path.to_owned(), beside, seen: Mutex::new(Seen { stamp: None, text: Ok(text), users }) })
    }

    fn current(&self) -> Arc<UserList> {
        let mut seen = self.seen.lock();
        let stamp = settled_stamp(&self.path);
        if stamp.is_some() && stamp == seen.stamp {
            return seen.users.clone();
        }
        let text = read(&self.path).map_err(|error| format!("{error:#}"));
        seen.stamp = stamp.filter(|_| text.is_ok());
        if text != seen.text {
            let parse = |text: String| UserList::parse(&text, &self.beside).map_err(|error| format!("{error:#}"));
            match text.clone().and_then(parse) {
                Ok(users) => seen.users = Arc::new(users),
                Err(why) => {
                    tracing::error!("the users stay as they were, since {} is unusable: {why}", self.path.display())
                }
            }
            seen.text = text;
        }
        seen.users.clone()
    }
}

impl Users for AccessFile {
    fn by_token(&self, token: &[u8]) -> Option<Arc<User>> {
        self.current().by_token(token)
    }

    fn by_certificate(&self, der: &[u8]) -> Option<Arc<User>> {
        self.current().by_names(&certificate::names(der)?)
    }
}

//! Puts finished uploads in their place. A store cannot do that in one step, so an object marks the place meanwhile. It
//! keeps other writers out, and a folder that has it is not read.
//!
//! ```text
//! create the mark -> check the place again -> complete the uploads -> delete the old files -> delete the mark
//! ```

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures::future::join_all;
use object_store::path::Path;
use pagescan_protocol::writing::WriteTarget;

use super::Uploads;
use crate::storage::local::lakes::UNFINISHED;
use crate::storage::local::overwrite;
use crate::storage::stores::client::Client;
use crate::storage::stores::listing;
use crate::{Error, Result};

/// It tells a person how to end the work by hand.
fn mark_text(uploads: &Uploads) -> String {
    let mut keys = Vec::from_iter(uploads.keys().map(Path::as_ref));
    keys.sort_unstable();
    format!(
        "pagescan's COPY {:016x} is putting the objects below in place. If it has died:\n\
         1. If the target is a folder that has all of them, delete its other files. If it has only some, delete those.\n\
         2. Delete this object.\n\n{}\n",
        RandomState::new().hash_one(0),
        keys.join("\n")
    )
}

pub struct Place {
    pub client: Arc<Client>,
    pub key: Path,
    target: WriteTarget,
}

impl Place {
    pub fn new(client: Arc<Client>, key: Path, target: &WriteTarget) -> Self {
        Self { client, key, target: target.clone() }
    }

    pub fn key_of(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.key)).map_err(Error::invalid)
    }

    fn mark(&self) -> Result<Path> {
        if self.target.is_folder {
            return self.key_of(&format!("{UNFINISHED}/mark"));
        }
        let name = self.key.filename().unwrap_or_default();
        let folder = self.key.as_ref().strip_suffix(name).unwrap_or_default();
        Path::parse(format!("{folder}.{name}{UNFINISHED}")).map_err(Error::invalid)
    }

    pub async fn check(&self) -> Result<()> {
        self.old_files(None).await.map(drop)
    }

    /// Those of a folder, which are to be deleted. It is an error if anything there may not be overwritten.
    async fn old_files(&self, own_mark: Option<&Path>) -> Result<Vec<Path>> {
        let WriteTarget { is_folder, may_overwrite, .. } = self.target;
        let object = if self.key.is_root() { None } else { self.client.head(&self.key).await? };
        let below = listing::files_below(&self.client, &self.key).await?.into_iter().map(|file| file.location);
        let below = Vec::from_iter(below.filter(|key| Some(key) != own_mark));
        // Some stores answer for a folder as for an empty object.
        match (is_folder, object.filter(|object| object.size > 0 || (!is_folder && below.is_empty()))) {
            (true, Some(_)) => return Err(overwrite::wrong_kind(true)),
            (false, _) if !below.is_empty() => return Err(overwrite::wrong_kind(false)),
            (false, Some(_)) => overwrite::check(self.key.filename().unwrap_or_default(), may_overwrite)?,
            _ => {}
        }
        for key in &below {
            overwrite::check(key.as_ref()[self.key.as_ref().len()..].trim_start_matches('/'), may_overwrite)?;
        }
        Ok(below)
    }

    /// Leaves the uploads that it has not completed.
    pub async fn publish(&self, uploads: &mut Uploads) -> Result<()> {
        let mark = self.mark()?;
        if !self.client.create(&mark, mark_text(uploads).into()).await? {
            return Err(overwrite::busy().noting(format!("if it has died, follow the steps in the object {mark}")));
        }
        // The names in a folder are new, whereas a single file may still be the old one.
        let new = Vec::from_iter(uploads.keys().filter(|_| self.target.is_folder).cloned());
        let completed = async {
            let old = self.old_files(Some(&mark)).await?;
            self.complete(uploads).await.map(|()| old)
        };
        let (outcome, unwanted, state) = match completed.await {
            Ok(old) => (Ok(()), old, "the result is whole, but what it replaces may still be there"),
            Err(error) => (Err(error), new, "some files of the result may be there"),
        };
        let cleared = async {
            self.client.delete(unwanted).await?;
            self.client.delete(vec![mark.clone()]).await
        };
        match cleared.await {
            Ok(()) => outcome,
            Err(error) => Err(outcome.err().unwrap_or(error).noting(format!("{state}, so the object {mark} stays"))),
        }
    }

    /// Every request has ended when this returns, so that none can add a file after they have been deleted.
    async fn complete(&self, uploads: &mut Uploads) -> Result<()> {
        let mut requests = Vec::new();
        for (key, upload) in uploads.iter_mut() {
            requests.push(async move { self.client.send(upload.complete()).await.map(|_| key.clone()) });
        }
        let outcomes = join_all(requests).await;
        outcomes.iter().flatten().for_each(|key| _ = uploads.remove(key));
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}

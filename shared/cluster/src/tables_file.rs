//! Where a server without etcd keeps its tables and views. `docs/commands.md` has the format.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind as IoKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use pagescan_error::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::registry::Definition;

const FORMAT: u32 = 1;

type Tables = BTreeMap<String, Definition>;

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    tables: Tables,
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

#[derive(Debug)]
pub struct TablesFile {
    path: PathBuf,
    /// Nobody asked for this file, so a server that may not use it does without.
    is_default: bool,
    /// What it held at the start, less the names that have been created or dropped since.
    restored: Mutex<Tables>,
    /// Held from looking at a name until its definition is written, so that the last change is the one that stays.
    pub turn: tokio::sync::Mutex<()>,
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), IoKind::PermissionDenied | IoKind::ReadOnlyFilesystem | IoKind::NotADirectory)
}

/// The user's own, and no one else's to read, since a view may quote data.
fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

impl TablesFile {
    /// Fails now if it could not be written later.
    pub fn at(path: &Path) -> Result<Self> {
        let file = Self::open(std::path::absolute(path)?, false)?;
        file.lock().map_err(|error| file.failure(error))?;
        Ok(file)
    }

    /// The file in `state_dir` for the data folder with this canonical path. Nothing is written until a table is created.
    pub fn of_folder(state_dir: &Path, data_dir: &Path) -> Result<Self> {
        let hash = XxHash64::oneshot(0, data_dir.as_os_str().as_encoded_bytes());
        let name = String::from_iter(data_dir.file_name().unwrap_or_default().to_string_lossy().chars().take(40));
        Self::open(state_dir.join(format!("pagescan/{name}-{hash:016x}.json")), true)
    }

    fn open(path: PathBuf, is_default: bool) -> Result<Self> {
        let file = Self { path, is_default, restored: Mutex::default(), turn: Default::default() };
        *file.restored.lock() = match file.read() {
            Err(error) if is_default && is_refusal(&error) => Tables::new(),
            read => read.map_err(|error| file.failure(error))?,
        };
        Ok(file)
    }

    pub fn restored(&self, name: &str) -> Option<Definition> {
        self.restored.lock().get(name).cloned()
    }

    pub fn restored_names(&self) -> Vec<String> {
        self.restored.lock().keys().cloned().collect()
    }

    /// From now on, the name means what the server has in its memory.
    pub fn supersede(&self, name: &str) {
        self.restored.lock().remove(name);
    }

    /// Changes this name alone, so that servers can share the file. It blocks.
    pub fn write(&self, name: &str, definition: Option<Definition>) -> Result<()> {
        match self.rewrite(name, definition) {
            // An old definition that stayed would come back after a restart, so that is always an error.
            Err(error)
                if self.is_default && is_refusal(&error) && !self.read().is_ok_and(|old| old.contains_key(name)) =>
            {
                tracing::warn!("the change to {name} will not outlast this server: {}", self.failure(error));
                Ok(())
            }
            written => written.map_err(|error| self.failure(error)),
        }
    }

    fn failure(&self, error: io::Error) -> Error {
        let path = self.path.display();
        Error::new(ErrorKind::Io, format!("cannot keep tables in {path}: {error}; name another --tables-file"))
    }

    fn beside(&self, extension: &str) -> PathBuf {
        self.path.with_added_extension(extension)
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Other processes wait until the result is dropped.
    fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder())?;
        let lock = create(&self.beside("lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    fn read(&self) -> io::Result<Tables> {
        let json = match fs::read(&self.path) {
            Err(error) if error.kind() == IoKind::NotFound => return Ok(Tables::new()),
            read => read?,
        };
        let damaged = |error| io::Error::other(format!("it is no list of tables ({error})"));
        match serde_json::from_slice::<Version>(&json).map_err(damaged)?.format {
            FORMAT => Ok(serde_json::from_slice::<Contents>(&json).map_err(damaged)?.tables),
            other => Err(io::Error::other(format!("it has format {other}, and this version reads {FORMAT}"))),
        }
    }

    /// Whenever the process or the machine stops, the file is either the old one or the new one.
    fn rewrite(&self, name: &str, definition: Option<Definition>) -> io::Result<()> {
        if self.read()?.get(name) == definition.as_ref() {
            return Ok(());
        }
        let _lock = self.lock()?;
        let mut tables = self.read()?;
        match definition {
            Some(definition) => tables.insert(name.to_owned(), definition),
            None => tables.remove(name),
        };
        let draft = self.beside("new");
        let mut file = create(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(&Contents { format: FORMAT, tables })?)?;
        file.sync_all()?;
        fs::rename(draft, &self.path)?;
        File::open(self.folder())?.sync_all()
    }
}

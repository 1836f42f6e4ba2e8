//! Iceberg REST catalogs. Only those that `--catalog-file` names are called, and no answer leads to another address.

mod catalog;
mod file;
mod request;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use pagescan_error::choices;
use pagescan_protocol::lake::CATALOG_SCHEME;
use percent_encoding::percent_decode_str;

use self::catalog::Catalog;
use super::network;
use crate::settings::Variables;
use crate::storage::Snapshots;
use crate::{Error, ErrorKind, Result};

pub struct Catalogs(BTreeMap<String, Arc<Catalog>>);

impl Catalogs {
    /// It calls nobody yet.
    pub fn read(file: Option<&Path>, variables: &Arc<Variables>) -> Result<Self> {
        let entries = file.map(file::read).transpose()?.into_iter().flatten();
        let catalog = |(name, entry)| Ok((name, Arc::new(Catalog::new(entry, variables.clone())?)));
        entries.map(catalog).collect::<Result<_>>().map(Self)
    }

    pub fn load_table(&self, location: &str, snapshots: Snapshots) -> Result<Bytes> {
        let names = location.strip_prefix(CATALOG_SCHEME).unwrap_or_default().trim_end_matches('/').split('/');
        let mut names = Vec::from_iter(names.map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned()));
        // In a URL, these would lead to another of the catalog's calls.
        if names.len() < 3 || names.iter().any(|name| matches!(name.as_str(), "" | "." | "..")) {
            return Err(Error::invalid(format!("a catalog's table is {CATALOG_SCHEME}CATALOG/NAMESPACE/TABLE")));
        }
        let (name, table) = (names.remove(0), names.pop().unwrap_or_default());
        let Some(catalog) = self.0.get(&name).cloned() else {
            let message = match self.0.is_empty() {
                true => format!("no catalog {name}; --catalog-file names Iceberg REST catalogs"),
                false => format!("no catalog {name}; --catalog-file has {}", choices(self.0.keys())),
            };
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        network::start(async move { catalog.load_table(&names, &table, snapshots).await })?.wait()
    }
}

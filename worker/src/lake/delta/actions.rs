//! The lines of a commit, and the rows of a checkpoint, as far as a reader needs them.

use std::collections::HashMap;

use arrow::json::LineDelimitedWriter;
use serde::Deserialize;

use super::vectors::Descriptor;
use crate::lake::read::{self, unparsable};
use crate::metadata::cache::MetadataCache;
use crate::{Error, Result, Stats};

/// A column of the type variant is refused where a query uses it.
const READER_FEATURES: [&str; 11] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

/// A checkpoint's removed files are only there for vacuums.
const CHECKPOINT_LEAVES: [&str; 12] = [
    "add.path",
    "add.partitionValues",
    "add.stats",
    "add.deletionVector",
    "metaData.id",
    "metaData.format.provider",
    "metaData.schemaString",
    "metaData.partitionColumns",
    "metaData.configuration",
    "protocol.minReaderVersion",
    "protocol.readerFeatures",
    "sidecar.path",
];

pub type Texts = HashMap<String, Option<String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    pub add: Option<FileAction>,
    pub remove: Option<FileAction>,
    pub meta_data: Option<Metadata>,
    pub protocol: Option<Protocol>,
    pub sidecar: Option<FileAction>,
    pub commit_info: Option<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileAction {
    pub path: String,
    pub partition_values: Option<Texts>,
    /// As JSON.
    pub stats: Option<String>,
    pub deletion_vector: Option<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    pub format: Option<FileFormat>,
    pub schema_string: Option<String>,
    pub partition_columns: Option<Vec<String>>,
    pub configuration: Option<Texts>,
}

#[derive(Deserialize)]
pub struct FileFormat {
    pub provider: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    min_reader_version: u32,
    reader_features: Option<Vec<String>>,
}

impl Protocol {
    pub fn check(&self) -> Result<()> {
        let lacking = match self.reader_features.iter().flatten().find(|own| !READER_FEATURES.contains(&own.as_str())) {
            _ if self.min_reader_version > 3 => format!("reader version {}", self.min_reader_version),
            Some(feature) => format!("the reader feature {feature}"),
            None => return Ok(()),
        };
        Err(Error::unsupported(format!("this Delta Lake table needs {lacking}, which pagescan lacks")))
    }

    pub fn maps_columns(&self) -> bool {
        self.min_reader_version == 2 || self.reader_features.iter().flatten().any(|own| own == "columnMapping")
    }
}

fn parse(json: &[u8]) -> Result<Vec<Action>> {
    serde_json::Deserializer::from_slice(json).into_iter().collect::<Result<_, _>>().map_err(unparsable)
}

pub fn read(cache: &MetadataCache, path: &str, stats: &mut Stats) -> Result<Vec<Action>> {
    if path.ends_with(".json") {
        let filled = |json: &[u8]| {
            if json.trim_ascii().is_empty() {
                Err(Error::damaged("this file of the Delta Lake log is empty"))
            } else {
                parse(json)
            }
        };
        return read::whole(cache.storage(), path, stats, filled);
    }
    let mut actions = Vec::new();
    read::leaves(cache, path, &CHECKPOINT_LEAVES, stats, &mut |batch| {
        let mut json = LineDelimitedWriter::new(Vec::new());
        json.write(&batch).and_then(|()| json.finish()).map_err(unparsable)?;
        parse(&json.into_inner()).map(|parsed| actions.extend(parsed))
    })?;
    Ok(actions)
}

//! What the result of a job by ranges says of the whole table, for a client that walks through it in many jobs.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use pagescan_format::ids::ChunkId;
use twox_hash::XxHash64;

use super::columns::Column;
use crate::table::Snapshot;

/// As the metadata of a schema.
pub fn of(snapshot: &Snapshot, columns: &[Column]) -> HashMap<String, String> {
    let (mut hasher, mut bytes) = (XxHash64::with_seed(0), 0_u64);
    for file in &snapshot.files {
        let version = &file.listed.version;
        (&version.path, version.size, version.footer_hash).hash(&mut hasher);
        for leaf in columns.iter().filter_map(|column| file.find(&column.path)).flat_map(|found| found.leaves()) {
            let chunks = file.footer.row_groups().map(|row_group| file.footer.chunk(ChunkId { row_group, leaf }));
            bytes = chunks.map(|chunk| chunk.uncompressed_size().unsigned_abs()).fold(bytes, u64::saturating_add);
        }
    }
    let entries = [("rows", snapshot.rows), ("bytes", bytes), ("files", hasher.finish())];
    entries.map(|(key, value)| (format!("pagescan.{key}"), value.to_string())).into()
}

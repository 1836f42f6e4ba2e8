//! What nodes tell each other about sidecar indexes. Their format is the worker's business.

use std::sync::Arc;

use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::Result;
use crate::ids::LeafId;
use crate::stats::Stats;
use crate::types::Widening;
use crate::value::Value;
use crate::work::FileVersion;

/// A usable sidecar of a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SidecarInfo {
    /// It changes whenever the sidecar may have.
    pub stamp: u64,
    /// The leaves that have membership filters, sorted.
    pub lookups: Arc<[LeafId]>,
}

/// What decoding a page showed, in terms of the file's own type. Bounds leave NaN out, and `None` is no bound.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageSummary {
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub nulls: u64,
    pub nans: u64,
}

/// A file to index, and its leaves that are to have membership filters.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileToIndex {
    pub file: FileVersion,
    pub lookups: Vec<LeafId>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Indexed {
    /// False if the sidecar was current already.
    pub written: bool,
    pub bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "events pass one at a time")]
pub enum IndexEvent {
    /// This many more of the files' bytes are dealt with, at this cost.
    Progress(u64, Stats),
    /// The end of the file at this position in the request. Other files go on after one has failed.
    Finished(usize, Result<Indexed>),
}

pub type IndexStream = BoxStream<'static, Result<IndexEvent>>;

// Stored filters depend on these hashes, so they never change.

pub fn hash_bytes(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes)
}

pub fn hash_int(value: i128) -> u64 {
    hash_bytes(&value.to_le_bytes())
}

pub fn hash_float(value: f64) -> u64 {
    hash_bytes(&if value == 0.0 { 0.0 } else { value }.to_le_bytes())
}

/// The hashes of the file's values that equal a value of the table's type. `None` if they cannot be listed.
pub fn hashes(value: &Value, widening: Widening, from_float: bool) -> Option<Vec<u64>> {
    Some(vec![match (value, widening) {
        (Value::Int(value), Widening::Scale(factor) | Widening::Unit(factor)) if value % factor != 0 => {
            return Some(Vec::new());
        }
        (Value::Int(value), Widening::Scale(factor) | Widening::Unit(factor)) => hash_int(value / factor),
        (Value::Int(value), _) => hash_int(*value),
        (Value::Bool(value), _) => hash_int((*value).into()),
        (Value::Float(value), _) if from_float && !value.is_nan() => hash_float(*value),
        (Value::Float(_), _) => return None,
        (Value::Bytes(bytes), _) => hash_bytes(bytes),
    }])
}

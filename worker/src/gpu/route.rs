//! Decides from the footer alone which of a unit's columns the GPU takes.

use pagescan_shared::work::{Output, ScanSpec};
use parquet::basic::{CompressionCodec, Encoding};

use super::Gpu;
use super::layout::{Purpose, layout};
use crate::unit::Unit;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// Everything, for this reason.
    Cpu(String),
    /// The filter and every column but these, whose surviving rows the CPU decodes, each for its reason.
    Gpu(Vec<(usize, String)>),
}

pub fn route(gpu: &Gpu, spec: &ScanSpec, unit: &Unit) -> Route {
    let (mut computed, mut returned) = (spec.filter_columns(), spec.output_columns());
    if let Output::Aggregates(_) = spec.output {
        computed.append(&mut returned);
    }
    if let Some(reason) = computed.iter().find_map(|&column| obstacle(gpu, spec, unit, column, Purpose::Compute)) {
        return Route::Cpu(reason);
    }
    let obstacles =
        returned.iter().filter_map(|&column| Some((column, obstacle(gpu, spec, unit, column, Purpose::Output)?)));
    let on_cpu: Vec<(usize, String)> = obstacles.collect();
    let stored = (&computed | &returned).into_iter().filter(|&column| unit.stored(column).is_some()).count();
    match on_cpu.first() {
        None if stored == 0 => Route::Cpu("no page is needed".to_owned()),
        Some((_, reason)) if on_cpu.len() == stored && on_cpu.iter().all(|(_, other)| other == reason) => {
            Route::Cpu(reason.clone())
        }
        _ => Route::Gpu(on_cpu),
    }
}

fn obstacle(gpu: &Gpu, spec: &ScanSpec, unit: &Unit, column: usize, purpose: Purpose) -> Option<String> {
    let stored = unit.stored(column)?;
    if stored.field.data_type().is_nested() {
        return Some("nested column".to_owned());
    }
    let chunk = unit.file.footer.chunk(stored.chunks[0].id);
    match chunk.compression_codec() {
        CompressionCodec::UNCOMPRESSED | CompressionCodec::SNAPPY => {}
        CompressionCodec::ZSTD if gpu.has_zstd() => {}
        CompressionCodec::ZSTD => return Some("codec ZSTD without nvCOMP".to_owned()),
        codec => return Some(format!("codec {codec:?}")),
    }
    // The list mixes in the levels' encodings, and names BIT_PACKED for levels that do not exist.
    #[expect(deprecated)]
    let known =
        [Encoding::PLAIN, Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY, Encoding::RLE, Encoding::BIT_PACKED];
    if let Some(encoding) = chunk.encodings().find(|encoding| !known.contains(encoding)) {
        return Some(format!("encoding {encoding}"));
    }
    layout(chunk.column_descr(), stored.field.data_type(), spec.columns.field(column).data_type(), purpose).err()
}

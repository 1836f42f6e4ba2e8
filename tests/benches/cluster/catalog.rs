//! Simulated workers for the real planner. They list files and give footers, and have no data.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use pagescan_error::{Error, Result};
use pagescan_format::page::chunk::ChunkIndex;
use pagescan_format::rows::RowRanges;
use pagescan_protocol::api::{Costed, IndexRequest, Listing, Probe, ScanStream, Unchanged, WorkerApi};
use pagescan_protocol::work::{FileVersion, MapRequest, PageRequest, ScanRequest};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use rand::prelude::*;

pub const FILE_ROW_GROUPS: usize = 10;
/// A file's row groups have one of these stored sizes, in MiB.
const SIZES: [i64; 8] = [4, 8, 16, 16, 32, 32, 64, 256];

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub workers: usize,
    pub files: usize,
    pub copies: usize,
    /// The share of the files whose first copy is on the first tenth of the workers, beyond their due.
    pub skew: f64,
}

#[derive(Debug)]
struct Simulated {
    files: Vec<FileVersion>,
    footers: Arc<[Bytes]>,
}

fn footer(mebibytes: i64) -> parquet::errors::Result<Bytes> {
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(parse_message_type("message t { required int64 x; }")?)));
    let (bytes, rows) = (mebibytes << 20, mebibytes << 17);
    let row_group = |at: usize| {
        let chunk =
            ColumnChunkMetaData::builder(schema.column(0)).set_num_values(rows).set_total_compressed_size(bytes);
        let chunk = chunk.set_total_uncompressed_size(bytes).set_data_page_offset(4 + at as i64 * bytes).build()?;
        RowGroupMetaData::builder(schema.clone()).set_num_rows(rows).set_column_metadata(vec![chunk]).build()
    };
    let row_groups = (0..FILE_ROW_GROUPS).map(row_group).collect::<parquet::errors::Result<_>>()?;
    let file = FileMetaData::new(2, rows * FILE_ROW_GROUPS as i64, None, None, schema, None);
    let mut written = Vec::new();
    ParquetMetaDataWriter::new(&mut written, &ParquetMetaData::new(file, row_groups)).finish()?;
    Ok(Bytes::copy_from_slice(&written[..written.len() - 8]))
}

/// Copies lie on workers drawn at random.
pub fn workers(layout: Layout, random: &mut StdRng) -> parquet::errors::Result<Vec<Arc<dyn WorkerApi>>> {
    let footers: Arc<[Bytes]> = SIZES.into_iter().map(footer).collect::<parquet::errors::Result<_>>()?;
    let mut held = vec![Vec::new(); layout.workers];
    for file in 0..layout.files {
        let kind = random.random_range(0..SIZES.len());
        let size = (SIZES[kind] as u64 * FILE_ROW_GROUPS as u64 + 1) << 20;
        let version = FileVersion { path: format!("t/{file:06}").into(), size, footer_hash: kind as u64, stamp: 0 };
        let crowded = random.random_bool(layout.skew);
        let mut replicas =
            vec![random.random_range(0..if crowded { layout.workers.div_ceil(10) } else { layout.workers })];
        while replicas.len() < layout.copies {
            replicas.extend(Some(random.random_range(0..layout.workers)).filter(|other| !replicas.contains(other)));
        }
        replicas.into_iter().for_each(|worker| held[worker].push(version.clone()));
    }
    Ok(held.into_iter().map(|files| Arc::new(Simulated { files, footers: footers.clone() }) as _).collect())
}

fn no_data<T>() -> Result<T> {
    Err(Error::unsupported("a simulated worker has only footers"))
}

#[async_trait]
impl WorkerApi for Simulated {
    fn url(&self) -> Option<&str> {
        None
    }

    async fn list(&self, _: &str) -> Result<Costed<Listing>> {
        Ok((
            Listing { prefix: 2, files: self.files.clone(), edition: Some(0), ..Listing::default() },
            Default::default(),
        ))
    }

    async fn confirm(&self, _: &str, _: u64) -> Result<Option<Unchanged>> {
        Ok(Some(Unchanged::default()))
    }

    async fn footers(&self, files: Vec<FileVersion>) -> Result<Costed<Vec<Bytes>>> {
        Ok((files.iter().map(|file| self.footers[file.footer_hash as usize].clone()).collect(), Default::default()))
    }

    async fn indexes(&self, _: Vec<IndexRequest>) -> Result<Costed<Vec<Option<ChunkIndex>>>> {
        no_data()
    }

    async fn probe(&self, _: Vec<Probe>) -> Result<Costed<Vec<Vec<RowRanges>>>> {
        no_data()
    }

    async fn page_map(&self, _: MapRequest) -> Result<Bytes> {
        no_data()
    }

    fn scan(&self, _: ScanRequest) -> ScanStream {
        stream::iter([no_data()]).boxed()
    }

    async fn read_pages(&self, _: PageRequest) -> Result<(SchemaRef, ScanStream)> {
        no_data()
    }
}

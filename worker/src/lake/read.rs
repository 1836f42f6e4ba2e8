//! Reads the files of a log. All of it counts as metadata.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use bytes::Bytes;
use pagescan_format::ids::ByteRange;
use pagescan_protocol::lake::LakeField;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;

use crate::cpu::adapt::adapt;
use crate::metadata::cache::MetadataCache;
use crate::metadata::parquet_file::ParquetFile;
use crate::storage::{OpenFile, Storage};
use crate::task::columns::BATCH_ROWS;
use crate::{Error, ErrorKind, Result, Stats};

/// One for each column that was asked for. `None` if the file lacks it.
type Arrays = Vec<Option<ArrayRef>>;

pub fn unparsable(why: impl Display) -> Error {
    Error::damaged(format!("this file of the table cannot be parsed ({why})"))
}

/// A file that is missing here is no missing table.
fn named(error: Error, path: &str) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::damaged("the table needs this file, and it is missing").in_file(path),
        _ => error.in_file(path),
    }
}

fn open(storage: &dyn Storage, path: &str) -> Result<OpenFile> {
    storage.open(&storage.resolve(path)?)
}

/// What `parse` makes of the whole file.
pub fn whole<T>(
    storage: &dyn Storage,
    path: &str,
    stats: &mut Stats,
    parse: impl FnOnce(&[u8]) -> Result<T>,
) -> Result<T> {
    let bytes =
        open(storage, path).and_then(|open| open.read_metadata(ByteRange { offset: 0, length: open.stat.size }, stats));
    bytes.and_then(|bytes| parse(&bytes)).map_err(|error| named(error, path))
}

pub fn range(storage: &dyn Storage, path: &str, offset: i64, length: i64, stats: &mut Stats) -> Result<Bytes> {
    let range =
        ByteRange::from_stored(offset, length).ok_or_else(|| Error::damaged("the log has a negative offset or size"));
    range.and_then(|range| open(storage, path)?.read_metadata(range, stats)).map_err(|error| named(error, path))
}

/// The rows of a Parquet file, with the leaves that these dotted paths lead to.
pub fn leaves(
    metadata: &MetadataCache,
    path: &str,
    wanted: &[&str],
    stats: &mut Stats,
    visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let read = metadata.load(path, stats).and_then(|file| {
        let mask = ProjectionMask::columns(file.footer.metadata.file_metadata().schema_descr(), wanted.iter().copied());
        batches(metadata.storage(), &file, mask, stats, visit)
    });
    read.map_err(|error| named(error, path))
}

/// These flat columns of a Parquet file, in the table's types, with the number of rows.
pub fn columns(
    metadata: &MetadataCache,
    path: &str,
    wanted: &[LakeField],
    stats: &mut Stats,
    visit: &mut dyn FnMut(Arrays, usize) -> Result<()>,
) -> Result<()> {
    let read = metadata.load(path, stats).and_then(|file| {
        let stored: Fields = file.footer.fields_with_ids()?;
        let found = Vec::from_iter(wanted.iter().map(|column| column.find_in(&stored)));
        let schema = file.footer.metadata.file_metadata().schema_descr();
        let mask = ProjectionMask::roots(schema, found.iter().flatten().copied());
        batches(metadata.storage(), &file, mask, stats, &mut |batch| {
            let array = |(column, at): (&LakeField, &Option<usize>)| {
                let own = at.and_then(|at| batch.column_by_name(stored[at].name()));
                own.map(|own| adapt(own, column.field.data_type())).transpose().map_err(unparsable)
            };
            visit(wanted.iter().zip(&found).map(array).collect::<Result<_>>()?, batch.num_rows())
        })
    });
    read.map_err(|error| named(error, path))
}

fn batches(
    storage: &dyn Storage,
    file: &ParquetFile,
    mask: ProjectionMask,
    stats: &mut Stats,
    visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    if file.is_encrypted() {
        return Err(Error::unsupported(
            "a table's checkpoints and delete files cannot be encrypted, only its data files",
        ));
    }
    let (open, options) = (file.open(storage)?, ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let builder =
        ParquetPushDecoderBuilder::try_new_decoder_with_options(Arc::new(file.footer.metadata.clone()), options);
    let decoder = builder.and_then(|builder| builder.with_projection(mask).with_batch_size(BATCH_ROWS).build());
    let mut decoder = decoder.map_err(unparsable)?;
    loop {
        match decoder.try_decode().map_err(unparsable)? {
            DecodeResult::NeedsData(ranges) => {
                for range in ranges {
                    let wanted = ByteRange { offset: range.start, length: range.end - range.start };
                    decoder.push_range(range, open.read_metadata(wanted, stats)?).map_err(unparsable)?;
                }
            }
            DecodeResult::Data(batch) => visit(batch)?,
            DecodeResult::Finished => return Ok(()),
        }
    }
}

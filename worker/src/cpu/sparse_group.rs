//! Presents the chunks of one column to the `parquet` crate as a row group.

use arrow::datatypes::DataType;
use bytes::Bytes;
use pagescan_format::rows::RowRanges;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::sparse_chunk::SparseChunk;
use crate::metadata::parquet_file::ParquetFile;
use crate::pages::{LoadedChunk, LoadedPage};
use crate::task::unit::StoredColumn;

/// One column of one row group, as the decoder asks for it.
pub struct SparseGroup<'a> {
    pub file: &'a ParquetFile,
    pub column: &'a StoredColumn,
    pub loaded: &'a [LoadedChunk<Bytes>],
    pub leaf_types: &'a [&'a DataType],
    pub rows: &'a RowRanges,
}

impl RowGroups for SparseGroup<'_> {
    fn num_rows(&self) -> usize {
        self.column.chunks[0].map.rows as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let (chunk, loaded, span) = (&self.column.chunks[leaf], &self.loaded[leaf], self.rows.span());
        let held = |page: &LoadedPage<Bytes>| page.id.map_or(0..0, |id| chunk.map.rows_of(id));
        let first = loaded.pages.partition_point(|page| held(page).end <= span.start);
        let pages = loaded.pages[first..].iter().take_while(|page| held(page).start < span.end);
        let chunk =
            SparseChunk::new(&self.file.footer, chunk, self.leaf_types[leaf], loaded.dictionary.iter().chain(pages));
        Ok(Box::new(OneChunk(Some(Box::new(chunk)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata().row_group(self.column.chunks[0].id.row_group.index())))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.file.footer.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

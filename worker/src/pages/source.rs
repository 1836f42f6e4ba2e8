//! Where decoders get their pages.

use super::load::PageLoader;
use crate::Result;
use crate::metadata::parquet_file::ParquetFile;
use crate::storage::Storage;

/// All that a decoder can reach of the files: whole pages, by their ids, with their headers and checksums checked.
#[derive(Clone, Copy)]
pub struct PageSource<'a> {
    storage: &'a dyn Storage,
}

impl<'a> PageSource<'a> {
    pub fn new(storage: &'a dyn Storage) -> Self {
        Self { storage }
    }

    /// Fails if pages that have been read may be of another version of the file.
    pub fn check_unchanged(self, file: &ParquetFile) -> Result<()> {
        file.check_unchanged(self.storage)
    }

    /// For pages of this very version of the file. Opening has a cost, so use one loader for as many as possible.
    pub fn loader(self, file: &ParquetFile) -> Result<PageLoader<'_>> {
        Ok(PageLoader::new(file, file.open(self.storage)?))
    }
}

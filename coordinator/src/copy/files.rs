//! Puts encoded row groups into files, and sends the files' bytes on as they are ready.

use std::num::NonZeroUsize;

use bytes::Bytes;
use lru::LruCache;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::writing::WriteStep;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::file::writer::SerializedFileWriter;
use tokio::sync::mpsc::Sender;

use super::layout::{ParquetLayout, unencodable};

const MAX_FILES: usize = 100_000;
/// Each holds its footer here, and up to a part of its upload in a worker.
const MAX_OPEN: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// In a folder, the next row group begins a new file.
const FILE_BYTES: usize = 512 << 20;
const STEP_BYTES: usize = 8 << 20;

pub fn check_file_count(files: usize) -> Result<()> {
    if files <= MAX_FILES {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "COPY writes at most {MAX_FILES} files; partition by fewer values, or ORDER BY the partitions' columns"
    )))
}

struct OpenFile {
    name: String,
    writer: SerializedFileWriter<Vec<u8>>,
}

pub struct Files {
    steps: Sender<WriteStep>,
    /// It is in the name of each file of a folder, so that none has the name of one that it replaces. `None` for a
    /// single file.
    id: Option<u64>,
    /// By their folders.
    open: LruCache<String, OpenFile>,
    begun: usize,
}

impl Files {
    pub fn new(steps: Sender<WriteStep>, is_folder: bool) -> Self {
        Self { steps, id: is_folder.then(rand::random), open: LruCache::new(MAX_OPEN), begun: 0 }
    }

    fn begin(&mut self, layout: &ParquetLayout, folder: &str) -> Result<OpenFile> {
        let name = self.id.map_or(String::new(), |id| format!("{folder}part-{:05}-{id:016x}.parquet", self.begun));
        self.begun += 1;
        check_file_count(self.begun)?;
        Ok(OpenFile { name, writer: layout.writer()?.into_serialized_writer().map_err(unencodable)?.0 })
    }

    pub async fn append(
        &mut self,
        layout: &ParquetLayout,
        folder: String,
        chunks: Vec<ArrowColumnChunk>,
    ) -> Result<()> {
        let mut file = self.open.pop(&folder).map_or_else(|| self.begin(layout, &folder), Ok)?;
        let mut group = file.writer.next_row_group().map_err(unencodable)?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)).map_err(unencodable)?;
        group.close().map_err(unencodable)?;
        if self.id.is_some() && file.writer.bytes_written() >= FILE_BYTES {
            return self.close(file).await;
        }
        self.send(&file.name, std::mem::take(file.writer.inner_mut()), false).await?;
        match self.open.push(folder, file) {
            Some((_, stalest)) => self.close(stalest).await,
            None => Ok(()),
        }
    }

    /// Without any rows there is one file, so that the result still reads as a table. `whole` gives it all the columns.
    pub async fn publish(mut self, whole: impl FnOnce() -> Result<ParquetLayout>) -> Result<()> {
        if self.begun == 0 {
            let empty = self.begin(&whole()?, "")?;
            self.close(empty).await?;
        }
        while let Some((_, file)) = self.open.pop_lru() {
            self.close(file).await?;
        }
        self.step(WriteStep::Publish).await
    }

    async fn close(&mut self, file: OpenFile) -> Result<()> {
        self.send(&file.name, file.writer.into_inner().map_err(unencodable)?, true).await
    }

    async fn send(&mut self, name: &str, bytes: Vec<u8>, ends_file: bool) -> Result<()> {
        let mut rest = Bytes::from(bytes);
        while !rest.is_empty() {
            let bytes = rest.split_to(rest.len().min(STEP_BYTES));
            self.step(WriteStep::Append { name: name.to_owned(), bytes, is_last: ends_file && rest.is_empty() })
                .await?;
        }
        Ok(())
    }

    async fn step(&mut self, step: WriteStep) -> Result<()> {
        self.steps
            .send(step)
            .await
            .map_err(|_| Error::new(ErrorKind::Cancelled, "the worker takes no more of the result"))
    }
}

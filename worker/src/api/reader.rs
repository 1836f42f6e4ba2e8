//! The primitive: read and decode chosen pages of one column chunk.

use std::path::Path;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use futures::executor::{block_on, block_on_stream};
use pagescan_format::types::plain_schema;
use pagescan_protocol::device;
use pagescan_protocol::flight::ipc::with_layouts;
use pagescan_protocol::work::ScanEvent;

use super::worker::Worker;
use crate::gpu::{DeviceArray, Gpu};
use crate::scan::{PageRead, Pipeline, no_gpu};
use crate::storage::local::{DataFolder, LocalStorage};
use crate::{PageRequest, Result, Settings, Stats};

/// Reads pages of Parquet files, by path or by URL. Keep one and share it: it holds threads, GPU memory, and the
/// footers and page locations of the files that it has read.
pub struct PageReader(Arc<Pipeline>);

/// Decoded pages.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pages<Array> {
    /// The column, under the name that the request gave.
    pub field: FieldRef,
    /// The pages' rows in order. Arrays do not end where pages do.
    pub arrays: Vec<Array>,
    /// What it cost.
    pub stats: Stats,
}

impl PageReader {
    /// Fails if the settings are out of range, or demand a GPU and there is none.
    pub fn new(settings: Settings) -> Result<Self> {
        let storage = Arc::new(LocalStorage::new(DataFolder::unconfined(Path::new("."))?, &settings));
        Ok(Self(Arc::new(Pipeline::new(storage, settings.with_any_store(), |settings| Gpu::find(settings, 1))?)))
    }

    #[doc(hidden)]
    pub fn of(worker: &Worker) -> Self {
        Self(worker.pipeline.clone())
    }

    /// Reads and decodes the pages, and returns them in host memory. It blocks until then.
    ///
    /// Nothing is read but those pages, the dictionary if one of them uses it and, the first time, the footer
    /// and the chunk's offset index. Without an index, the page headers are read in its place.
    ///
    /// A leaf of a nested column comes without the structs around it, as a list for each repeated level. Its
    /// rows are those that start in the pages.
    pub fn read(&self, request: &PageRequest) -> Result<Pages<ArrayRef>> {
        let (schema, events) = PageRead::new(&self.0, request)?.stream(self.0.clone(), None);
        let schema = Arc::new(plain_schema(&schema));
        let mut pages = Pages { field: schema.fields()[0].clone(), arrays: Vec::new(), stats: Stats::default() };
        for event in block_on_stream(events) {
            match event? {
                ScanEvent::Batch(batch) => pages.arrays.push(with_layouts(&batch, &schema)?.column(0).clone()),
                ScanEvent::OnDevice(_) => return Err(device::unasked()),
                ScanEvent::Commit(commit) => pages.stats.add(&commit.stats),
            }
        }
        Ok(pages)
    }

    /// As [`Self::read`], but the result stays in GPU memory, outside the pool. Text is not checked for
    /// valid UTF-8.
    ///
    /// Fails with [`crate::ErrorKind::Device`] without a GPU, and with [`crate::ErrorKind::Unsupported`] for pages that
    /// only the CPU can decode.
    pub fn read_to_device(&self, request: &PageRequest) -> Result<Pages<DeviceArray>> {
        let read = PageRead::new(&self.0, request)?;
        let (field, pipeline) = (read.field(), self.0.clone());
        let gpu = self.0.gpu().map_err(no_gpu)?;
        let decoded = gpu.pool.run(move || read.on_device(&pipeline, pipeline.gpu().map_err(no_gpu)?));
        let (arrays, stats) = block_on(gpu.watchdog.unless_lost(decoded)).map_err(no_gpu)??;
        Ok(Pages { field, arrays, stats })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int64Array, RecordBatch};
    use arrow::datatypes::Int64Type;
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::WriterProperties;

    use super::*;
    use crate::DeviceChoice;
    use crate::storage::ReadLimits;
    use crate::storage::memory::MemoryStorage;

    #[test]
    fn pages_come_from_any_storage_in_reads_that_suit_it() {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..10_000));
        let batch = RecordBatch::try_from_iter([("id", ids)]).unwrap();
        let layout = WriterProperties::builder().set_data_page_row_count_limit(1000).set_write_batch_size(1000);
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(layout.build())).unwrap();
        writer.write(&batch).unwrap();
        let limits = ReadLimits { alignment: 512, max_gap: 0, max_bytes: 2048 };
        let storage = Arc::new(MemoryStorage { content: writer.into_inner().unwrap().into(), limits });

        let settings = Settings { device: DeviceChoice::Cpu, ..Settings::default() };
        let reader = PageReader(Arc::new(Pipeline::new(storage, settings, |settings| Gpu::find(settings, 1)).unwrap()));
        let request =
            PageRequest { file: "on no drive".into(), column: "id".into(), row_group: 0, page_ids: vec![2, 9] };
        let pages = reader.read(&request).unwrap();
        let values = pages.arrays.iter().flat_map(|array| array.as_primitive::<Int64Type>().values().to_vec());
        assert_eq!(Vec::from_iter(values), Vec::from_iter((2000..3000).chain(9000..10_000)));
    }
}

//! Results that stay in a GPU's memory, for a client in the worker's own process.

use std::any::Any;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use pagescan_error::{Error, Result};
use pagescan_format::types::{list_item, plain_type, table_type};

use crate::api::ScanStream;
use crate::flight::ipc::{least_bytes, with_layouts};
use crate::fragment::{FragmentRequest, FragmentStream, Narrowing};
use crate::work::{PageRequest, ScanRequest};

/// The host's batches are small for a GPU, so those that are ready together are joined, up to these limits.
const JOINED_BATCHES: usize = 128;
const JOINED_BYTES: usize = 64 << 20;

/// An address on a GPU, and the bytes that lie there.
pub type Region = (u64, usize);

/// An array in Arrow's layout. It starts at the start of its buffers, and so do its offsets.
#[derive(Debug, Clone)]
pub struct Array {
    /// As [`device_type`] gives it.
    pub data_type: DataType,
    pub rows: usize,
    pub nulls: usize,
    /// For lists that all have one length, that length.
    pub list_length: Option<usize>,
    pub validity: Option<Region>,
    /// The others, in Arrow's order.
    pub buffers: Vec<Region>,
    pub children: Vec<Array>,
}

/// Rows in a GPU's memory, on which all work has ended.
#[derive(Debug, Clone)]
pub struct DeviceBatch {
    pub rows: usize,
    pub columns: Vec<Array>,
    /// The CUDA ordinal.
    pub gpu: usize,
    /// Whether the rows were copied from the host's memory.
    pub from_host: bool,
    /// The buffers are valid while this lives, whatever has become of their worker.
    pub memory: Arc<dyn Any + Send + Sync>,
}

/// Some of a result's rows, wherever they were made.
#[derive(Debug, Clone)]
pub enum Placed {
    Host(RecordBatch),
    Device(DeviceBatch),
}

impl Placed {
    pub fn rows(&self) -> usize {
        match self {
            Placed::Host(batch) => batch.num_rows(),
            Placed::Device(batch) => batch.rows,
        }
    }
}

/// For rows on a GPU that reach a client which did not ask for that.
pub fn unasked() -> Error {
    Error::internal("a result has stayed on the GPU unasked")
}

/// One GPU of a worker in this process. It takes work of any size, and leaves there the rows that it makes. Those that
/// it leaves to the CPU come as ordinary batches.
#[async_trait]
pub trait DeviceWorker: Send + Sync {
    fn scan(&self, request: ScanRequest) -> ScanStream;

    /// The rows stay there if they have the types of `result`.
    fn run_fragment(
        &self,
        request: FragmentRequest,
        narrowing: Arc<dyn Narrowing>,
        result: SchemaRef,
    ) -> FragmentStream;

    async fn read_pages(&self, request: PageRequest) -> Result<ScanStream>;

    /// The batch has the types of [`device_schema`].
    async fn upload(&self, batch: RecordBatch) -> Result<DeviceBatch>;

    /// So many of a batch's first rows.
    async fn head(&self, batch: DeviceBatch, rows: usize) -> Result<DeviceBatch>;
}

/// The type that values have on a GPU. Every library there reads plain lists and text, and cuDF reads no other kind.
pub fn device_type(data_type: &DataType) -> DataType {
    match plain_type(&table_type(data_type)) {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(device_field).collect()),
        DataType::Map(entries, sorted) => DataType::Map(device_field(&entries), sorted),
        other => list_item(&other).map(device_field).map_or(other, DataType::List),
    }
}

/// An extension type, such as that of tensors, holds only for the layout that it came with.
fn device_field(field: &FieldRef) -> FieldRef {
    let mut own = Field::clone(field).with_data_type(device_type(field.data_type()));
    if *own.data_type() != plain_type(field.data_type()) {
        own.metadata_mut().retain(|key, _| ![EXTENSION_TYPE_NAME_KEY, EXTENSION_TYPE_METADATA_KEY].contains(&&**key));
    }
    Arc::new(own)
}

pub fn device_schema(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(device_field);
    Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone()))
}

/// Copies the host's rows to the GPU, and keeps their order. `schema` is the result's [`device_schema`].
pub fn all_on_device<'a, E: From<Error> + Send + 'a>(
    rows: impl Stream<Item = Result<Placed, E>> + Send + 'a,
    worker: Arc<dyn DeviceWorker>,
    schema: SchemaRef,
) -> BoxStream<'a, Result<DeviceBatch, E>> {
    let runs = rows.ready_chunks(JOINED_BATCHES).flat_map(|ready| stream::iter(runs(ready)));
    let place = move |run: Run| {
        let (worker, schema) = (worker.clone(), schema.clone());
        async move {
            match run {
                Run::Device(batch) => Ok(batch),
                Run::Host(batches, _) => {
                    let batches =
                        batches.iter().map(|batch| with_layouts(batch, &schema)).collect::<Result<Vec<_>>>()?;
                    Ok(worker.upload(concat_batches(&schema, &batches).map_err(Error::from)?).await?)
                }
            }
        }
    };
    runs.and_then(place).boxed()
}

enum Run {
    /// With their size.
    Host(Vec<RecordBatch>, usize),
    Device(DeviceBatch),
}

fn runs<E>(ready: Vec<Result<Placed, E>>) -> Vec<Result<Run, E>> {
    let mut runs = Vec::new();
    for next in ready {
        match (next, runs.last_mut()) {
            (Ok(Placed::Host(batch)), Some(Ok(Run::Host(batches, bytes)))) if *bytes < JOINED_BYTES => {
                *bytes += size_of_rows(&batch);
                batches.push(batch);
            }
            (Ok(Placed::Host(batch)), _) => runs.push(Ok(Run::Host(vec![batch.clone()], size_of_rows(&batch)))),
            (Ok(Placed::Device(batch)), _) => runs.push(Ok(Run::Device(batch))),
            (Err(error), _) => runs.push(Err(error)),
        }
    }
    runs
}

fn size_of_rows(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| least_bytes(array)).sum()
}

impl Array {
    /// Itself and all that it holds, outside first.
    pub fn all(&self) -> Vec<&Array> {
        std::iter::once(self).chain(self.children.iter().flat_map(Array::all)).collect()
    }

    /// In the same order.
    pub fn change_all(&mut self, change: &mut dyn FnMut(&mut Array)) {
        change(self);
        self.children.iter_mut().for_each(|child| child.change_all(change));
    }

    /// Its own, without its children's.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        self.validity.iter().chain(&self.buffers).copied()
    }
}

impl DeviceBatch {
    pub fn bytes(&self) -> usize {
        self.columns.iter().flat_map(Array::all).flat_map(Array::regions).map(|(_, bytes)| bytes).sum()
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        let columns = columns.iter().map(|&at| self.columns[at].clone()).collect();
        Self { columns, memory: self.memory.clone(), ..*self }
    }
}

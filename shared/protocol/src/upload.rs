//! Puts the whole of a result on a GPU, wherever its rows were made.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use pagescan_error::{Error, Result};

use crate::api::DeviceWorker;
use crate::device::{DeviceBatch, Placed};
use crate::flight::ipc::{least_bytes, with_layouts};

/// The host's batches are small for a GPU, so those that are ready together are joined, up to these limits.
const JOINED_BATCHES: usize = 128;
const JOINED_BYTES: usize = 64 << 20;

/// Copies the host's rows to the GPU, and keeps their order. `schema` is the result's [`device_schema`](crate::device::device_schema).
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

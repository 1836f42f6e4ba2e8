//! Encodes a result's batches side by side, since one thread is slower at that than a client is at taking them.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use futures::stream::BoxStream;
use pagescan_error::{Error, Result};
use pagescan_protocol::flight::ipc::{self, FlightStream};

const AT_ONCE: usize = 4;
/// A smaller batch is not worth waking a thread for.
const LARGE_BATCH_BYTES: usize = 256 << 10;

pub fn messages(schema: SchemaRef, batches: BoxStream<'static, Result<RecordBatch>>) -> FlightStream {
    let first = ipc::schema_message(&schema);
    let encode = move |batch: Result<RecordBatch>| {
        let schema = schema.clone();
        async move {
            let batch = batch?;
            if batch.columns().iter().map(|array| ipc::least_bytes(array)).sum::<usize>() < LARGE_BATCH_BYTES {
                return ipc::batch_messages(&batch, &schema);
            }
            tokio::task::spawn_blocking(move || ipc::batch_messages(&batch, &schema)).await.map_err(Error::internal)?
        }
    };
    ipc::flatten(first, batches.map(encode).buffered(AT_ONCE))
}

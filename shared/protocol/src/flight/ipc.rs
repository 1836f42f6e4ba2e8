//! Record batches and commit markers as Flight messages.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{ArrowNativeType, DataType, Schema, SchemaRef};
use arrow::ipc::MetadataVersion;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow_flight::utils::flight_data_to_arrow_batch;
use arrow_flight::{FlightData, SchemaAsIpc};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use pagescan_error::Result;
use pagescan_format::types::plain_schema;
use tonic::Status;

use super::calls;
use crate::api::ScanStream;
use crate::device;
use crate::work::ScanEvent;

/// What a message's values should add up to.
const MESSAGE_BYTES: usize = 2 << 20;
/// Stock gRPC clients refuse a message over 4 MB.
const MAX_MESSAGE_BYTES: usize = 3_900_000;
/// Enough for any type. More would fill the messages of a very wide table with padding.
const ALIGNMENT: usize = 16;

pub type FlightStream = BoxStream<'static, Result<FlightData, Status>>;

pub fn schema_message(schema: &Schema) -> FlightData {
    SchemaAsIpc::new(schema, &IpcWriteOptions::default()).into()
}

/// Encodes a batch in the layouts of `schema`, in as many messages as it takes to keep each one small. Only a single
/// row can make a large one.
pub fn batch_messages(batch: &RecordBatch, schema: &SchemaRef) -> Result<Vec<FlightData>> {
    let mut messages = Vec::new();
    let mut waiting = vec![batch.clone()];
    while let Some(piece) = waiting.pop() {
        let rows = piece.num_rows();
        let mut bytes = piece.columns().iter().map(|array| least_bytes(array)).sum();
        if bytes <= MESSAGE_BYTES || rows <= 1 {
            let message = encode(&with_layouts(&piece, schema)?)?;
            bytes = message.data_header.len() + message.data_body.len();
            if bytes <= MAX_MESSAGE_BYTES || rows <= 1 {
                messages.push(message);
                continue;
            }
        }
        let step = (rows / bytes.div_ceil(MESSAGE_BYTES)).max(1);
        waiting.extend((0..rows).step_by(step).rev().map(|start| piece.slice(start, step.min(rows - start))));
    }
    Ok(messages)
}

/// A cheap guess at an array's encoded size. Only encoding it tells the rest.
pub fn least_bytes(array: &dyn Array) -> usize {
    fn span<Offset: ArrowNativeType>(offsets: &[Offset]) -> (usize, usize) {
        (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize() - offsets[0].as_usize())
    }
    let views = |views: &[u128]| views.iter().map(|&view| 4 + view as u32 as usize).sum();
    let items = |items: &dyn Array, (start, length)| least_bytes(&items.slice(start, length));
    match array.data_type() {
        DataType::Utf8View => views(array.as_string_view().views()),
        DataType::BinaryView => views(array.as_binary_view().views()),
        DataType::Utf8 => span(array.as_string::<i32>().value_offsets()).1,
        DataType::LargeUtf8 => span(array.as_string::<i64>().value_offsets()).1,
        DataType::Binary => span(array.as_binary::<i32>().value_offsets()).1,
        DataType::LargeBinary => span(array.as_binary::<i64>().value_offsets()).1,
        DataType::FixedSizeBinary(width) => *width as usize * array.len(),
        DataType::List(_) => items(array.as_list::<i32>().values(), span(array.as_list::<i32>().value_offsets())),
        DataType::LargeList(_) => items(array.as_list::<i64>().values(), span(array.as_list::<i64>().value_offsets())),
        DataType::Map(..) => items(array.as_map().entries(), span(array.as_map().value_offsets())),
        DataType::FixedSizeList(..) => least_bytes(array.as_fixed_size_list().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| least_bytes(field)).sum(),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            least_bytes(values) / values.len().max(1) * array.len()
        }
        other => other.primitive_width().unwrap_or(0) * array.len(),
    }
}

/// The same rows in the layouts of `schema`. Views keep only the bytes that they refer to.
pub fn with_layouts(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let convert = |(array, field): (&ArrayRef, &Arc<arrow::datatypes::Field>)| -> Result<ArrayRef> {
        // A slice of a list keeps the items of the rows around it, and a cast would convert them too.
        let array = match array.data_type().is_nested() && array.data_type() != field.data_type() {
            true => {
                cast(&take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?, field.data_type())?
            }
            false => cast(array, field.data_type())?,
        };
        Ok(match array.data_type() {
            DataType::Utf8View => Arc::new(array.as_string_view().gc()),
            DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
            _ => array,
        })
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(convert).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// No schema that reaches the wire has dictionaries, so a batch is one message.
fn encode(batch: &RecordBatch) -> Result<FlightData> {
    let (mut tracker, options) =
        (DictionaryTracker::new(false), IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?);
    let (_, data) = IpcDataGenerator::default().encode(batch, &mut tracker, &options, &mut Default::default())?;
    Ok(data.into())
}

/// Messages for a stream of batches, after the schema.
pub fn encode_batches(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> FlightStream {
    let first = schema_message(&schema);
    let messages = batches.map(move |batch| batch_messages(&batch?, &schema));
    flatten(first, messages)
}

/// A scan for another node, which needs the markers.
pub fn encode_scan(schema: SchemaRef, events: ScanStream) -> FlightStream {
    let first = schema_message(&schema);
    let messages = events.map(move |event| match event? {
        ScanEvent::Batch(batch) => batch_messages(&batch, &schema),
        ScanEvent::OnDevice(_) => Err(device::unasked()),
        ScanEvent::Commit(commit) => Ok(vec![FlightData::new().with_app_metadata(calls::encode(&commit)?)]),
    });
    flatten(first, messages)
}

/// Pages for a stock client, which would take a marker for the end of the stream.
pub fn encode_pages(schema: &Schema, events: ScanStream) -> FlightStream {
    let batches = events.try_filter_map(|event| async {
        match event {
            ScanEvent::Batch(batch) => Ok(Some(batch)),
            ScanEvent::OnDevice(_) => Err(device::unasked()),
            ScanEvent::Commit(_) => Ok(None),
        }
    });
    encode_batches(Arc::new(plain_schema(schema)), batches)
}

/// A stream of the first message, and then the others.
pub fn flatten(first: FlightData, rest: impl Stream<Item = Result<Vec<FlightData>>> + Send + 'static) -> FlightStream {
    let rest = rest.map_ok(|messages| stream::iter(messages).map(Ok)).map_err(Status::from).try_flatten();
    stream::iter([Ok(first)]).chain(rest).boxed()
}

/// Decodes any message of a worker's stream but the first.
pub fn decode_event(message: &FlightData, schema: &SchemaRef) -> Result<ScanEvent> {
    if message.data_header.is_empty() {
        return calls::decode(&message.app_metadata).map(ScanEvent::Commit);
    }
    Ok(ScanEvent::Batch(flight_data_to_arrow_batch(message, schema.clone(), &HashMap::new())?))
}

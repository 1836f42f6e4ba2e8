//! Checks the sizes that a client's Arrow data claims. Arrow's readers allocate them unseen, and a failed allocation ends the
//! process.

use arrow::ipc::reader::StreamReader;
use arrow::ipc::root_as_message;
use arrow_flight::FlightData;
use arrow_flight::error::FlightError;
use pagescan_error::{Error, Result};
use tonic::Status;

const MAX_UNCOMPRESSED_BYTES: i64 = 256 << 20;
/// It comes before the length of each message's header in a stream.
const MARKER: [u8; 4] = [0xff; 4];

/// Returns the length of the message's body, with which `rest` starts.
fn check(header: &[u8], rest: &[u8]) -> Result<usize> {
    let message = root_as_message(header).map_err(Error::invalid)?;
    let length = usize::try_from(message.bodyLength()).ok().filter(|&length| length <= rest.len());
    let length = length.ok_or_else(|| Error::invalid("an Arrow message is shorter than it says"))?;
    let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    let compressed = batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
    // Each buffer starts with its uncompressed length.
    let claims = compressed.into_iter().flatten().filter(|buffer| buffer.length() > 0).filter_map(|buffer| {
        Some(i64::from_le_bytes(*rest.get(usize::try_from(buffer.offset()).ok()?..)?.first_chunk()?).max(0))
    });
    match claims.fold(0, i64::saturating_add) {
        ..=MAX_UNCOMPRESSED_BYTES => Ok(length),
        _ => Err(Error::invalid(format!("a compressed batch may hold at most {} MiB", MAX_UNCOMPRESSED_BYTES >> 20))),
    }
}

pub fn message(received: Result<FlightData, Status>) -> Result<FlightData, FlightError> {
    let message = received?;
    check(&message.data_header, &message.data_body).map_err(|error| FlightError::ExternalError(error.into()))?;
    Ok(message)
}

/// For an IPC stream that a server has given to its client to keep.
pub fn read(stream: &[u8]) -> Result<StreamReader<&[u8]>> {
    let (mut rest, cut) = (stream, || Error::invalid("an Arrow stream is shorter than it says"));
    loop {
        let (length, after) = rest.strip_prefix(&MARKER).and_then(<[u8]>::split_first_chunk).ok_or_else(cut)?;
        let (header, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(cut)?;
        if header.is_empty() {
            return StreamReader::try_new(stream, None).map_err(Error::invalid);
        }
        rest = &after[check(header, after)?..];
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, RecordBatch};
    use arrow::ipc::CompressionType;
    use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

    use super::*;

    #[test]
    fn no_size_is_believed() {
        let batch = RecordBatch::try_from_iter([("a", Arc::new(Int64Array::from(vec![7; 1024])) as ArrayRef)]).unwrap();
        // The values' size is the length of the body, or what their compressed buffer says it holds.
        for codec in [None, Some(CompressionType::ZSTD)] {
            let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
            let mut writer = StreamWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options).unwrap();
            writer.write(&batch).unwrap();
            let mut stream = writer.into_inner().unwrap();
            assert_eq!(read(&stream).unwrap().next().unwrap().unwrap(), batch);
            while let Some(at) = stream.windows(8).position(|bytes| bytes == 8192_i64.to_le_bytes()) {
                stream[at..at + 8].copy_from_slice(&(1_i64 << 50).to_le_bytes());
            }
            assert!(read(&stream).is_err());
        }
    }
}

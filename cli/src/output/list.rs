//! The lists that commands print, such as of workers or of files.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};

use super::Output;
use crate::args::{Format, ResultArgs};
use crate::terminal::progress::Progress;

/// A column with a row for each item.
pub fn texts<T>(items: &[T], value: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(StringArray::from_iter(items.iter().map(value)))
}

/// A column with a row for each item.
pub fn counts<T>(items: &[T], value: impl Fn(&T) -> Option<u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter(items.iter().map(value)))
}

/// Writes a whole list to standard output.
pub fn print(batch: &RecordBatch, format: Format) -> Result<()> {
    let mut output = Output::new(&ResultArgs { format: Some(format), max_rows: Some(0), ..ResultArgs::default() })?;
    let progress = Progress::start(true);
    let mut writer = output.begin(&batch.schema(), &progress)?;
    writer.write(batch)?;
    writer.finish()
}

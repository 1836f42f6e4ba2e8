//! Rows as CSV, TSV and JSON.

use anyhow::Result;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::cells::{Cells, Style, keys};

/// Null is no text at all, so empty text is quoted.
fn quote_field(out: &mut String, start: usize, delimiter: char) {
    let text = &out[start..];
    if text.is_empty() || text.bytes().any(|byte| byte == delimiter as u8 || matches!(byte, b'"' | b'\n' | b'\r')) {
        let quoted = format!("\"{}\"", text.replace('"', "\"\""));
        out.replace_range(start.., &quoted);
    }
}

pub fn header(schema: &Schema, delimiter: char) -> String {
    let mut out = String::new();
    for (at, field) in schema.fields().iter().enumerate() {
        out.extend((at > 0).then_some(delimiter));
        let start = out.len();
        out.push_str(field.name());
        quote_field(&mut out, start, delimiter);
    }
    out + "\n"
}

pub fn delimited(batch: &RecordBatch, delimiter: char) -> Result<String> {
    let (columns, mut out) = (Cells::of_batch(batch, Style::Bare)?, String::new());
    for row in 0..batch.num_rows() {
        for (at, column) in columns.iter().enumerate() {
            out.extend((at > 0).then_some(delimiter));
            if !column.is_null(row) {
                let start = out.len();
                column.write(row, &mut out)?;
                quote_field(&mut out, start, delimiter);
            }
        }
        out.push('\n');
    }
    Ok(out)
}

/// An object for each row, with `before` and `after` around it.
pub fn objects(batch: &RecordBatch, before: &str, after: &str) -> Result<String> {
    let (columns, mut out) = (Cells::of_batch(batch, Style::Json)?, String::new());
    let keys = keys(&columns, Style::Json);
    for row in 0..batch.num_rows() {
        out.extend([before, "{"]);
        for (key, column) in keys.iter().zip(&columns) {
            out.push_str(key);
            column.write(row, &mut out)?;
        }
        out.extend(["}", after]);
    }
    Ok(out)
}

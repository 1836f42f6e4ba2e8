//! The Arrow fields of a file's columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use arrow::ipc;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, KeyValue};
use parquet::schema::types::ColumnDescPtr;

use crate::types::{as_uuid, map_leaf_fields, retyped, table_type};

/// What an Arrow message starts with, before its length.
const CONTINUATION: [u8; 4] = [0xff; 4];

/// Each with why it cannot be read, if so. The writer's Arrow schema only refines types, so the file can do without a
/// broken one.
pub fn read(file: &FileMetaData) -> Result<Vec<(FieldRef, Option<String>)>, ParquetError> {
    let convert = |pairs| parquet_to_arrow_schema(file.schema_descr(), pairs).map(|schema| schema.fields);
    let stored = file.key_value_metadata().into_iter().flatten().rfind(|pair| pair.key == ARROW_SCHEMA_META_KEY);
    let bytes = stored.and_then(|pair| BASE64_STANDARD.decode(pair.value.as_ref()?).ok()).unwrap_or_default();
    let hints = stored_fields(&bytes).unwrap_or_default();
    let unknown: Vec<Option<String>> = hints.iter().map(unknown_type).collect();
    if unknown.iter().all(Option::is_none) {
        let fields = convert(file.key_value_metadata()).or_else(|_| convert(None))?;
        return Ok(fields.iter().map(|field| (field.clone(), None)).collect());
    }
    // The crate would panic at a type that it does not know. The other columns keep their hints.
    let bare = convert(None)?;
    let known = |((hint, unknown), bare): ((&ipc::Field<'_>, &Option<String>), &FieldRef)| match unknown {
        Some(_) => bare.clone(),
        None => Arc::new(Field::from(*hint)),
    };
    let known = Schema::new(hints.iter().zip(&unknown).zip(bare.iter()).map(known).collect::<Fields>());
    let pairs = vec![KeyValue::new(ARROW_SCHEMA_META_KEY.to_owned(), encode_arrow_schema(&known))];
    let fields = parquet_to_arrow_schema(file.schema_descr(), Some(&pairs)).map_or(bare, |schema| schema.fields);
    Ok(fields.iter().cloned().zip(unknown.into_iter().chain(std::iter::repeat(None))).collect())
}

fn stored_fields(bytes: &[u8]) -> Option<Vec<ipc::Field<'_>>> {
    let message = if bytes.starts_with(&CONTINUATION) { bytes.get(8..)? } else { bytes };
    Some(ipc::root_as_message(message).ok()?.header_as_schema()?.fields()?.iter().collect())
}

fn unknown_type(field: &ipc::Field<'_>) -> Option<String> {
    match field.type_as_int().map(|int| int.bitWidth()) {
        Some(8 | 16 | 32 | 64) => None,
        Some(bits) => Some(format!("it holds integers of {bits} bits")),
        None if field.type_type().variant_name().is_none() => Some("its Arrow type is unknown".to_owned()),
        None => field.children()?.iter().find_map(|child| unknown_type(&child)),
    }
}

/// The field in the layout of [`table_type`]. `leaves` start with its own.
pub fn for_tables(field: &Field, leaves: &[ColumnDescPtr], by_spark: bool) -> FieldRef {
    let mut leaves = leaves.iter();
    map_leaf_fields(&retyped(field, table_type(field.data_type())), &mut |field| match (
        field.data_type(),
        leaves.next(),
    ) {
        // Spark's INT96 timestamps are microseconds, and their years may lie outside what nanoseconds hold.
        (DataType::Timestamp(_, zone), Some(leaf)) if by_spark && leaf.physical_type() == Physical::INT96 => {
            retyped(field, DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        (DataType::FixedSizeBinary(16), Some(leaf)) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => {
            Arc::new(as_uuid(field.as_ref().clone()))
        }
        _ => field.clone(),
    })
}

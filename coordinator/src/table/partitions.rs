//! Columns from `key=value` folders.

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::scalar::ScalarValue;
use pagescan_shared::names::alike;
use pagescan_shared::types::{Class, plain_type};
use pagescan_shared::value::Value;
use pagescan_shared::{Error, Result};
use percent_encoding::percent_decode_str;

use super::TableFile;
use super::schema::{Column, SETTLE};
use super::spellings::gather;
use crate::scan::translate::scalar_value;

/// What Hive and Spark name the folder of a null.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
/// Among text these are text, unless their writer is known to mean a null.
const NULL_WORDS: [&str; 2] = ["NULL", "null"];
const BOOLEAN_WORDS: [&str; 4] = ["true", "false", "True", "False"];

pub struct PartitionColumn {
    pub name: String,
    /// One for each file.
    pub values: Vec<Option<Value>>,
}

/// The keys and values in a file's path, past the `prefix` that its table's location spelt out.
pub fn parse(file: &TableFile, prefix: usize) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
    let is_null = |value: &str| value == NULL_FOLDER || (value == "NULL" && is_old_duckdb(file.footer.writer()));
    let path = file.path().get(prefix..).unwrap_or_default();
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('=')).filter(|(key, _)| !key.is_empty());
    pairs.map(|(key, value)| (decode(key), (!is_null(value)).then(|| decode(value)))).collect()
}

/// Up to version 1.4, it named the folder of a null `NULL`.
fn is_old_duckdb(writer: &str) -> bool {
    let Some(rest) = writer.strip_prefix("DuckDB") else { return false };
    let mut numbers = rest.trim_start_matches(" version v").split('.').map(|number| number.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) < (Some(1), Some(5))
}

/// Where the table has a column of a key's name, that sets the type, and a file's own values win. With `may_add`, each other
/// key adds a column.
pub fn apply(
    files: &[TableFile],
    prefix: usize,
    columns: &mut Vec<Column<'_>>,
    may_add: bool,
) -> Result<Vec<PartitionColumn>> {
    let folders = Vec::from_iter(files.iter().map(|file| parse(file, prefix)));
    let pairs = folders.iter().enumerate().flat_map(|(at, pairs)| pairs.iter().map(move |pair| (at, pair)));
    let keys = gather(pairs.map(|(at, (key, value))| (at, key.as_str(), value.as_deref())));
    let mut partitions = Vec::new();
    for key in &keys {
        let mut texts = vec![None; files.len()];
        key.members.iter().for_each(|&(at, value)| texts[at] = value);
        let named = Vec::from_iter((0..columns.len()).filter(|&at| alike(columns[at].field.name(), key.name)));
        let is_sole = || named.len() == 1 && keys.iter().filter(|other| alike(other.name, key.name)).count() == 1;
        let at = match named.iter().find(|&&at| columns[at].field.name() == key.name || is_sole()) {
            Some(&at) => at,
            None if may_add => {
                columns.push(Column {
                    field: Field::new(key.name, infer(&texts)?, true),
                    stored: Vec::new(),
                    fault: None,
                });
                columns.len() - 1
            }
            None => continue,
        };
        let column = &mut columns[at];
        column.stored.iter().for_each(|&(at, _)| texts[at] = None);
        if column.fault.is_some() || texts.iter().all(Option::is_none) {
            continue;
        }
        match values(&texts, column.field.data_type()) {
            Ok(values) => partitions.push(PartitionColumn { name: column.field.name().clone(), values }),
            Err(fault) => column.fault = Some(fault.in_column(column.field.name())),
        }
    }
    Ok(partitions)
}

fn without_null_words(texts: &[Option<&str>]) -> StringArray {
    texts.iter().map(|text| text.filter(|text| !NULL_WORDS.contains(text))).collect()
}

/// Integers, dates, timestamps or booleans if every value is spelt just as one would be printed, so that `007` stays text.
fn infer(texts: &[Option<&str>]) -> Result<DataType> {
    let spelt = without_null_words(texts);
    if spelt.null_count() == spelt.len() && texts.iter().any(Option::is_some) {
        return Ok(DataType::Utf8View);
    }
    for candidate in [DataType::Int64, DataType::Date32] {
        if cast(&cast(&spelt, &candidate)?, &DataType::Utf8)?.as_ref() == &spelt {
            return Ok(candidate);
        }
    }
    let timestamp = DataType::Timestamp(TimeUnit::Microsecond, None);
    if spelt.iter().flatten().all(looks_like_a_timestamp)
        && cast(&spelt, &timestamp)?.null_count() == spelt.null_count()
    {
        return Ok(timestamp);
    }
    let are_booleans = spelt.iter().flatten().all(|text| BOOLEAN_WORDS.contains(&text));
    Ok(if are_booleans { DataType::Boolean } else { DataType::Utf8View })
}

/// As Spark, pandas and DuckDB write one, with no digit that microseconds would lose.
fn looks_like_a_timestamp(text: &str) -> bool {
    let shape = String::from_iter(text.chars().map(|letter| if letter.is_ascii_digit() { '0' } else { letter }));
    let (seconds, microseconds) = ("0000-00-00 00:00:00".len(), "0000-00-00 00:00:00.000000".len());
    text.len() >= seconds
        && "0000-00-00 00:00:00.000000000".starts_with(&shape)
        && text.bytes().skip(microseconds).all(|digit| digit == b'0')
}

fn values(texts: &[Option<&str>], data_type: &DataType) -> Result<Vec<Option<Value>>> {
    let unfit = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("a folder's value does not suit the type {} ({why}); {SETTLE}", plain_type(data_type)))
    };
    let (texts, to) = match (Class::of(data_type), data_type) {
        (None, _) => return Err(unfit(&"no folder can give one")),
        (Some(Class::Bytes), _) => (StringArray::from(texts.to_vec()), data_type.clone()),
        // Without a zone, a timestamp is in UTC.
        (_, DataType::Timestamp(unit, _)) => (without_null_words(texts), DataType::Timestamp(*unit, None)),
        _ => (without_null_words(texts), data_type.clone()),
    };
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let values: ArrayRef = cast_with_options(&texts, &to, &strictly).map_err(|error| unfit(&error))?;
    let value = |row: usize| {
        let scalar = ScalarValue::try_from_array(&values, row).map_err(Error::internal)?;
        scalar_value(&scalar).ok_or_else(|| unfit(&"no folder can give one"))
    };
    (0..values.len()).map(value).collect()
}

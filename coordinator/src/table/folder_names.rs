//! The names that `COPY` gives `key=value` folders, so that `partitions.rs` reads the very same values from them.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use pagescan_error::{Error, Result};
use pagescan_format::footer::Footer;
use pagescan_format::types::table_type;
use parquet::file::metadata::KeyValue;

use super::partition_types::values;

/// What Hive and Spark name the folder of a null.
pub(super) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
/// A footer has the partitions' types under this key, as JSON such as `{"day":"Date32"}`. A name cannot show that `1` is text.
const TYPES_KEY: &str = "pagescan.partition-types";

/// What the footers say of these columns. It is an error if one cannot name folders.
pub fn note(keys: &Fields) -> Result<KeyValue> {
    use DataType::*;
    let entry = |field: &FieldRef| match table_type(field.data_type()) {
        own if own.is_integer() || matches!(own, Boolean | Utf8View | Date32 | Timestamp(..) | Decimal128(_, 0..)) => {
            Ok((field.name().clone(), own.to_string()))
        }
        _ => Err(Error::invalid(format!(
            "a {} cannot name a folder; cast it to text, a whole number, a decimal, a date or a timestamp",
            field.data_type()
        ))
        .in_column(field.name())),
    };
    let types = keys.iter().map(entry).collect::<Result<BTreeMap<_, _>>>()?;
    Ok(KeyValue::new(TYPES_KEY.to_owned(), serde_json::to_string(&types).map_err(Error::internal)?))
}

pub(super) fn noted_type(footer: &Footer, key: &str) -> Option<DataType> {
    let pairs = footer.metadata.file_metadata().key_value_metadata()?;
    let json = pairs.iter().find(|pair| pair.key == TYPES_KEY)?.value.as_ref()?;
    serde_json::from_str::<BTreeMap<String, String>>(json).ok()?.get(key)?.parse().ok()
}

/// Few letters are escaped, since some readers decode no keys, and Spark would decode each byte of `é` on its own. A first
/// or last underscore, or a first dot, could make the name a hidden one or that of a null.
fn escaped(text: &str) -> String {
    let letter = |(at, letter): (usize, char)| {
        let is_escaped = match letter {
            '.' => at == 0,
            '_' => at == 0 || at + 1 == text.len(),
            _ => letter.is_ascii_control() || r##""#%'*/:=?\{}[]^<>|;+&$"##.contains(letter),
        };
        if is_escaped { format!("%{:02X}", letter as u8) } else { letter.to_string() }
    };
    text.char_indices().map(letter).collect()
}

pub fn of_values(field: &Field, array: &ArrayRef) -> Result<Vec<String>> {
    let (array, zone) = match field.data_type() {
        DataType::Timestamp(unit, zone) => {
            (cast(array, &DataType::Timestamp(*unit, None))?, Some(if zone.is_some() { "+00:00" } else { "" }))
        }
        _ => (array.clone(), None),
    };
    let unfit =
        || Error::invalid("a value lies beyond what a folder's name can give; cast it to text").in_column(field.name());
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let texts = cast_with_options(&array, &DataType::Utf8, &strictly).map_err(|_| unfit())?;
    let spelt = |text: &str| zone.map_or_else(|| text.to_owned(), |zone| text.replace('T', " ") + zone);
    let texts = Vec::from_iter(texts.as_string::<i32>().iter().map(|text| text.map(spelt)));
    let texts = Vec::from_iter(texts.iter().map(Option::as_deref));
    values(&texts, &table_type(field.data_type())).map_err(|_| unfit())?;
    let name =
        |text: Option<&str>| format!("{}={}", escaped(field.name()), text.map_or(NULL_FOLDER.to_owned(), escaped));
    Ok(texts.into_iter().map(name).collect())
}

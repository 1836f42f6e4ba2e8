//! Columns from `key=value` folders.

use arrow::array::{ArrayRef, StringArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field};
use datafusion::scalar::ScalarValue;
use pagescan_shared::types::Class;
use pagescan_shared::value::Value;
use pagescan_shared::{Error, Result};
use percent_encoding::percent_decode_str;

use super::TableFile;
use crate::scan::translate::scalar_value;

/// What Hive and Spark name the folder of a null.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

pub type Folders = Vec<(String, Option<String>)>;

pub struct PartitionColumn {
    pub name: String,
    /// One for each file.
    pub values: Vec<Option<Value>>,
}

pub fn parse(path: &str) -> Folders {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('=')).filter(|(key, _)| !key.is_empty());
    pairs.map(|(key, value)| (decode(key), (value != NULL_FOLDER).then(|| decode(value)))).collect()
}

/// Adds a field for each key. Where files have a column of the same name, it wins, and sets the type.
pub fn columns(files: &[TableFile], folders: &[Folders], fields: &mut Vec<Field>) -> Result<Vec<PartitionColumn>> {
    let mut keys: Vec<&String> = Vec::new();
    for (key, _) in folders.iter().flatten() {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    let column = |key: &String| {
        let text = |(file, folders): (&TableFile, &'_ Folders)| {
            let own = folders.iter().rfind(|(name, _)| name == key).filter(|_| file.footer.column(key).is_none());
            own.and_then(|(_, value)| value.clone())
        };
        let texts: StringArray = files.iter().zip(folders).map(text).collect();
        let values = match fields.iter().find(|field| field.name() == key) {
            Some(field) => {
                cast_with_options(&texts, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })
                    .map_err(|error| {
                        Error::invalid(format!("a folder's value does not suit the files' type ({error})"))
                            .in_column(key)
                    })?
            }
            None => {
                let values = infer(&texts)?;
                fields.push(Field::new(key, values.data_type().clone(), true));
                values
            }
        };
        let value = |row: usize| {
            let scalar = ScalarValue::try_from_array(&values, row).map_err(Error::internal)?;
            match Class::of(values.data_type()).and_then(|_| scalar_value(&scalar)) {
                None if !scalar.is_null() => {
                    Err(Error::unsupported(format!("a folder cannot give a {}", values.data_type())).in_column(key))
                }
                value => Ok(value.flatten()),
            }
        };
        Ok(PartitionColumn { name: key.clone(), values: (0..files.len()).map(value).collect::<Result<_>>()? })
    };
    keys.into_iter().map(column).collect()
}

/// Integers or dates if every value is spelt just as one would be printed, so that `007` stays text.
fn infer(texts: &StringArray) -> Result<ArrayRef> {
    for candidate in [DataType::Int64, DataType::Date32] {
        let values = cast(texts, &candidate)?;
        if cast(&values, &DataType::Utf8)?.as_ref() == texts {
            return Ok(values);
        }
    }
    Ok(cast(texts, &DataType::Utf8View)?)
}

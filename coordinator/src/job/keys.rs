//! Readers for `deserialize_with` that name their key in an error. The parser itself gives only a line and a column.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

macro_rules! readers {
    ($($key:ident),*) => {
        $(pub fn $key<'de, D: Deserializer<'de>, T: Deserialize<'de>>(json: D) -> Result<T, D::Error> {
            T::deserialize(json).map_err(|error| named(stringify!($key), error))
        })*
    };
}

readers!(table, location, columns, filter, limit, rows, ranges, files, pages, file, column, op, row_group, page_ids);

/// Only the innermost key is named, since the message then starts otherwise.
fn named<E: Error>(key: &str, error: E) -> E {
    let message = error.to_string();
    if message.starts_with("invalid") { E::custom(format_args!("`{key}` has an {message}")) } else { error }
}

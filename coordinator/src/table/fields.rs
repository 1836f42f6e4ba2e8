//! Finds a table's columns, and the fields within its structs, by name or by path.

use arrow::datatypes::{DataType, FieldRef, Fields};
use pagescan_protocol::names::counterpart;

/// Follows names through structs alone.
pub fn field_at<'a>(column: &'a FieldRef, below: &[String]) -> Option<&'a FieldRef> {
    below.iter().try_fold(column, |field, name| match field.data_type() {
        DataType::Struct(fields) => Some(fields.find(name)?.1),
        _ => None,
    })
}

/// The field with this very name, or else the only one that differs from it in case.
pub fn field_named<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldRef> {
    counterpart(name, fields, fields).map(|at| &fields[at])
}

/// A column by its name, which may itself have dots, or else a struct's field by its dotted path.
pub fn dotted_path<'a>(fields: &'a Fields, dotted: &str) -> Option<(Vec<String>, &'a FieldRef)> {
    let within = |(dot, _): (usize, &str)| {
        let outer = field_named(fields, &dotted[..dot])?;
        let DataType::Struct(inner) = outer.data_type() else { return None };
        dotted_path(inner, &dotted[dot + 1..]).map(|(path, field)| ([vec![outer.name().clone()], path].concat(), field))
    };
    let whole = field_named(fields, dotted).map(|field| (vec![field.name().clone()], field));
    whole.or_else(|| dotted.match_indices('.').find_map(within))
}

/// What a scan calls the column with this path.
pub fn field_name(path: &[String]) -> String {
    path[1..].iter().fold(path[0].clone(), |outer, name| format!("{outer}[{name:?}]"))
}

//! Merges the columns of a table's files. What is wrong with one column leaves the others alone.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use pagescan_error::{Error, Result};
use pagescan_format::footer::{FileColumn, Footer};
use pagescan_format::ids::{ChunkId, LeafId};
use pagescan_format::types::{leaf_types, map_leaf_fields, plain_type, table_type};

use super::file::TableFile;
use super::spellings::{Gathered, gather};
use super::unify::unify;

pub const DECLARE_TYPE: &str = "CREATE EXTERNAL TABLE with a list of columns can settle its type";

/// A file's position in the table, and one of its columns.
pub type Stored<'a> = (usize, &'a FileColumn);

pub struct Column<'a> {
    pub field: Field,
    /// In the order of the files.
    pub stored: Vec<Stored<'a>>,
    /// Why no query can use it.
    pub fault: Option<Error>,
}

pub fn by_name(files: &[TableFile]) -> Vec<Gathered<'_, &FileColumn>> {
    let columns = files.iter().enumerate().flat_map(|(at, file)| file.footer.columns.iter().map(move |own| (at, own)));
    gather(columns.map(|(at, column)| (at, column.field.name().as_str(), column)))
}

/// A column at fault passes for text, of which the engine assumes nothing that would let it answer without a scan.
pub fn infer<'a>(files: &[TableFile], Gathered { name, members }: Gathered<'a, &'a FileColumn>) -> Column<'a> {
    let (field, fault) = match check_readable(files, &members).and_then(|()| merge(files, name, &members)) {
        Ok(field) if members.len() < files.len() => (field.with_nullable(true), None),
        Ok(field) => (field, None),
        Err(fault) => (Field::new(name, DataType::Utf8View, true), Some(fault)),
    };
    Column { field, stored: members, fault }
}

pub fn check_readable(files: &[TableFile], stored: &[Stored<'_>]) -> Result<()> {
    stored.iter().try_for_each(|(at, own)| own.check_readable().map_err(|error| error.in_file(files[*at].path())))
}

fn merge(files: &[TableFile], name: &str, stored: &[Stored<'_>]) -> Result<Field> {
    let first = stored[0].1.field.as_ref();
    if stored.iter().all(|(_, own)| *own.field == *first) {
        return Ok(first.clone());
    }
    let common = |fields: &[(usize, FieldRef)]| {
        let field = unify(name, &Vec::from_iter(fields.iter().map(|(_, field)| field.as_ref())))?;
        let data_type = table_type(field.data_type());
        Some(field.with_data_type(data_type))
    };
    let has = |field: &Field, leaf: DataType| leaf_types(field.data_type()).contains(&&leaf);
    let as_stated = common(&distinct(stored.iter().map(|(at, own)| (*at, own.field.clone()))));
    if let Some(field) = as_stated.as_ref().filter(|field| !has(field, DataType::Float64)) {
        return Ok(field.clone());
    }
    // A writer that saw only nulls had to guess their type, and pandas guesses a float.
    let filled = distinct(stored.iter().map(|(at, own)| (*at, without_guesses(&files[*at].footer, own))));
    match (common(&filled), as_stated) {
        (Some(field), Some(stated)) if has(&field, DataType::Null) => Ok(stated),
        (Some(field), None) if *field.data_type() == DataType::Null => {
            Ok(first.clone().with_name(name).with_nullable(true))
        }
        (Some(field), _) | (None, Some(field)) => Ok(field),
        (None, None) => Err(clash(files, &filled).in_column(name)),
    }
}

/// Each with the first file that has it.
fn distinct(fields: impl Iterator<Item = (usize, FieldRef)>) -> Vec<(usize, FieldRef)> {
    let (mut fields, mut seen) = (Vec::from_iter(fields), HashSet::new());
    fields.dedup_by(|later, earlier| later.1 == earlier.1);
    fields.retain(|(_, field)| seen.insert(field.clone()));
    fields
}

/// The column's field, in which a leaf that holds no value has no type.
pub fn without_guesses(footer: &Footer, column: &FileColumn) -> FieldRef {
    let untyped = |field: &FieldRef| Arc::new(Field::new(field.name(), DataType::Null, true));
    let groups = || footer.row_groups().filter(|&row_group| footer.rows(row_group) > 0);
    if groups().next().is_none() {
        return untyped(&column.field);
    }
    let is_empty = |leaf: LeafId| {
        groups().map(|row_group| footer.chunk(ChunkId { row_group, leaf })).all(|chunk| {
            chunk.statistics().and_then(|stated| stated.null_count_opt()) == Some(chunk.num_values() as u64)
        })
    };
    let mut leaves = column.leaves();
    map_leaf_fields(&column.field, &mut |field| {
        if leaves.next().is_some_and(is_empty) { untyped(field) } else { field.clone() }
    })
}

/// Names the first file that clashes with those before it, and one of those.
fn clash(files: &[TableFile], fields: &[(usize, FieldRef)]) -> Error {
    let all = Vec::from_iter(fields.iter().map(|(_, field)| field.as_ref()));
    let ends = Vec::from_iter(1..all.len());
    let late = ends.partition_point(|&end| unify("", &all[..=end]).is_some()).min(all.len() - 2) + 1;
    let early = (0..late).rfind(|&at| unify("", &[all[at], all[late]]).is_none()).unwrap_or(late - 1);
    let ([here, there], other) =
        ([late, early].map(|at| plain_type(all[at].data_type())), files[fields[early].0].path());
    Error::invalid(format!("it is {here} here and {there} in {other}, and no type holds both; {DECLARE_TYPE}"))
        .in_file(files[fields[late].0].path())
}

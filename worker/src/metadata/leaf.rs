//! A leaf column on its own, apart from the structs and maps around it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, make_array, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use pagescan_format::footer::schema::schema_of;
use pagescan_format::footer::{FileColumn, Footer};
use pagescan_format::ids::LeafId;
use pagescan_format::types::{leaf_types, map_leaf_fields, map_leaves, retyped};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{Repetition, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{Type, TypePtr};

use crate::{Error, Result};

/// A column whose only leaf is this one, with the same levels. Its groups lose their annotations, since a
/// map could not be read without both its keys and its values.
pub fn isolate(footer: &Footer, leaf: LeafId) -> Result<(TypePtr, FieldRef)> {
    let column = footer.column_of(leaf);
    if column.flat_leaf().is_some() {
        return Ok((column.node.clone(), column.field.clone()));
    }
    let isolated = path_to(&column.node, &footer.leaf(leaf).path().parts()[1..]).and_then(|node| {
        let field = parquet_to_arrow_schema(&schema_of(&node)?, None)?.fields()[0].clone();
        let own = column.leaves().zip(leaf_types(column.field.data_type())).find(|(other, _)| *other == leaf);
        let data_type = map_leaves(field.data_type(), &|bare| own.map_or(bare, |(_, own)| own).clone());
        Ok((node, retyped(&field, data_type)))
    });
    isolated.map_err(Error::unsupported)
}

/// A column cut down to the one field that these names lead to, through structs alone.
pub fn struct_field(column: &FileColumn, below: &[String]) -> Result<(TypePtr, FieldRef)> {
    fn narrowed(field: &FieldRef, below: &[String]) -> Option<FieldRef> {
        let Some((name, below)) = below.split_first() else { return Some(field.clone()) };
        let DataType::Struct(fields) = field.data_type() else { return None };
        Some(retyped(field, DataType::Struct(vec![narrowed(fields.find(name)?.1, below)?].into())))
    }
    let field =
        narrowed(&column.field, below).ok_or_else(|| Error::invalid(format!("no field {}", below.join("."))))?;
    Ok((path_to(&column.node, below).map_err(Error::unsupported)?, field))
}

/// An INT96 timestamp has any year, and nanoseconds do not. So it is decoded as microseconds for a table that needs no more.
pub fn with_int96_for(
    table: &DataType,
    field: FieldRef,
    footer: &Footer,
    mut leaves: impl Iterator<Item = LeafId>,
) -> FieldRef {
    let is_fine = |leaf: &&DataType| matches!(leaf, DataType::Timestamp(TimeUnit::Nanosecond, _));
    let wanted = leaf_types(table);
    if wanted.iter().any(is_fine) || !wanted.iter().any(|leaf| leaf.is_temporal()) {
        return field;
    }
    map_leaf_fields(&field, &mut |own| match leaves.next().map(|leaf| footer.leaf(leaf).physical_type()) {
        Some(Physical::INT96) if is_fine(&own.data_type()) => {
            retyped(own, DataType::Timestamp(TimeUnit::Microsecond, None))
        }
        _ => own.clone(),
    })
}

fn path_to(node: &TypePtr, below: &[String]) -> Result<TypePtr, ParquetError> {
    let Some((name, below)) = below.split_first() else { return Ok(node.clone()) };
    let child = node.get_fields().iter().find(|child| child.name() == name);
    let child = path_to(child.ok_or_else(|| ParquetError::General(format!("no field {name}")))?, below)?;
    let group = Type::group_type_builder(node.name()).with_repetition(node.get_basic_info().repetition());
    Ok(Arc::new(group.with_fields(vec![child]).build()?))
}

/// For each leaf of a column, the least definition level of an entry within no list, one list, and so on.
pub fn floors(node: &Type) -> Vec<Vec<u32>> {
    let mut leaves = Vec::new();
    find_floors(node, 0, &mut vec![0], &mut leaves);
    leaves
}

fn find_floors(node: &Type, above: u32, path: &mut Vec<u32>, leaves: &mut Vec<Vec<u32>>) {
    let (repetition, outer) = (node.get_basic_info().repetition(), path.len());
    let definition = above + u32::from(repetition != Repetition::REQUIRED);
    path.extend((repetition == Repetition::REPEATED).then_some(definition));
    match node {
        Type::PrimitiveType { .. } => leaves.push(path.clone()),
        Type::GroupType { fields, .. } => fields.iter().for_each(|field| find_floors(field, definition, path, leaves)),
    }
    path.truncate(outer);
}

/// As a number of structs to take out, it leaves an isolated leaf within its lists.
pub const ALL_STRUCTS: usize = usize::MAX;

/// Takes out this many structs of one field, from the outside in. A null struct makes what it holds null.
pub fn unwrap(array: &ArrayRef, structs: usize) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        _ if structs == 0 => array.clone(),
        DataType::Struct(_) => {
            let inner = unwrap(array.as_struct().column(0), structs - 1)?;
            if *inner.data_type() == DataType::Null {
                return Ok(inner);
            }
            let nulls = NullBuffer::union(array.nulls(), inner.nulls());
            make_array(inner.to_data().into_builder().nulls(nulls).build()?)
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let items = unwrap(list.values(), structs)?;
            let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            Arc::new(ListArray::try_new(field, list.offsets().clone(), items, list.nulls().cloned())?)
        }
        _ => array.clone(),
    })
}

pub fn unwrapped_type(data_type: &DataType) -> Result<DataType> {
    Ok(unwrap(&new_empty_array(data_type), ALL_STRUCTS)?.data_type().clone())
}

//! The type that holds a column's values from all files, whatever their order.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use pagescan_format::types::{Widening, as_uuid, decimal_digits, is_uuid, list_item};

use super::spellings::{Gathered, gather};

/// `None` if the types clash. There must be a field.
pub fn unify(name: &str, fields: &[&Field]) -> Option<Field> {
    let typed = Vec::from_iter(fields.iter().filter(|field| *field.data_type() != DataType::Null));
    let mut types = Vec::from_iter(typed.iter().map(|field| field.data_type()));
    types.dedup();
    let nullable = typed.len() < fields.len() || fields.iter().any(|field| field.is_nullable());
    let shared = typed.first().map(|field| field.metadata());
    let shared = shared.filter(|&first| typed.iter().all(|field| field.metadata() == first));
    let field = Field::new(name, common_type(&types)?, nullable).with_metadata(shared.cloned().unwrap_or_default());
    let are_uuids = *field.data_type() == DataType::FixedSizeBinary(16) && fields.iter().any(|own| is_uuid(own));
    Some(if are_uuids { as_uuid(field) } else { field })
}

fn common_type(types: &[&DataType]) -> Option<DataType> {
    use DataType::*;
    let all = |test: fn(&DataType) -> bool| types.iter().all(|own| test(own));
    let any = |test: fn(&DataType) -> bool| types.iter().any(|own| test(own));
    match types {
        [] => Some(Null),
        [only] => Some((*only).clone()),
        [Struct(_), ..] => common_struct(types),
        [Map(..), ..] => common_map(types),
        [first, ..] if list_item(first).is_some() => common_list(types),
        _ if any(|own| matches!(own, Timestamp(..))) => common_timestamp(types),
        // pandas makes floats of integers as soon as one is missing. A worker refuses an integer that this would round.
        _ if all(|own| own.is_integer() || own.is_floating())
            && any(DataType::is_integer)
            && any(DataType::is_floating) =>
        {
            Some(Float64)
        }
        // Some writers do not mark text as such. A worker refuses bytes that are not UTF-8.
        _ if all(|own| matches!(own, Utf8 | Utf8View | Binary | BinaryView)) && any(DataType::is_string) => Some(Utf8),
        _ if all(|own| matches!(own, Binary | BinaryView | FixedSizeBinary(_))) => Some(Binary),
        [first, others @ ..] => others.iter().try_fold((*first).clone(), |wide, other| wider(&wide, other)),
    }
}

fn common_struct(types: &[&DataType]) -> Option<DataType> {
    let structs = types.iter().map(|own| if let DataType::Struct(fields) = own { Some(fields) } else { None });
    let structs: Vec<&Fields> = structs.collect::<Option<_>>()?;
    let fields = structs.iter().enumerate().flat_map(|(source, fields)| fields.iter().map(move |own| (source, own)));
    let merge = |Gathered { name, members }: Gathered<'_, &Field>| {
        let has_twins = members.windows(2).any(|pair| pair[0].0 == pair[1].0);
        let field = unify(name, &Vec::from_iter(members.iter().map(|(_, field)| *field))).filter(|_| !has_twins)?;
        Some(if members.len() < types.len() { field.with_nullable(true) } else { field })
    };
    let gathered = gather(fields.map(|(source, field)| (source, field.name().as_str(), field.as_ref())));
    gathered.into_iter().map(merge).collect::<Option<_>>().map(DataType::Struct)
}

/// A map's key and value. Writers name them as they like.
pub fn map_pair(data_type: &DataType) -> Option<[&Field; 2]> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some([pair.first()?, pair.get(1)?])
}

fn common_map(types: &[&DataType]) -> Option<DataType> {
    let pairs: Vec<[&Field; 2]> = types.iter().map(|own| map_pair(own)).collect::<Option<_>>()?;
    let side = |at: usize| unify(pairs[0][at].name(), &Vec::from_iter(pairs.iter().map(|pair| pair[at])));
    let DataType::Map(entries, _) = types[0] else { return None };
    let entries = Field::new_struct(entries.name(), vec![side(0)?.with_nullable(false), side(1)?], false);
    Some(DataType::Map(Arc::new(entries), types.iter().all(|own| matches!(own, DataType::Map(_, true)))))
}

fn common_list(types: &[&DataType]) -> Option<DataType> {
    let items: Vec<&Field> = types.iter().map(|own| Some(list_item(own)?.as_ref())).collect::<Option<_>>()?;
    let item = unify(items[0].name(), &items)?;
    let size = |own: &&DataType| if let DataType::FixedSizeList(_, size) = own { Some(*size) } else { None };
    if let Some(first) = size(&types[0]).filter(|&first| types.iter().all(|own| size(own) == Some(first))) {
        return Some(DataType::FixedSizeList(Arc::new(item), first));
    }
    // A null list of fixed size holds null elements.
    let item = Arc::new(if types.iter().any(|own| size(own).is_some()) { item.with_nullable(true) } else { item });
    let is_large = types.iter().any(|own| matches!(own, DataType::LargeList(_)));
    Some(if is_large { DataType::LargeList(item) } else { DataType::List(item) })
}

/// The finest unit, and UTC unless all agree on a zone. A date is its first instant.
fn common_timestamp(types: &[&DataType]) -> Option<DataType> {
    let parts = types.iter().map(|own| match own {
        DataType::Timestamp(unit, zone) => Some((*unit, zone.clone())),
        DataType::Date32 => Some((TimeUnit::Second, None)),
        DataType::Date64 => Some((TimeUnit::Millisecond, None)),
        _ => None,
    });
    let (units, mut zones): (Vec<_>, Vec<_>) = parts.collect::<Option<_>>()?;
    zones.dedup();
    Some(DataType::Timestamp(
        units.into_iter().max()?,
        if zones.len() == 1 { zones.pop()? } else { Some("UTC".into()) },
    ))
}

/// The flat type that holds every value of both, without loss.
fn wider(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let holds = |from: &DataType, to: &DataType| match Widening::between(from, to) {
        Some(Widening::Double) => from.is_floating(),
        Some(_) => true,
        None => matches!((from, to), (Float16, Float32 | Float64) | (Date32, Date64)),
    };
    match (left, right) {
        _ if holds(right, left) => Some(left.clone()),
        _ if holds(left, right) => Some(right.clone()),
        _ if left.is_integer() && right.is_integer() && ![left, right].contains(&&UInt64) => {
            [Int16, Int32, Int64].into_iter().find(|wider| holds(left, wider) && holds(right, wider))
        }
        _ => {
            let ((left_precision, left_scale), (right_precision, right_scale)) =
                (decimal_digits(left)?, decimal_digits(right)?);
            let scale = left_scale.max(right_scale);
            let precision = (left_precision as i32 - left_scale).max(right_precision as i32 - right_scale) + scale;
            (precision <= 38).then_some(Decimal128(precision as u8, scale as i8))
        }
    }
}

//! Reads a schema that the `parquet` crate refuses, and puts it in a form with the same leaves and levels that it takes.

use std::collections::BTreeMap;
use std::sync::Arc;

use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::thrift::{Fault, Parsed, Reader, Wire};

const SCHEMA_FIELD: i64 = 2;
/// Old releases of parquet-cpp gave this converted type to a column of nulls. The format never had it.
const CONVERTED_NULL: i64 = 24;

/// Why a leaf's values cannot be read, by its position.
pub type Unreadable = BTreeMap<u32, String>;

#[derive(Default)]
struct Element {
    name: String,
    physical: Option<i64>,
    length: Option<i32>,
    repetition: Option<i64>,
    converted: Option<i64>,
    logical: Option<LogicalType>,
    scale: Option<i32>,
    precision: Option<i32>,
    id: Option<i32>,
    children: Vec<Element>,
}

/// The schema of a file with just this column.
pub fn schema_of(node: &TypePtr) -> Result<SchemaDescriptor, ParquetError> {
    Ok(SchemaDescriptor::new(Arc::new(Type::group_type_builder("schema").with_fields(vec![node.clone()]).build()?)))
}

/// The crate may take such a map for a list of structs.
pub fn has_repeated_map(node: &Type) -> bool {
    let info = node.get_basic_info();
    let repeats = info.has_repetition() && info.repetition() == Repetition::REPEATED;
    node.is_group()
        && ((repeats && info.converted_type() == ConvertedType::MAP)
            || node.get_fields().iter().any(|field| has_repeated_map(field)))
}

/// The footer must have passed [`super::outline::check`], which bounds the depth. `None` if it is past mending.
pub fn mended(footer: &[u8]) -> Option<(SchemaDescriptor, Unreadable)> {
    let mut root = None;
    let parsed = Reader::new(footer).fields(|reader, id, wire| match (id, wire) {
        (SCHEMA_FIELD, Wire::List) => {
            let mut left = reader.list_header()?.0;
            root = Some(Element::read(reader, &mut left)?);
            if left == 0 { Ok(()) } else { Err(Fault::Malformed("several roots")) }
        }
        _ => reader.skip(wire),
    });
    let (root, mut mender) = (parsed.ok().and(root)?, Mender::default());
    let fields = mender.children(&root, ConvertedType::NONE)?;
    let root = Type::group_type_builder(&root.name).with_fields(fields).build().ok()?;
    Some((SchemaDescriptor::new(Arc::new(root)), mender.unreadable))
}

impl Element {
    /// With all that it holds. `left` counts the elements to come.
    fn read(reader: &mut Reader<'_>, left: &mut u64) -> Parsed<Self> {
        *left = left.checked_sub(1).ok_or(Fault::Malformed("a group with too few fields"))?;
        let (mut element, mut children) = (Self::default(), 0);
        reader.fields(|reader, id, wire| {
            match (id, wire) {
                (1, Wire::Int) => element.physical = Some(reader.int()?),
                (2, Wire::Int) => element.length = Some(reader.int()? as i32),
                (3, Wire::Int) => element.repetition = Some(reader.int()?),
                (4, Wire::Binary) => {
                    let name = str::from_utf8(reader.binary()?);
                    element.name = name.map_err(|_| Fault::Malformed("a name that is not UTF-8"))?.to_owned();
                }
                (5, Wire::Int) => children = reader.count()?,
                (6, Wire::Int) => element.converted = Some(reader.int()?),
                (7, Wire::Int) => element.scale = Some(reader.int()? as i32),
                (8, Wire::Int) => element.precision = Some(reader.int()? as i32),
                (9, Wire::Int) => element.id = Some(reader.int()? as i32),
                (10, Wire::Struct) => element.logical = logical_type(reader)?,
                _ => reader.skip(wire)?,
            }
            Ok(())
        })?;
        element.children = (0..children).map(|_| Self::read(reader, left)).collect::<Parsed<_>>()?;
        Ok(element)
    }

    /// Other readers take a field without one as required.
    fn repetition(&self) -> Option<Repetition> {
        Repetition::VARIANTS.iter().copied().find(|&known| known as i64 == self.repetition.unwrap_or(0))
    }

    fn repeats(&self) -> bool {
        self.repetition() == Some(Repetition::REPEATED)
    }

    fn converted(&self) -> ConvertedType {
        let known = ConvertedType::VARIANTS.iter().copied().find(|&known| Some(known as i64) == self.converted);
        known.unwrap_or(ConvertedType::NONE)
    }

    /// A group that lacks the shape of the list or map that it claims to be is a struct.
    fn group_kind(&self) -> ConvertedType {
        let claimed = if self.logical.is_some() { self.logical.clone().into() } else { self.converted() };
        let are_pairs =
            |pairs: &Self| matches!(pairs.children.len(), 1 | 2) && !pairs.children.iter().any(Self::repeats);
        match (claimed, self.children.as_slice()) {
            (ConvertedType::LIST, [items]) if items.repeats() => ConvertedType::LIST,
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [pairs]) if pairs.repeats() && are_pairs(pairs) => {
                ConvertedType::MAP
            }
            _ => ConvertedType::NONE,
        }
    }
}

/// `None` for one that changes no Arrow type, or that this release does not know.
fn logical_type(reader: &mut Reader<'_>) -> Parsed<Option<LogicalType>> {
    let (mut member, mut numbers, mut flag, mut unit) = (0, [0; 2], false, None);
    reader.fields(|reader, id, _| {
        member = id;
        reader.fields(|reader, id, wire| match (id, wire) {
            (1 | 2, Wire::Int) => reader.int().map(|number| numbers[id as usize - 1] = number as i32),
            (1, Wire::Byte) => reader.byte().map(|bits| numbers[0] = bits.into()),
            (_, Wire::Bool(value)) => {
                flag = value;
                Ok(())
            }
            (2, Wire::Struct) => reader.fields(|reader, id, wire| {
                unit = [TimeUnit::MILLIS, TimeUnit::MICROS, TimeUnit::NANOS]
                    .into_iter()
                    .nth((id as usize).wrapping_sub(1));
                reader.skip(wire)
            }),
            _ => reader.skip(wire),
        })
    })?;
    Ok(match member {
        1 => Some(LogicalType::String),
        2 => Some(LogicalType::Map),
        3 => Some(LogicalType::List),
        4 => Some(LogicalType::Enum),
        5 => Some(LogicalType::decimal(numbers[0], numbers[1])),
        6 => Some(LogicalType::Date),
        7 => unit.map(|unit| LogicalType::time(flag, unit)),
        8 => unit.map(|unit| LogicalType::timestamp(flag, unit)),
        10 if [8, 16, 32, 64].contains(&numbers[0]) => Some(LogicalType::integer(numbers[0] as i8, flag)),
        11 => Some(LogicalType::Unknown),
        12 => Some(LogicalType::Json),
        13 => Some(LogicalType::Bson),
        14 => Some(LogicalType::Uuid),
        15 => Some(LogicalType::Float16),
        _ => None,
    })
}

#[derive(Default)]
struct Mender {
    leaves: u32,
    unreadable: Unreadable,
}

impl Mender {
    fn children(&mut self, group: &Element, kind: ConvertedType) -> Option<Vec<TypePtr>> {
        group.children.iter().map(|child| self.node(child, kind)).collect()
    }

    fn node(&mut self, element: &Element, parent: ConvertedType) -> Option<TypePtr> {
        if element.children.is_empty() && element.physical.is_some() {
            return self.leaf(element);
        }
        let group = |name: &str, repetition, kind, fields| {
            let builder = Type::group_type_builder(name).with_repetition(repetition).with_converted_type(kind);
            builder.with_fields(fields).build().ok().map(Arc::new)
        };
        let kind = if parent == ConvertedType::MAP { ConvertedType::NONE } else { element.group_kind() };
        let (name, fields) = (&element.name, self.children(element, kind)?);
        if kind == ConvertedType::NONE || !element.repeats() {
            return group(name, element.repetition()?, kind, fields);
        }
        // A list or map that itself repeats gets the levels of a modern list around it. Required ones count for nothing.
        let item = group(name, Repetition::REQUIRED, kind, fields)?;
        let items = group("list", Repetition::REPEATED, ConvertedType::NONE, vec![item])?;
        match parent {
            ConvertedType::LIST => Some(items),
            _ => group(name, Repetition::REQUIRED, ConvertedType::LIST, vec![items]),
        }
    }

    /// An annotation that does not suit the stored type is dropped, unless the bare values would be other numbers.
    fn leaf(&mut self, element: &Element) -> Option<TypePtr> {
        let physical = Physical::VARIANTS.iter().copied().find(|&known| Some(known as i64) == element.physical)?;
        let (repetition, converted) = (element.repetition()?, element.converted());
        let logical =
            element.logical.clone().or((element.converted == Some(CONVERTED_NULL)).then_some(LogicalType::Unknown));
        let (scale, precision) = match &logical {
            Some(LogicalType::Decimal(decimal)) => (decimal.scale, decimal.precision),
            _ => (element.scale.unwrap_or(0), element.precision.unwrap_or(-1)),
        };
        let build = |logical: Option<LogicalType>, converted| {
            let bare = Type::primitive_type_builder(&element.name, physical).with_repetition(repetition);
            let sized = bare.with_length(element.length.unwrap_or(-1)).with_scale(scale).with_precision(precision);
            let node = sized.with_id(element.id).with_logical_type(logical).with_converted_type(converted).build();
            let node = Arc::new(node.ok()?);
            parquet_to_arrow_schema(&schema_of(&node).ok()?, None).is_ok().then_some(node)
        };
        self.leaves += 1;
        let annotated = logical.clone().and_then(|logical| build(Some(logical), ConvertedType::NONE));
        let annotated = annotated.or_else(|| build(None, converted).filter(|_| converted != ConvertedType::NONE));
        let claimed = [converted, logical.into()];
        if annotated.is_none() && claimed.contains(&ConvertedType::DECIMAL) {
            let why = format!("a decimal of precision {precision} and scale {scale} cannot be stored as {physical}");
            self.unreadable.insert(self.leaves - 1, why);
        } else if annotated.is_none() && claimed.contains(&ConvertedType::UINT_64) {
            self.unreadable
                .insert(self.leaves - 1, format!("an unsigned 64-bit integer cannot be stored as {physical}"));
        }
        annotated.or_else(|| build(None, ConvertedType::NONE))
    }
}

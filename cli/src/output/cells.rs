//! A column's values as text. No two values of a type get the same text.

use std::fmt::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, DecimalType, Field, Int32Type, Int64Type, TimeUnit,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::calendar;
use pagescan_format::types::is_uuid;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Text as it is.
    Bare,
    /// Within a list, struct or map, where text that could pass for anything else is in single quotes.
    Nested,
    Json,
}

type Print<'a> = Box<dyn Fn(usize, &mut String) -> Result<()> + 'a>;

pub struct Cells<'a> {
    name: &'a str,
    style: Style,
    nulls: Option<NullBuffer>,
    print: Print<'a>,
}

impl<'a> Cells<'a> {
    /// The batch has the layouts of [`pagescan_format::types::plain_schema`].
    pub fn of_batch(batch: &'a RecordBatch, style: Style) -> Result<Vec<Self>> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        columns.map(|(field, array)| Self::new(field, array, style)).collect()
    }

    fn new(field: &'a Field, array: &'a ArrayRef, style: Style) -> Result<Self> {
        let inner = if style == Style::Json { Style::Json } else { Style::Nested };
        let print = match array.data_type() {
            DataType::List(item) => {
                let lists = array.as_list::<i32>();
                let range = |row: usize| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
                list(Self::new(item, lists.values(), inner)?, range)
            }
            DataType::LargeList(item) => {
                let lists = array.as_list::<i64>();
                let range = |row: usize| lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
                list(Self::new(item, lists.values(), inner)?, range)
            }
            DataType::FixedSizeList(item, size) => {
                let range = |row: usize| row * *size as usize..(row + 1) * *size as usize;
                list(Self::new(item, array.as_fixed_size_list().values(), inner)?, range)
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                object(members.map(|(field, array)| Self::new(field, array, inner)).collect::<Result<_>>()?, inner)
            }
            DataType::Map(..) => map(array, inner)?,
            _ => quoted_as_needed(array.data_type(), scalar(field, array)?, style),
        };
        Ok(Self { name: field.name(), style, nulls: array.logical_nulls(), print })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        self.write_within(row, out).with_context(|| {
            format!("column {} has a value with no text form; cast it, or use --format arrow", self.name)
        })
    }

    fn write_within(&self, row: usize, out: &mut String) -> Result<()> {
        if !self.is_null(row) {
            return (self.print)(row, out);
        }
        out.push_str(if self.style == Style::Json { "null" } else { "NULL" });
        Ok(())
    }
}

impl Style {
    /// What stands between items, and between a key and its value.
    fn joints(self) -> (&'static str, &'static str) {
        if self == Style::Json { (",", ":") } else { (", ", ": ") }
    }

    /// Quotes the text from `start` on, if this style has to.
    pub fn quote(self, out: &mut String, start: usize) {
        let text = &out[start..];
        let could_mislead = || {
            text.is_empty()
                || text.trim() != text
                || text.eq_ignore_ascii_case("null")
                || text.contains(['[', ']', '{', '}', '(', ')', ',', ':', '=', '\'', '"', '\\'])
        };
        let quoted = match self {
            Style::Json if text.bytes().all(|byte| byte >= b' ' && !matches!(byte, b'"' | b'\\')) => {
                out.insert(start, '"');
                return out.push('"');
            }
            Style::Json => serde_json::Value::from(text).to_string(),
            Style::Nested if could_mislead() => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
            Style::Nested | Style::Bare => return,
        };
        out.replace_range(start.., &quoted);
    }
}

fn list<'a>(items: Cells<'a>, range: impl Fn(usize) -> Range<usize> + 'a) -> Print<'a> {
    Box::new(move |row, out| {
        out.push('[');
        for (at, item) in range(row).enumerate() {
            out.push_str(if at > 0 { items.style.joints().0 } else { "" });
            items.write_within(item, out)?;
        }
        Ok(out.write_char(']')?)
    })
}

/// What comes before each member's value.
pub fn keys(members: &[Cells<'_>], style: Style) -> Vec<String> {
    let key = |(at, member): (usize, &Cells<'_>)| {
        let (mut key, (comma, colon)) = (member.name.to_owned(), style.joints());
        style.quote(&mut key, 0);
        [if at > 0 { comma } else { "" }, &key, colon].concat()
    };
    members.iter().enumerate().map(key).collect()
}

fn object(members: Vec<Cells<'_>>, style: Style) -> Print<'_> {
    let keys = keys(&members, style);
    Box::new(move |row, out| {
        out.push('{');
        for (key, member) in keys.iter().zip(&members) {
            out.push_str(key);
            member.write_within(row, out)?;
        }
        Ok(out.write_char('}')?)
    })
}

fn map(array: &ArrayRef, style: Style) -> Result<Print<'_>> {
    let (maps, (comma, colon)) = (array.as_map(), style.joints());
    let (key, value) = maps.entries_fields();
    // JSON's keys are all strings.
    let keys = Cells::new(key, maps.keys(), if style == Style::Json { Style::Bare } else { style })?;
    let values = Cells::new(value, maps.values(), style)?;
    Ok(Box::new(move |row, out| {
        out.push('{');
        for (at, entry) in (maps.offsets()[row] as usize..maps.offsets()[row + 1] as usize).enumerate() {
            out.push_str(if at > 0 { comma } else { "" });
            let start = out.len();
            keys.write_within(entry, out)?;
            if style == Style::Json {
                style.quote(out, start);
            }
            out.push_str(colon);
            values.write_within(entry, out)?;
        }
        Ok(out.write_char('}')?)
    }))
}

fn quoted_as_needed<'a>(data_type: &DataType, print: Print<'a>, style: Style) -> Print<'a> {
    let is_word = data_type.is_numeric() || *data_type == DataType::Boolean;
    match style {
        // JSON has no NaN or infinity, so they are strings.
        Style::Json if data_type.is_floating() => Box::new(move |row, out| {
            let start = out.len();
            print(row, out)?;
            match &out[start..] {
                "NaN" => out.replace_range(start.., "\"NaN\""),
                "inf" => out.replace_range(start.., "\"Infinity\""),
                "-inf" => out.replace_range(start.., "\"-Infinity\""),
                _ => {}
            }
            Ok(())
        }),
        _ if is_word || style == Style::Bare || (style == Style::Nested && data_type.is_temporal()) => print,
        _ => Box::new(move |row, out| {
            let start = out.len();
            print(row, out).map(|()| style.quote(out, start))
        }),
    }
}

fn ticks(array: &ArrayRef) -> Result<Int64Array> {
    Ok(match array.data_type() {
        DataType::Time32(_) => cast(array, &DataType::Int32)?.as_primitive::<Int32Type>().unary(i64::from),
        _ => cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    })
}

/// With all its digits. Arrow's own printer would cut them to the type's precision.
fn decimal<T: DecimalType>(array: &ArrayRef, scale: i8) -> Print<'_> {
    let values = array.as_primitive::<T>();
    Box::new(move |row, out| {
        let value = values.value(row);
        let scale = if value == T::default_value() { scale.max(0) } else { scale };
        Ok(out.write_str(&T::format_decimal(value, u8::MAX, scale))?)
    })
}

fn scalar<'a>(field: &Field, array: &'a ArrayRef) -> Result<Print<'a>> {
    let stock = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?;
    Ok(match *array.data_type() {
        DataType::FixedSizeBinary(16) if is_uuid(field) => Box::new(move |row, out| {
            let start = out.len();
            stock.value(row).write(out)?;
            [20, 16, 12, 8].into_iter().for_each(|at| out.insert(start + at, '-'));
            Ok(())
        }),
        DataType::Decimal128(_, scale) => decimal::<Decimal128Type>(array, scale),
        DataType::Decimal256(_, scale) => decimal::<Decimal256Type>(array, scale),
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>();
            Box::new(|row, out| calendar::date(days.value(row), out))
        }
        DataType::Date64 => {
            let ticks = ticks(array)?;
            Box::new(move |row, out| calendar::timestamp(ticks.value(row), TimeUnit::Millisecond, None, out))
        }
        DataType::Timestamp(unit, ref zone) => {
            let (ticks, zone) = (ticks(array)?, zone.as_deref().map(str::parse).transpose()?);
            Box::new(move |row, out| calendar::timestamp(ticks.value(row), unit, zone, out))
        }
        DataType::Time32(unit) | DataType::Time64(unit) => {
            let (ticks, day) = (ticks(array)?, 86_400 * calendar::per_second(unit));
            Box::new(move |row, out| match ticks.value(row) {
                end if end == day => Ok(out.write_str("24:00:00")?),
                _ => Ok(stock.value(row).write(out)?),
            })
        }
        // Arrow's printer gives up on the longest.
        DataType::Duration(TimeUnit::Second) => {
            let ticks = ticks(array)?;
            Box::new(move |row, out| match ticks.value(row) {
                0 => Ok(stock.value(row).write(out)?),
                seconds => Ok(write!(out, "{}PT{}S", if seconds < 0 { "-" } else { "" }, seconds.unsigned_abs())?),
            })
        }
        _ => Box::new(move |row, out| Ok(stock.value(row).write(out)?)),
    })
}

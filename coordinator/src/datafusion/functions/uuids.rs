//! UUIDs, which are sixteen bytes, to and from their text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, StringViewArray};
use arrow::compute;
use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, Result, exec_err, plan_err};
use datafusion::logical_expr::{self, Expr, ExprSchemable};
use uuid::Uuid;

use super::strict::{Function, map_array, of_type};

pub const TYPE: DataType = DataType::FixedSizeBinary(16);
pub static FUNCTIONS: [&Function; 3] = [&FROM_TEXT, &TRY_FROM_TEXT, &TO_TEXT];

pub static FROM_TEXT: Function = Function {
    name: "uuid_from_text",
    arguments: 1,
    operator: None,
    returns: |_| Ok(field()),
    run: |call| map_array(&call.args[0], |texts| parse(texts, false)),
};

static TRY_FROM_TEXT: Function = Function {
    name: "try_uuid_from_text",
    run: |call| map_array(&call.args[0], |texts| parse(texts, true)),
    ..FROM_TEXT
};

static TO_TEXT: Function = Function {
    name: "uuid_to_text",
    arguments: 1,
    operator: None,
    returns: |call| match call.arg_fields[0].data_type() {
        own if *own == TYPE => of_type(DataType::Utf8View),
        other => plan_err!("{other} is not a UUID"),
    },
    run: |call| {
        map_array(&call.args[0], |ids| {
            let text = |bytes: Option<&[u8]>| Some(Uuid::from_slice(bytes?).ok()?.to_string());
            Ok(Arc::new(StringViewArray::from_iter(ids.as_fixed_size_binary().iter().map(text))))
        })
    },
};

pub fn field() -> Field {
    Field::new("", TYPE, true).with_metadata(HashMap::from([("ARROW:extension:name".into(), "arrow.uuid".into())]))
}

fn parse(texts: &ArrayRef, or_null: bool) -> Result<ArrayRef> {
    let texts = compute::cast(texts, &DataType::Utf8View)?;
    let bytes = |text: Option<&str>| match text.map(|text| (text, Uuid::try_parse(text.trim()))) {
        Some((text, Err(_))) if !or_null => exec_err!("'{text:.100}' is not a UUID"),
        parsed => Ok(parsed.and_then(|(_, id)| Some(id.ok()?.into_bytes()))),
    };
    let ids = texts.as_string_view().iter().map(bytes).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(ids.into_iter(), 16)?))
}

/// What stands for a cast between text and a UUID. Aggregates and `CASE` drop a column's annotation, so any sixteen
/// bytes count as one. Arrow has no cast of its own for them.
pub fn cast(operand: &Expr, to: &Field, or_null: bool, schema: &DFSchema) -> Option<Expr> {
    let to = Some(to.data_type()).filter(|to| to.is_string() || **to == TYPE)?;
    match operand.get_type(schema).ok()? {
        from if from.is_string() && *to == TYPE && or_null => {
            // It makes the operand nullable, and so the result.
            let nullable = logical_expr::try_cast(operand.clone(), DataType::LargeUtf8);
            Some(TRY_FROM_TEXT.call(vec![nullable]))
        }
        from if from.is_string() && *to == TYPE => Some(FROM_TEXT.call(vec![operand.clone()])),
        from if from == TYPE && to.is_string() => {
            Some(logical_expr::cast(TO_TEXT.call(vec![operand.clone()]), to.clone()))
        }
        _ => None,
    }
}

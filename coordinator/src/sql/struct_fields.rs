//! Matches the names of struct fields. That needs types, which only the planner knows, and by then quotes are lost. So an
//! unquoted name reaches it with a mark in front.

use arrow::datatypes::{DataType, Fields};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{ExprSchemable, GetFieldAccess};
use datafusion::sql::sqlparser::ast::{AccessExpr, Expr, Ident, Value};

use super::spelling::spelling;

/// A code point that Unicode keeps for a program's own use, and out of any text.
const UNQUOTED: char = '\u{fdd0}';

pub fn access(field: &Ident) -> AccessExpr {
    let name = if field.quote_style.is_none() { format!("{UNQUOTED}{}", field.value) } else { field.value.clone() };
    AccessExpr::Dot(Expr::value(Value::SingleQuotedString(name)))
}

/// The field that an unquoted name means. Where there is none, as for a map's key, the name is in lower case.
fn field_name(parent: &DataType, name: &str) -> Result<String> {
    let found = match parent {
        DataType::Struct(fields) => spelling(&Ident::new(name), fields.iter().map(|field| field.name().as_str()))?,
        _ => None,
    };
    Ok(found.map_or_else(|| name.to_ascii_lowercase(), str::to_owned))
}

/// The path to a column or to a field within one, as the table spells it. A part that matches nothing stays as it is.
pub fn dotted_name(columns: &Fields, parts: &[Ident]) -> Result<String> {
    let (mut fields, mut path) = (columns.clone(), Vec::new());
    for part in parts {
        let name = spelling(part, fields.iter().map(|field| field.name().as_str()))?.unwrap_or(&part.value).to_owned();
        fields = match fields.find(&name).map(|(_, field)| field.data_type()) {
            Some(DataType::Struct(inner)) => inner.clone(),
            _ => Fields::empty(),
        };
        path.push(name);
    }
    Ok(path.join("."))
}

#[derive(Debug)]
pub struct FieldNames;

impl ExprPlanner for FieldNames {
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name: ScalarValue::Utf8(Some(name)) } = &mut access.field_access
            && let Some(unquoted) = name.strip_prefix(UNQUOTED)
        {
            *name = field_name(&access.expr.get_type(schema)?, unquoted)?;
        }
        Ok(PlannerResult::Original(access))
    }
}

//! Lets a timestamp be looked for in a list of a finer unit, as in `at = any(?)`.
//!
//! For a function, the engine casts a timestamp without a zone to nanoseconds and to no other unit.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

use crate::rewrite::Rewrite;

pub const RULE: Rewrite = Rewrite { name: "in_unit_of_list", wanted: is_list_call, change: in_unit_of_list };

fn is_list_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name().starts_with("array_"))
}

fn in_unit_of_list(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let unit = match &expr {
        Expr::ScalarFunction(call) if is_list_call(&expr) => call.args.iter().find_map(|arg| list_unit(arg, schema)),
        _ => None,
    };
    let Some(unit) = unit else { return Ok(Transformed::no(expr)) };
    expr.map_children(|arg| {
        Ok(match arg.get_type(schema) {
            Ok(DataType::Timestamp(own, None)) if own < unit => {
                Transformed::yes(cast(arg, DataType::Timestamp(unit, None)))
            }
            _ => Transformed::no(arg),
        })
    })
}

fn list_unit(list: &Expr, schema: &DFSchema) -> Option<TimeUnit> {
    use DataType::*;
    let (List(item) | LargeList(item) | FixedSizeList(item, _)) = list.get_type(schema).ok()? else { return None };
    if let Timestamp(unit, None) = item.data_type() { Some(*unit) } else { None }
}

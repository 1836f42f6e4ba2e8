//! Reads a column without a zone as UTC when it is tested against a constant that has one.
//!
//! The engine would cast the column to the constant's zone, which reads it as a clock there and fails on the hours that
//! clock skips or repeats. So the constant becomes the same instant in UTC first.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use pagescan_shared::types::map_leaves;

use super::casts::is_constant;
use crate::rewrite::Rewrite;

pub const RULE: Rewrite = Rewrite { name: "constants_in_utc", wanted: may_give_zone, change: constants_in_utc };

pub fn in_utc(data_type: &DataType) -> DataType {
    map_leaves(data_type, &|leaf| match leaf {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("UTC".into())),
        other => other.clone(),
    })
}

fn may_give_zone(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast(_) | Expr::TryCast(_) | Expr::ScalarFunction(_))
}

fn constants_in_utc(test: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let stop_at_zoneless = |operand: &Expr| {
        let found = matches!(operand.get_type(schema), Ok(DataType::Timestamp(_, None))) && !is_constant(operand);
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    let may_compare = match &test {
        Expr::BinaryExpr(binary) => !binary.op.is_logic_operator() && !binary.op.is_numerical_operators(),
        other => matches!(other, Expr::Between(_) | Expr::InList(_) | Expr::ScalarFunction(_)),
    };
    if !may_compare
        || test.apply_children(stop_at_zoneless)? != TreeNodeRecursion::Stop
        || !matches!(test.get_type(schema), Ok(DataType::Boolean))
    {
        return Ok(Transformed::no(test));
    }
    test.map_children(|operand| {
        Ok(match operand.get_type(schema) {
            Ok(own) if in_utc(&own) != own && is_constant(&operand) => Transformed::yes(cast(operand, in_utc(&own))),
            _ => Transformed::no(operand),
        })
    })
}

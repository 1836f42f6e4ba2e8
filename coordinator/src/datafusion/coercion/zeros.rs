//! Keeps -0.0 equal to 0.0 in lists, `CASE`, `DISTINCT` aggregates, windows and sorts, as it is under `=`.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, lit};

/// For floats that the engine would tell apart by their bits. Adding zero drops the sign of a zero,
/// and changes nothing else.
pub fn drop_signs<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let drop_sign = |operand: &mut Expr| {
        let zero = lit(ScalarValue::new_zero(&operand.get_type(schema).ok().filter(DataType::is_floating)?).ok()?);
        let done = matches!(operand, Expr::BinaryExpr(sum) if sum.op == Operator::Plus && *sum.right == zero);
        (!done).then(|| *operand = std::mem::take(operand) + zero)
    };
    operands.into_iter().filter_map(drop_sign).count() > 0
}

//! DataFusion picks the types around `round` of a decimal before the type of `round` is final. That type depends on the
//! number of places, if the number is a literal. But DataFusion hides the literal in a cast to 32 bits while it coerces
//! types, and folds the cast away afterwards. A comparison then fails, and a `CASE` rounds its other branches too.
//!
//! ```text
//! price is the DECIMAL(9, 2) 1.15
//! CASE WHEN price > 1.2 THEN round(price, 1) ELSE price END
//!   DataFusion: 1.2
//!   right:      1.15
//! ```
//!
//! [`NARROW_LITERAL`] gives a literal its 32 bits before types are coerced. Any other expression may yet be folded to a
//! literal, so [`KEEP_TYPE`] casts such a call to the type that coercion saw.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

use crate::datafusion::rules::rewrite::Rewrite;

pub const NARROW_LITERAL: Rewrite =
    Rewrite { name: "round_to_literal", wanted: |expr| wide_literal(expr).is_some(), change: narrow };
pub const KEEP_TYPE: Rewrite = Rewrite { name: "keep_type_of_round", wanted: may_change_type, change: keep_type };

/// The second argument, if this is a call of `round` that has one.
fn places(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == "round" => call.args.get(1),
        _ => None,
    }
}

fn wide_literal(expr: &Expr) -> Option<i32> {
    match places(expr)? {
        Expr::Literal(ScalarValue::Int64(Some(places)), _) => (*places).try_into().ok(),
        _ => None,
    }
}

fn narrow(mut expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let (Some(places), Expr::ScalarFunction(call)) = (wide_literal(&expr), &mut expr) else {
        return Ok(Transformed::no(expr));
    };
    call.args[1] = lit(places);
    Ok(Transformed::yes(expr))
}

/// Whether this is a call of `round` whose places the optimizer may yet fold to a literal.
pub fn may_change_type(expr: &Expr) -> bool {
    places(expr).is_some_and(|places| places.as_literal().is_none())
}

fn keep_type(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if !may_change_type(&expr) {
        return Ok(Transformed::no(expr));
    }
    Ok(match expr.get_type(schema)? {
        decimal if decimal.is_decimal() => Transformed::yes(cast(expr, decimal)),
        _ => Transformed::no(expr),
    })
}

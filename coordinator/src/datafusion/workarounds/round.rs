//! The type of `round(price, 1)` depends on the literal. The engine casts that to 32 bits, picks types around the call
//! while the cast hides it, and fails when the two disagree. Here the literal gets those bits first.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, lit};

use crate::datafusion::rules::rewrite::Rewrite;

pub const RULE: Rewrite = Rewrite { name: "round_to_literal", wanted: |expr| places(expr).is_some(), change: narrow };

fn places(expr: &Expr) -> Option<i32> {
    let Expr::ScalarFunction(call) = expr else { return None };
    match &call.args[..] {
        [_, Expr::Literal(ScalarValue::Int64(Some(places)), _)] if call.name() == "round" => (*places).try_into().ok(),
        _ => None,
    }
}

fn narrow(mut expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let (Some(places), Expr::ScalarFunction(call)) = (places(&expr), &mut expr) else {
        return Ok(Transformed::no(expr));
    };
    call.args[1] = lit(places);
    Ok(Transformed::yes(expr))
}

//! DataFusion's parser, `sqlparser`, takes all that follows `IS DISTINCT FROM` for its operand. So it reads
//! `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`.
//!
//! ```text
//! SELECT true IS DISTINCT FROM true AND false
//!   DataFusion: true
//!   right:      false
//! ```
//!
//! Here the `AND` or `OR` is lifted out of the operand, and then over any `NOT` or `AND` that binds tighter.
//!
//! Upstream: <https://github.com/apache/datafusion-sqlparser-rs/pull/2436>

use std::mem::replace;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, VisitorMut};

use crate::datafusion::ast::build::null;
use crate::datafusion::ast::walk::{self, Flow};

pub fn regroup(statement: &mut Statement) -> Result<()> {
    walk::statement(statement, &mut Regroup)
}

struct Regroup;

impl VisitorMut for Regroup {
    type Break = DataFusionError;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let over_and = !matches!(expr, Expr::BinaryOp { .. });
        let is_looser = |operand: &Expr| matches!(operand, Expr::BinaryOp { op, .. } if *op == BinaryOperator::Or || (over_and && *op == BinaryOperator::And));
        let Some(operand) = last_operand(expr).filter(|operand| is_looser(operand)) else { return Flow::Continue(()) };
        let mut lifted = replace(operand, null());
        let mut first = &mut lifted;
        while is_looser(first) {
            let Expr::BinaryOp { left, .. } = first else { unreachable!("it was just matched") };
            first = left;
        }
        std::mem::swap(operand, first);
        *first = replace(expr, null());
        *expr = lifted;
        Flow::Continue(())
    }
}

fn last_operand(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::IsDistinctFrom(_, last)
        | Expr::IsNotDistinctFrom(_, last)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: last }
        | Expr::BinaryOp { op: BinaryOperator::And, right: last, .. } => Some(last),
        _ => None,
    }
}

//! DataFusion drops the `w` of `OVER (w ORDER BY v)`, without an error. It also finds a window's name only in the
//! select list, and not in `QUALIFY` or `ORDER BY`.
//!
//! ```text
//! t(k, v) is (1, 10), (2, 20)
//! SELECT row_number() OVER (w ORDER BY v) FROM t WINDOW w AS (PARTITION BY k)
//!   DataFusion: 1, 2
//!   right:      1, 1
//! ```
//!
//! Here named windows are written out where they are used, before DataFusion plans the statement.

use std::collections::HashMap;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, Query, Select, VisitorMut, WindowSpec, WindowType,
};

use crate::datafusion::ast::walk::{self, Flow, flow};

pub fn inline(statement: &mut Statement) -> Result<()> {
    walk::statement(statement, &mut Windows(Vec::new()))
}

type Named = HashMap<String, WindowSpec>;

/// The windows of each query and select that is being visited. A query has those of its select, for its `ORDER BY`.
struct Windows(Vec<Named>);

impl Windows {
    fn enter(&mut self, select: Option<&Select>) -> Result<()> {
        let mut named = Named::new();
        for NamedWindowDefinition(name, window) in select.map_or(&[][..], |select| &select.named_window) {
            let window = match window {
                NamedWindowExpr::NamedWindow(base) => find(&named, base)?.clone(),
                NamedWindowExpr::WindowSpec(own) => extended(&named, own.clone())?,
            };
            if named.insert(IdentNormalizer::default().normalize(name.clone()), window).is_some() {
                return plan_err!("the window {name} is defined twice");
            }
        }
        self.0.push(named);
        Ok(())
    }

    fn leave(&mut self) -> Flow {
        self.0.pop();
        Flow::Continue(())
    }

    fn write_out(&self, expr: &mut Expr) -> Result<()> {
        let (Expr::Function(function), Some(named)) = (expr, self.0.last()) else { return Ok(()) };
        function.over = Some(WindowType::WindowSpec(match function.over.take() {
            Some(WindowType::NamedWindow(name)) => find(named, &name)?.clone(),
            Some(WindowType::WindowSpec(own)) => extended(named, own)?,
            None => return Ok(()),
        }));
        Ok(())
    }
}

fn find<'a>(named: &'a Named, name: &Ident) -> Result<&'a WindowSpec> {
    let window = named.get(&IdentNormalizer::default().normalize(name.clone()));
    window.ok_or_else(|| plan_datafusion_err!("the window {name} is not defined; WINDOW must define it before its use"))
}

fn extended(named: &Named, own: WindowSpec) -> Result<WindowSpec> {
    let Some(name) = &own.window_name else { return Ok(own) };
    let WindowSpec { window_name: _, partition_by, mut order_by, window_frame } = find(named, name)?.clone();
    let twice = !own.partition_by.is_empty()
        || (!own.order_by.is_empty() && !order_by.is_empty())
        || (own.window_frame.is_some() && window_frame.is_some());
    if twice {
        return plan_err!("a window that builds on {name} can only add an ORDER BY or a frame that {name} lacks");
    }
    order_by.extend(own.order_by);
    Ok(WindowSpec { window_name: None, partition_by, order_by, window_frame: window_frame.or(own.window_frame) })
}

impl VisitorMut for Windows {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        flow(self.enter(query.body.as_select()))
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.leave()
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(self.enter(Some(select)))?;
        select.named_window.clear();
        Flow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Flow {
        self.leave()
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(self.write_out(expr))
    }
}

//! How large a plan's columns would be with every projection below them spelt out. Each `select x + x as x` doubles it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

const MAX_PARTS: usize = 10_000;

/// These rules spell out a filter or an order through any number of projections, in one step. They only save time.
pub fn is_too_large_for(rule: &str, plan: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    if !rule.starts_with("FilterPushdown") && rule != "PushdownSort" {
        return Ok(false);
    }
    let mut largest = 0;
    parts(plan, &mut largest).map(|_| largest > MAX_PARTS)
}

/// Of each computed column, by its name.
#[recursive::recursive]
fn parts(plan: &Arc<dyn ExecutionPlan>, largest: &mut usize) -> Result<HashMap<String, usize>> {
    let mut below = HashMap::new();
    for input in plan.children() {
        for (name, parts) in parts(input, largest)? {
            below.entry(name).and_modify(|most: &mut usize| *most = parts.max(*most)).or_insert(parts);
        }
    }
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok(below) };
    let mut own = HashMap::new();
    for column in projection.expr() {
        let mut count = 0_usize;
        column.expr.apply(|part| {
            let inner = part.downcast_ref::<Column>().and_then(|column| below.get(column.name()));
            count = count.saturating_add(inner.copied().unwrap_or(1));
            Ok(TreeNodeRecursion::Continue)
        })?;
        *largest = count.max(*largest);
        own.extend((count > 1).then(|| (column.alias.clone(), count)));
    }
    Ok(own)
}

//! DataFusion can apply a filter to the wrong table. It moves filters down the physical plan by their columns' names,
//! without the tables' names. Above a join of two tables that both have a `k`, a filter on one's can end up on the
//! other's.
//!
//! ```text
//! l(id, k) is (1, 10) and r(id, k) is (1, 20), (2, 30)
//! SELECT l.k, r.k FROM l RIGHT JOIN r ON l.id = r.id WHERE (r.id > 5 OR l.k IS NOT NULL) AND r.id > 0
//!   DataFusion: (10, 20), (NULL, 30)
//!   right:      (10, 20)
//! ```
//!
//! Here the pass for plain filters is left out, since the logical optimizer has moved those already. The pass for the
//! dynamic filters of sorts stays, because they prune scans. While it runs, a gate above each node with an
//! ambiguous name stops the filters that use that name.
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/issues/25244> (joins)
//! - <https://github.com/apache/datafusion/issues/25296> (sorts)

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter_pushdown::{ChildFilterDescription, FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::datafusion::rules::Rules;

type Plan = Arc<dyn ExecutionPlan>;

pub fn guard_pushdown(rules: &mut Rules) {
    rules.physical.remove(rules.physical_at("FilterPushdown"));
    let at = rules.physical_at("FilterPushdown(Post)");
    rules.physical[at] = Arc::new(Gated(rules.physical[at].clone()));
}

#[derive(Debug)]
struct Gated(Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for Gated {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        // With one input at most no name is ambiguous, and that is the plan of a lookup.
        if !plan.exists(|node| Ok(node.children().len() > 1))? {
            return self.0.optimize(plan, options);
        }
        let gated = plan.transform_up(|node| Ok(gate(node)))?.data;
        let remove = |node: Plan| match node.downcast_ref::<Gate>() {
            Some(gate) => Ok(Transformed::yes(gate.input.clone())),
            None => Ok(Transformed::no(node)),
        };
        Ok(self.0.optimize(gated, options)?.transform_up(remove)?.data)
    }
}

fn gate(node: Plan) -> Transformed<Plan> {
    let (schema, mut seen) = (node.schema(), HashSet::new());
    let mut ambiguous = HashSet::<String>::from_iter(
        schema.fields().iter().map(|field| field.name()).filter(|name| !seen.insert(*name)).cloned(),
    );
    ambiguous.extend(node.downcast_ref().map(misleading_keys).unwrap_or_default());
    if ambiguous.is_empty() {
        return Transformed::no(node);
    }
    let open = (0..schema.fields().len()).filter(|&at| !ambiguous.contains(schema.field(at).name())).collect();
    Transformed::yes(Arc::new(Gate { input: node, open }))
}

/// A semi join also offers a filter on its key to the other side, where a column of that name need not be the other key.
fn misleading_keys(join: &HashJoinExec) -> Vec<String> {
    let (other, keeps_left) = match join.join_type() {
        JoinType::LeftSemi => (join.right().schema(), true),
        JoinType::RightSemi => (join.left().schema(), false),
        _ => return Vec::new(),
    };
    let misleading = |(left, right): &(Arc<dyn PhysicalExpr>, Arc<dyn PhysicalExpr>)| {
        let (own, partner) = if keeps_left { (left, right) } else { (right, left) };
        let name = own.downcast_ref::<Column>()?.name();
        let (same_name, _) = other.fields().find(name)?;
        (partner.downcast_ref::<Column>().map(Column::index) != Some(same_name)).then(|| name.to_owned())
    };
    join.on().iter().filter_map(misleading).collect()
}

#[derive(Debug)]
struct Gate {
    input: Plan,
    /// The columns whose filters may pass.
    open: HashSet<usize>,
}

impl DisplayAs for Gate {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl ExecutionPlan for Gate {
    fn name(&self) -> &str {
        "Gate"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), open: self.open.clone() }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let passed = ChildFilterDescription::from_child_with_allowed_indices(&filters, self.open.clone(), &self.input)?;
        Ok(FilterDescription::new().with_child(passed))
    }
}

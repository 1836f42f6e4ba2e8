//! Where a plan relies on more of an order than its sorts name.

use std::collections::HashSet;

use datafusion::physical_expr::{AcrossPartitions, ConstExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::tap::Plan;
use crate::scan::ScanExec;

/// Whether a column has one value in each partition, but not the same in all, as a label in the branches of a union has.
/// The engine does not sort by such a column, so rows of different partitions must not be mixed.
pub fn has_constants_of_partitions(node: &Plan) -> bool {
    let varies = |constant: &ConstExpr| constant.across_partitions == AcrossPartitions::Heterogeneous;
    node.output_partitioning().partition_count() > 1 && node.equivalence_properties().constants().iter().any(varies)
}

/// SQL leaves the order of ties open, but a `WITH` query that is named twice must give the same rows both times. The engine
/// computes it twice, and the two agree if each sorts its table's rows in one piece.
///
/// So this is whether two scans of one table each feed a window or a sort with a limit, with nothing between that
/// reorders rows anyway.
pub fn must_break_ties_alike(plan: &Plan) -> bool {
    has_twin(plan, false, &mut HashSet::new())
}

#[recursive::recursive]
fn has_twin(node: &Plan, sees_ties: bool, seen: &mut HashSet<String>) -> bool {
    if let Some(scan) = node.downcast_ref::<ScanExec>() {
        return sees_ties && !seen.insert(scan.plan.location.to_string());
    }
    let picks = node.name().contains("Window") || node.is::<SortExec>() && node.fetch().is_some();
    let mixes = node.is::<AggregateExec>() || node.children().len() > 1;
    node.children().into_iter().any(|input| has_twin(input, picks || sees_ties && !mixes, seen))
}

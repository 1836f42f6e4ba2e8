//! Replaces a partial aggregate and its scan by one scan that returns the partial states.
//!
//! ```text
//! AggregateExec: mode=Final, gby=[k]                  AggregateExec: mode=Final, gby=[k]
//!   AggregateExec: mode=Partial, aggr=[sum(x)]    ->    PageScan: aggregates=[k, sum(x)[sum]]
//!     PageScan: columns=[k, x]
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::ProjectionExec;
use pagescan_protocol::expr::{Aggregation, Expr};
use pagescan_protocol::work::{Output, ScanSpec};

use crate::scan::translate::Translator;
use crate::scan::{ScanExec, ScanPlan};

/// Each projection's expressions are copied into their users, which can multiply their size.
const MAX_PROJECTIONS: usize = 3;

/// Must run before the engine adds repartitioning, and merges partial and final aggregates.
#[derive(Debug)]
pub struct PushDownAggregates;

impl PhysicalOptimizerRule for PushDownAggregates {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_down(|node| Ok(push_down(&node).map_or(Transformed::no(node), Transformed::yes))).data()
    }

    fn name(&self) -> &str {
        "push_aggregates_into_page_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn push_down(node: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
    let partial = node.downcast_ref::<AggregateExec>()?;
    let grouping = partial.group_expr();
    let plain = *partial.mode() == AggregateMode::Partial
        && (grouping.is_true_no_grouping() || grouping.is_single())
        && !partial.schema().fields().is_empty();
    let (scan, meanings) = plain.then(|| scan_below(partial.input(), MAX_PROJECTIONS))??;
    let (spec, input) = (&scan.plan.spec, partial.input().schema());
    let translator = Translator::for_output(&spec.columns, &input, meanings);
    let keys = grouping.expr().iter().map(|(key, _)| translator.expr(key)).collect::<Option<_>>()?;
    let filtered = partial.aggr_expr().iter().zip(partial.filter_expr());
    let states = filtered.map(|(aggregate, filter)| translator.aggregate(aggregate, filter.as_ref()));
    let aggregates = states.collect::<Option<Vec<_>>>()?.concat();
    let spec =
        Arc::new(ScanSpec { output: Output::Aggregates(Aggregation { keys, aggregates }), ..ScanSpec::clone(spec) });
    if spec.output_schema().fields().len() != partial.schema().fields().len() {
        return None;
    }
    Some(scan.with_plan(ScanPlan { spec, schema: partial.schema(), ..scan.plan.clone() }))
}

/// The scan under some projections, and each of the node's columns in the scan's terms.
fn scan_below(node: &Arc<dyn ExecutionPlan>, projections: usize) -> Option<(&ScanExec, Vec<Option<Expr>>)> {
    if let Some(scan) = node.downcast_ref::<ScanExec>() {
        let Output::Rows(columns) = &scan.plan.spec.output else { return None };
        return Some((scan, columns.iter().map(|&column| Some(Expr::Column(column))).collect()));
    }
    let projection = node.downcast_ref::<ProjectionExec>()?;
    let (scan, meanings) = scan_below(projection.input(), projections.checked_sub(1)?)?;
    let input = projection.input().schema();
    let translator = Translator::for_output(&scan.plan.spec.columns, &input, meanings);
    Some((scan, projection.expr().iter().map(|projected| translator.expr(&projected.expr)).collect()))
}

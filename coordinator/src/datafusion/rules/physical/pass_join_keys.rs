//! Hands the keys of a join's build side to the scans on its probe side, which then drop the rows that cannot match.
//!
//! ```text
//! HashJoinExec: on=[(id, shop)]             HashJoinExec: on=[(id, shop)]
//!   PageScan: columns=[id]            ->      PageScan: columns=[id]
//!   AggregateExec: gby=[shop]                 AggregateExec: gby=[shop]
//!     PageScan: columns=[shop, price]           PageScan: columns=[shop, price], join_keys=[shop]
//! ```
//!
//! The keys are only hints, and nothing waits long for them. A later rule may so replace any operator here.
//!
//! Since a scan drops only some of those rows, a group with such a key can come out incomplete, and a row of an outer join
//! without its partner. The join drops those too, but no expression that can fail must meet them on the way.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use futures::{FutureExt, StreamExt, stream};
use pagescan_format::types::{Class, Widening};

use crate::datafusion::tap::{Plan, deferred, over, tapped};
use crate::scan::translate::{Physical, checked_operator};
use crate::scan::{JoinKeys, ScanExec};

/// Must run when the plan has its final shape.
#[derive(Debug)]
pub struct PassJoinKeys;

impl PhysicalOptimizerRule for PassJoinKeys {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let rewrite = |node: Plan| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if drops_unmatched(join) => pass_keys(&node, join),
            // Its joins run many times, with other keys.
            _ if node.is::<RecursiveQueryExec>() => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_down(rewrite).data()
    }

    fn name(&self) -> &str {
        "pass_join_keys_to_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Whether a row of the probe side has no effect unless the build side has its key, which is not null.
fn drops_unmatched(join: &HashJoinExec) -> bool {
    !matches!(join.join_type, JoinType::Right | JoinType::Full | JoinType::RightAnti | JoinType::RightMark)
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware
}

fn pass_keys(node: &Plan, join: &HashJoinExec) -> Result<Transformed<Plan>> {
    let (mut build, mut probe, mut passed) = (join.left().clone(), join.right().clone(), Vec::new());
    for (own, other) in join.on() {
        let data_type = own.data_type(&build.schema())?;
        let fits = matches!(Class::of(&data_type), Some(Class::Int { .. } | Class::Bytes))
            && other.data_type(&probe.schema())? == data_type;
        // The join would compute another key a second time.
        let is_plain =
            own.is::<Column>() || own.downcast_ref::<CastExpr>().is_some_and(|cast| cast.expr().is::<Column>());
        let Some(column) = column_of(other, &probe).filter(|_| fits && is_plain) else { continue };
        let keys = Arc::new(JoinKeys::new(own.clone(), data_type));
        let filtered = filter(probe, column, &keys, join.on().iter().any(|(_, key)| can_fail(key)))?;
        if filtered.transformed {
            build = gathering(build, keys.clone())?;
            passed.push(keys);
        }
        probe = filtered.data;
    }
    if passed.is_empty() {
        return Ok(Transformed::no(node.clone()));
    }
    // Joins below would otherwise start their own build sides at once, and so without these keys.
    let ready = move || stream::iter(passed.clone()).for_each(|keys| async move { keys.wait().await }).boxed();
    Ok(Transformed::yes(over(node.clone(), vec![build, deferred(probe, ready)])?))
}

/// Gathers the keys below any repartitioning, so that they are complete when the join's first partition is.
fn gathering(node: Plan, keys: Arc<JoinKeys>) -> Result<Plan> {
    if node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() {
        return over(node.clone(), vec![gathering(node.children()[0].clone(), keys)?]);
    }
    let partitions = node.properties().partitioning.partition_count();
    Ok(tapped(node, move |_, batches, context| keys.clone().gather(batches, partitions, context).boxed()))
}

/// The column of `input` whose very values the expression has.
fn column_of(expr: &Physical, input: &Plan) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return Some(expr.downcast_ref::<Column>()?.index()) };
    let from = cast.expr().data_type(&input.schema()).ok()?;
    let keeps_values = from.is_integer() && Widening::between(&from, cast.cast_type()) == Some(Widening::Same);
    column_of(cast.expr(), input).filter(|_| keeps_values)
}

/// Other than by an overflow, which a part of a group is no likelier to cause than the whole.
fn can_fail(expr: &Physical) -> bool {
    let own = |expr: &Physical| {
        let operator = match (expr.downcast_ref::<BinaryExpr>(), expr.downcast_ref::<ScalarFunctionExpr>()) {
            (Some(binary), _) => Some(*binary.op()),
            (_, Some(call)) => checked_operator(call.name()),
            _ => None,
        };
        Ok(match (operator, expr.downcast_ref::<CastExpr>()) {
            (Some(Operator::Divide | Operator::Modulo), _) => !expr.children()[1].is::<Literal>(),
            (Some(operator), _) => {
                !(operator.supports_propagation() || operator.is_logic_operator() || operator.is_numerical_operators())
            }
            (_, Some(cast)) => !cast.cast_type().is_floating() && !cast.cast_type().is_decimal(),
            _ => expr.is::<ScalarFunctionExpr>(),
        })
    };
    expr.exists(own).unwrap_or(true)
}

fn evaluates_what_can_fail(node: &Plan) -> Result<bool> {
    // It shows the arguments that its partial aggregate evaluates.
    if node.downcast_ref::<AggregateExec>().is_some_and(|own| own.mode().input_mode() != AggregateInputMode::Raw) {
        return Ok(false);
    }
    let search =
        |expr: &Physical| Ok(if can_fail(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(node.apply_expressions(&mut { search })? == TreeNodeRecursion::Stop)
}

/// Tells the scans below that the node's rows matter only if they have one of the keys in this column. With `only_true_rows`
/// the node may lose rows, but must give none that it would not have given.
#[recursive::recursive]
fn filter(node: Plan, column: usize, keys: &Arc<JoinKeys>, only_true_rows: bool) -> Result<Transformed<Plan>> {
    if let Some(scan) = node.downcast_ref::<ScanExec>() {
        return Ok(scan.with_join_keys(column, keys.clone()).map_or(Transformed::no(node), Transformed::yes));
    }
    let columns = origins(&node, column, only_true_rows).filter(|_| node.fetch().is_none());
    let (mut columns, below) =
        (columns.unwrap_or_default().into_iter(), only_true_rows || evaluates_what_can_fail(&node)?);
    node.map_children(|input| match columns.next().flatten() {
        Some(column) => filter(input, column, keys, below),
        None => Ok(Transformed::no(input)),
    })
}

/// For each input, a column such that its rows affect only those of the node that have the same value in `column`.
fn origins(node: &Plan, column: usize, only_true_rows: bool) -> Option<Vec<Option<usize>>> {
    let inputs = node.children();
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        Some(vec![column_of(&projection.expr()[column].expr, inputs[0])])
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        Some(vec![Some(filter.projection().as_ref().map_or(column, |kept| kept[column]))])
    } else if let Some(groups) = node.downcast_ref::<AggregateExec>() {
        let is_plain = groups.group_expr().is_single() && groups.limit_options().is_none();
        let is_plain = is_plain && (!only_true_rows || groups.aggr_expr().is_empty());
        Some(vec![column_of(&groups.group_expr().expr().get(column).filter(|_| is_plain)?.0, inputs[0])])
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        origins_in_join(join, join.projection.as_ref().map_or(column, |kept| kept[column]), only_true_rows)
    } else {
        let passes_rows_on = node.is::<RepartitionExec>()
            || node.is::<CoalescePartitionsExec>()
            || node.is::<CooperativeExec>()
            || node.is::<UnionExec>()
            || node.is::<InterleaveExec>();
        passes_rows_on.then(|| vec![Some(column); inputs.len()])
    }
}

/// The column's own side, unless the join pads that with nulls, and the other side if the column is a key.
fn origins_in_join(join: &HashJoinExec, column: usize, only_true_rows: bool) -> Option<Vec<Option<usize>>> {
    let inputs = [join.left(), join.right()];
    let widths = inputs.map(|input| input.schema().fields().len());
    let (side, column) = match join.join_type {
        JoinType::Inner | JoinType::Right if column >= widths[0] => (1, column - widths[0]),
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => (0, column),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => (1, column),
        JoinType::Right | JoinType::Full => return None,
    };
    if column >= widths[side] || join.null_aware {
        return None;
    }
    let mut pairs = join.on().iter().map(|(left, right)| [column_of(left, inputs[0]), column_of(right, inputs[1])]);
    let needs_partners = matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi);
    let key = pairs.find(|pair| pair[side] == Some(column)).filter(|_| needs_partners || !only_true_rows);
    let mut columns = key.unwrap_or_default();
    columns[side] = Some(column);
    Some(columns.to_vec())
}

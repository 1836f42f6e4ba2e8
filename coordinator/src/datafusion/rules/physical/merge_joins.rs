//! Makes each hash join, whose table cannot spill, a merge of sorted inputs, which can. It is only for a query that has run
//! out of memory, since it is slower, and the GPU and the scans know only hash joins.
//!
//! ```text
//! HashJoinExec: projection=[1]        ProjectionExec
//!   PageScan: orders            ->      SortMergeJoinExec
//!   PageScan: sales                       PageScan: orders
//!                                         PageScan: sales
//! ```

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, binary, cast, lit};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use pagescan_format::types::{Class, table_type};

use crate::datafusion::tap::Plan;

type Expression = Arc<dyn PhysicalExpr>;

/// Must run after the joins have their order, and before the engine adds sorts and repartitioning.
#[derive(Debug)]
pub struct MergeJoins;

/// A merge takes no nested keys, and cannot heed nulls as `NOT IN` must.
pub fn can_merge(node: &Plan) -> Option<&HashJoinExec> {
    let join = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware)?;
    let is_flat = |(key, _): &(Expression, _)| {
        key.data_type(&join.left().schema()).is_ok_and(|own| Class::of(&table_type(&own)).is_some())
    };
    join.on().iter().all(is_flat).then_some(join)
}

/// A merge takes -0.0 for 0.0 but the sort below it does not, and both are slow on dictionaries.
fn sortable(key: &Expression, input: &Plan) -> Result<Expression> {
    let schema = input.schema();
    let plain = match key.data_type(&schema)? {
        DataType::Dictionary(_, values) => cast(key.clone(), &schema, *values)?,
        _ => key.clone(),
    };
    match plain.data_type(&schema)? {
        float if float.is_floating() => binary(plain, Operator::Plus, lit(ScalarValue::new_zero(&float)?), &schema),
        _ => Ok(plain),
    }
}

/// A merge hands its filter the left side's columns first, in whatever order the filter lists them.
fn left_first(filter: &JoinFilter) -> Result<JoinFilter> {
    let sides = filter.column_indices();
    let mut order = Vec::from_iter(0..sides.len());
    order.sort_by_key(|&old| sides[old].side != JoinSide::Left);
    let renumber = |part: Expression| {
        let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
        let new = order.iter().position(|&old| old == column.index()).expect("a filter lists its columns");
        Ok(Transformed::yes(Arc::new(Column::new(column.name(), new)) as Expression))
    };
    let expression = filter.expression().clone().transform_up(renumber).data()?;
    let fields = Vec::from_iter(order.iter().map(|&old| filter.schema().field(old).clone().with_nullable(true)));
    Ok(JoinFilter::new(
        expression,
        order.iter().map(|&old| sides[old].clone()).collect(),
        Arc::new(Schema::new(fields)),
    ))
}

fn merged(join: &HashJoinExec) -> Result<Plan> {
    let (left, right, orders) =
        (join.left().clone(), join.right().clone(), vec![SortOptions::default(); join.on().len()]);
    let on = join.on().iter().map(|(one, other)| Ok((sortable(one, &left)?, sortable(other, &right)?)));
    let (on, filter) = (on.collect::<Result<_>>()?, join.filter().map(left_first).transpose()?);
    let merge = SortMergeJoinExec::try_new(left, right, on, filter, join.join_type, orders, join.null_equality)?;
    let (schema, Some(projection)) = (merge.schema(), &join.projection) else { return Ok(Arc::new(merge)) };
    let picked = projection.iter().map(|&at| {
        let name = schema.field(at).name();
        ProjectionExpr::new(Arc::new(Column::new(name, at)), name)
    });
    Ok(Arc::new(ProjectionExec::try_new(picked, Arc::new(merge))?))
}

impl PhysicalOptimizerRule for MergeJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let merge = |node: Plan| match can_merge(&node) {
            Some(join) => merged(join).map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        };
        plan.transform_up(merge).data()
    }

    fn name(&self) -> &str {
        "merge_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

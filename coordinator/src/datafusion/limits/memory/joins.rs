//! Guards joins, which can copy one long value for every row of a batch, or try very many pairs and keep none.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};

use super::reservations::resize;
use super::{bytes, nested_loops};
use crate::datafusion::tap::{BATCH_ROWS, Plan, counted, over};
use crate::runtime::stop;

/// How often a row matches is not known beforehand. For a longer one, there must be room if it always does.
const LONG_BYTES: usize = 32 << 10;

/// Any other operator stays as it is.
pub fn guard(node: Plan) -> Result<Plan> {
    let join = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        join.filter().map(|filter| join.builder().with_filter(Some(stoppable(filter))).build_exec())
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        let rebuilt = |filter| NestedLoopJoinExecBuilder::from(join).with_filter(Some(stoppable(filter))).build();
        join.filter().map(|filter| Ok(Arc::new(rebuilt(filter)?) as Plan))
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        let rebuilt = |filter| {
            let (left, right, on, orders) =
                (join.left.clone(), join.right.clone(), join.on.clone(), join.sort_options.clone());
            SortMergeJoinExec::try_new(
                left,
                right,
                on,
                Some(stoppable(filter)),
                join.join_type,
                orders,
                join.null_equality,
            )
        };
        join.filter.as_ref().map(|filter| Ok(Arc::new(rebuilt(filter)?) as Plan))
    } else if node.is::<CrossJoinExec>() {
        None
    } else {
        return Ok(node);
    };
    let join = join.unwrap_or(Ok(node))?;
    let join = if join.is::<NestedLoopJoinExec>() { nested_loops::in_memory(join)? } else { join };
    match join.children()[..] {
        [left, right] if join.schema().fields().iter().any(|field| bytes::is_copied(field.data_type())) => {
            over(join.clone(), guard_copies(left.clone(), right.clone()))
        }
        _ => Ok(join),
    }
}

fn longest(batch: &RecordBatch) -> usize {
    bytes::to_copy_each(batch.columns().iter(), batch.num_rows()).into_iter().max().unwrap_or(0)
}

/// The left is read whole before the right, or in a merge as far as the right has come.
fn guard_copies(left: Plan, right: Plan) -> Vec<Plan> {
    let of_left = Arc::new((AtomicUsize::new(0), AtomicUsize::new(0)));
    let seen = of_left.clone();
    let left = counted(left, "a join", move |batch, _| {
        seen.0.fetch_add(batch.num_rows(), Relaxed);
        seen.1.fetch_max(longest(&batch), Relaxed);
        Ok(batch)
    });
    let right = counted(right, "a long row that a join may repeat", move |batch, reservation| {
        let (rows, left) = (of_left.0.load(Relaxed), of_left.1.load(Relaxed));
        let copies =
            |longest: usize, times: usize| if longest > LONG_BYTES { longest * times.min(BATCH_ROWS) } else { 0 };
        resize(reservation, copies(left, batch.num_rows()) + copies(longest(&batch), rows))?;
        reservation.free();
        Ok(batch)
    });
    vec![left, right]
}

/// A join that keeps no pair never yields, so its filter is where it can be stopped.
fn stoppable(filter: &JoinFilter) -> JoinFilter {
    let expression = Arc::new(Stoppable(filter.expression().clone()));
    JoinFilter::new(expression, filter.column_indices().to_vec(), filter.schema().clone())
}

/// A join's filter as it was planned.
pub fn unguarded(filter: &JoinFilter) -> &Arc<dyn PhysicalExpr> {
    filter.expression().downcast_ref::<Stoppable>().map_or(filter.expression(), |guarded| &guarded.0)
}

#[derive(Debug, Eq)]
struct Stoppable(Arc<dyn PhysicalExpr>);

impl PartialEq for Stoppable {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl Hash for Stoppable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for Stoppable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, out)
    }
}

impl PhysicalExpr for Stoppable {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        stop::check()?;
        self.0.evaluate(batch)
    }

    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.0.return_field(schema)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self(children[0].clone())))
    }

    fn fmt_sql(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(out)
    }
}

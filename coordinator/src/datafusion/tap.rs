//! An operator whose batches pass through a function on their way out, or come from one. It takes the operator's place
//! and answers for it, so a plan keeps its shape, by which the counters of stages are matched.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::datafusion::arrange::Batches;

/// The rows that the engine gives at once.
pub const BATCH_ROWS: usize = 8192;

pub type Plan = Arc<dyn ExecutionPlan>;
/// From a partition's number and batches, to what leaves.
type Tap = Arc<dyn Fn(usize, Batches, &TaskContext) -> Batches + Send + Sync>;
/// Gives a partition's batches in place of the operator's own `execute`.
type Start = Arc<dyn Fn(Plan, usize, Arc<TaskContext>) -> Batches + Send + Sync>;

struct Tapped {
    inner: Plan,
    tap: Tap,
    start: Option<Start>,
}

pub fn tapped(inner: Plan, tap: impl Fn(usize, Batches, &TaskContext) -> Batches + Send + Sync + 'static) -> Plan {
    Arc::new(Tapped { inner, tap: Arc::new(tap), start: None })
}

/// A partition starts only when it is first read, and `ready` has ended. Some operators set their inputs going at once.
pub fn deferred(inner: Plan, ready: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static) -> Plan {
    started_by(inner, move |inner, partition, context| {
        stream::once(ready().map(move |()| inner.execute(partition, context))).try_flatten().boxed()
    })
}

/// `start` is given the operator, and need not run it.
pub fn started_by(
    inner: Plan,
    start: impl Fn(Plan, usize, Arc<TaskContext>) -> Batches + Send + Sync + 'static,
) -> Plan {
    Arc::new(Tapped { inner, tap: Arc::new(|_, batches, _| batches), start: Some(Arc::new(start)) })
}

/// `count` sees each batch, with a reservation that lasts as long as the batch's partition is read.
pub fn counted(
    inner: Plan,
    what: &'static str,
    count: impl Fn(RecordBatch, &MemoryReservation) -> Result<RecordBatch> + Clone + Send + Sync + 'static,
) -> Plan {
    tapped(inner, move |_, batches, context| {
        let (count, reservation) = (count.clone(), MemoryConsumer::new(what).register(context.memory_pool()));
        batches.map(move |batch| count(batch?, &reservation)).boxed()
    })
}

/// The inputs must have the properties of the old ones.
pub fn over(plan: Plan, inputs: Vec<Plan>) -> Result<Plan> {
    plan.replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))
}

impl Tapped {
    fn around(&self, inner: Plan) -> Plan {
        Arc::new(Self { inner, tap: self.tap.clone(), start: self.start.clone() })
    }
}

impl fmt::Debug for Tapped {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(out)
    }
}

impl DisplayAs for Tapped {
    fn fmt_as(&self, format: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, out)
    }
}

impl ExecutionPlan for Tapped {
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = match &self.start {
            Some(start) => start(self.inner.clone(), partition, context.clone()),
            None => self.inner.execute(partition, context.clone())?,
        };
        let batches = (self.tap)(partition, batches, &context);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.inner)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inner.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn replace_children(self: Arc<Self>, inputs: Vec<Plan>, options: ReplaceChildrenOptions) -> Result<Plan> {
        Ok(self.around(self.inner.clone().replace_children(inputs, options)?))
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        self.replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.around(self.inner.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.around(self.inner.with_new_state(state)?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.inner.child_stats_requests(partition)
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.inner.statistics_from_inputs(inputs, args)
    }
}

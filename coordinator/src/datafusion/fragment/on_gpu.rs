//! The operator that has a worker in this process run its input as a fragment.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::attempt::{Attempt, attempt};
use super::translate::Translation;
use crate::datafusion::arrange::Batches;
use crate::datafusion::tap::Plan;

#[derive(Debug)]
pub struct OnGpu {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl OnGpu {
    /// It has one partition, and the input's order if that has one too.
    pub fn over(input: Plan) -> Plan {
        let equivalences = match input.properties().partitioning.partition_count() {
            1 => input.properties().eq_properties.clone(),
            _ => EquivalenceProperties::new(input.schema()),
        };
        let one = Partitioning::UnknownPartitioning(1);
        let properties = Arc::new(PlanProperties::new(equivalences, one, EmissionType::Final, Boundedness::Bounded));
        Arc::new(Self { input, properties })
    }
}

impl DisplayAs for OnGpu {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("OnGpu")
    }
}

impl ExecutionPlan for OnGpu {
    fn name(&self) -> &str {
        "OnGpu"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Self::over(inputs.remove(0)))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = stream::once(run(self.input.clone(), context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

async fn run(plan: Plan, context: Arc<TaskContext>) -> Result<Batches> {
    match attempt(plan, Translation::marked, &context).await? {
        Attempt::Rows(batches) => Ok(batches),
        Attempt::Declined(plan) => Ok(execute_stream(plan, context)?.boxed()),
    }
}

//! An operator that reads its inputs one after another, and leaves it to a function which rows come of that.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements, Partitioning,
    PlanProperties, execute_stream,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pagescan_error::Error;
use pagescan_protocol::flight::ipc::with_layouts;

use crate::runtime::errors::to_engine;

type Plan = Arc<dyn ExecutionPlan>;
pub type Batches = BoxStream<'static, Result<RecordBatch>>;
/// From the inputs' batches, one input after another, to the result.
type Arrange = Arc<dyn Fn(Batches, &TaskContext) -> Batches + Send + Sync>;

#[derive(Clone)]
pub struct ArrangeExec {
    name: &'static str,
    inputs: Vec<Plan>,
    arrange: Arrange,
    only_restores_order: bool,
    properties: Arc<PlanProperties>,
}

impl ArrangeExec {
    pub fn over(inputs: Vec<Plan>, schema: SchemaRef, arrange: Arrange) -> Plan {
        Self::named("Arrange", inputs, schema, arrange)
    }

    pub fn named(name: &'static str, inputs: Vec<Plan>, schema: SchemaRef, arrange: Arrange) -> Plan {
        Arc::new(Self::new(name, inputs, schema, arrange))
    }

    /// For a result that is the first columns of a scan's rows, in the order of its units.
    pub fn restoring_order(scan: Plan, schema: SchemaRef, arrange: Arrange) -> Plan {
        Arc::new(Self { only_restores_order: true, ..Self::new("Arrange", vec![scan], schema, arrange) })
    }

    /// Whether it comes from [`Self::restoring_order`].
    pub fn only_restores_order(&self) -> bool {
        self.only_restores_order
    }

    fn new(name: &'static str, inputs: Vec<Plan>, schema: SchemaRef, arrange: Arrange) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { name, inputs, arrange, only_restores_order: false, properties: Arc::new(properties) }
    }

    /// The results of one statement under different values. Each starts when the one before it has ended.
    pub fn in_turn(inputs: Vec<Plan>) -> pagescan_error::Result<Plan> {
        let differ = |error| Error::invalid(format!("the rows of parameters give different columns: {error}"));
        let mut fields = Vec::from_iter(inputs[0].schema().fields().iter().map(|field| field.as_ref().clone()));
        for input in &inputs[1..] {
            let schema = input.schema();
            fields.iter_mut().zip(schema.fields()).try_for_each(|(all, one)| all.try_merge(one)).map_err(differ)?;
        }
        let schema = Arc::new(Schema::new(fields));
        let own = schema.clone();
        let relabel = move |batches: Batches, _: &TaskContext| {
            let schema = own.clone();
            batches.map(move |batch| with_layouts(&batch?, &schema).map_err(to_engine)).boxed()
        };
        Ok(Self::over(inputs, schema, Arc::new(relabel)))
    }
}

impl fmt::Debug for ArrangeExec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl DisplayAs for ArrangeExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl ExecutionPlan for ArrangeExec {
    fn name(&self) -> &str {
        self.name
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition; self.inputs.len()])
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let shared = context.clone();
        let inputs = stream::iter(self.inputs.clone()).map(move |input| execute_stream(input, shared.clone()));
        let batches = (self.arrange)(inputs.try_flatten().boxed(), &context);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

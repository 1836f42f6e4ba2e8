//! The operator that has a worker run its input as a fragment.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use pagescan_error::Error;
use pagescan_protocol::expr::Expr;
use pagescan_protocol::fragment::{FragmentEvent, FragmentRequest, FragmentScan, Narrowing};
use pagescan_protocol::query_id::MOMENTS;
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::WorkUnit;

use super::expressions::columns_of;
use super::inputs::Collected;
use super::translate::Translation;
use crate::datafusion::arrange::Batches;
use crate::datafusion::tap::Plan;
use crate::runtime::errors::to_engine;
use crate::scan::estimate::Domain;
use crate::scan::{ScanExec, narrow, relabel};

fn scans_of(plans: &[Plan]) -> impl Iterator<Item = &ScanExec> {
    plans.iter().filter_map(|plan| plan.downcast_ref())
}

/// Whether one worker has all these scans, and would run a fragment of them.
pub fn is_taken(scans: &[Plan]) -> bool {
    let units = scans_of(scans).flat_map(|scan| scan.plan.assignments.iter());
    let bytes = || units.map(|assignment| assignment.unit.bytes).fold(0, u64::saturating_add);
    scans_of(scans).all(|scan| scan.workers.len() == 1 && scan.planner().is_some() && !scan.plan.staged)
        && scans_of(scans).next().is_some_and(|scan| scan.workers[0].api.takes_fragment(bytes()))
}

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

struct Scans(Vec<Plan>);

#[async_trait]
impl Narrowing for Scans {
    async fn narrow(&self, scan: usize, filter: Expr) -> pagescan_error::Result<(Vec<WorkUnit>, Stats)> {
        let found = scans_of(&self.0).nth(scan).and_then(|scan| Some((scan.planner()?, &scan.plan)));
        let (planner, plan) = found.ok_or_else(|| Error::internal("a fragment names a scan that it lacks"))?;
        let (left, cost) = narrow(planner, plan, filter).await?;
        Ok((left.into_iter().map(|assignment| assignment.unit).collect(), cost))
    }

    fn range(&self, scan: usize, column: usize) -> Option<[i64; 2]> {
        let scan = scans_of(&self.0).nth(scan)?;
        Domain::of(scan.planner()?, &scan.plan.spec, column)
            .range
            .map(|(least, greatest)| [least as i64, greatest as i64])
    }
}

/// It translates the plan only now, when the values of its scalar subqueries are known.
async fn run(plan: Plan, context: Arc<TaskContext>) -> Result<Batches> {
    let Ok(Translation { root, scans, inputs, .. }) = Translation::marked(&plan) else {
        return Ok(execute_stream(plan, context)?.boxed());
    };
    let inputs = try_join_all(inputs.into_iter().map(|(input, _)| Collected::new(input, &context))).await?;
    let mut recorders = Vec::from_iter(scans_of(&scans).map(|scan| scan.recorder(0)));
    let mut stats = Stats::default();
    let reason = match (scans_of(&scans).next(), rows_of(&inputs)?) {
        (None, _) => return internal_err!("a fragment has no scan"),
        (_, None) => "the engine has too many rows for it".to_owned(),
        (Some(first), Some(rows)) => {
            let of_scan = |scan: &ScanExec| FragmentScan {
                spec: scan.plan.spec.clone(),
                units: scan.plan.assignments.iter().map(|assignment| assignment.unit.clone()).collect(),
            };
            let (query, own) = (first.plan.tag.query, scans_of(&scans).map(of_scan).collect());
            let request = FragmentRequest { query, root, scans: own, inputs: rows };
            tracing::trace!(target: MOMENTS, "a fragment is sent");
            let mut events = first.workers[0].api.run_fragment(request, Arc::new(Scans(scans.clone())));
            loop {
                match events.try_next().await.map_err(to_engine)? {
                    Some(FragmentEvent::Read(scan, stats, reads)) => recorders[scan](&stats, &reads),
                    Some(FragmentEvent::Declined(reason)) => break reason,
                    first => {
                        stats.fragments_run_gpu = 1;
                        recorders[0](&stats, &[]);
                        let (schema, mut record) = (plan.schema(), recorders.swap_remove(0));
                        let all = stream::iter(first.map(Ok)).chain(events).map(move |event| {
                            match event.map_err(to_engine)? {
                                FragmentEvent::Batch(batch) => {
                                    let mut stats = Stats::default();
                                    stats.rows_returned = batch.num_rows() as u64;
                                    record(&stats, &[]);
                                    relabel(&batch, &schema)
                                }
                                other => internal_err!("a fragment's result has {other:?} in it"),
                            }
                        });
                        return Ok(all.boxed());
                    }
                }
            }
        }
    };
    tracing::debug!("the CPU runs a fragment: {reason}");
    stats.fragment_reasons.insert(reason, 1);
    recorders[0](&stats, &[]);
    Ok(execute_stream(with_replays(plan, inputs)?, context)?.boxed())
}

type Rows = Vec<(SchemaRef, Vec<arrow::array::RecordBatch>)>;

/// In the types that a fragment has for them.
fn rows_of(inputs: &[Collected]) -> Result<Option<Rows>> {
    let of_input = |input: &Collected| {
        let schema = Arc::new(columns_of(&input.plan.schema()));
        let batches = input.batches()?.map(|batch| relabel(batch, &schema)).collect::<Result<_>>();
        Some(batches.map(|batches| (schema, batches)))
    };
    inputs.iter().map(of_input).collect::<Option<Result<_>>>().transpose()
}

fn with_replays(plan: Plan, mut inputs: Vec<Collected>) -> Result<Plan> {
    let replay = |node: Plan| {
        Ok(match inputs.iter().position(|input| Arc::ptr_eq(&input.plan, &node)) {
            Some(at) => Transformed::new(inputs.swap_remove(at).replay(), true, TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    };
    plan.transform_down(replay).data()
}

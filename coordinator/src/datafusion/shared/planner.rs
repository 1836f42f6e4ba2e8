//! Plans each mark as a `Shared` operator, which keeps its rows for all the copies.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::copies::{is_unsteady, repeated};
use super::mark::{Mark, mark};
use crate::datafusion::arrange::{ArrangeExec, Batches};
use crate::datafusion::joins;
use crate::datafusion::limits::memory;
use crate::datafusion::tap::Plan;
use crate::scan::InStages;

/// A GPU makes more groups than this again sooner than it sends them to the host and back.
const MAX_GROUPS: f64 = 4e6;

type Rows =
    future::Shared<BoxFuture<'static, Result<Arc<(Vec<RecordBatch>, MemoryReservation)>, Arc<DataFusionError>>>>;

/// The engine's planner, with that operator.
#[derive(Debug)]
pub struct SharingPlanner;

#[async_trait]
impl QueryPlanner for SharingPlanner {
    async fn create_physical_plan(&self, logical: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let nodes =
            if session.config().get_extension::<InStages>().is_some() { Vec::new() } else { repeated(logical)? };
        let marked = (!nodes.is_empty()).then(|| mark(logical.clone(), nodes)).transpose()?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Results::default())]);
        planner.create_physical_plan(marked.as_ref().unwrap_or(logical), session).await
    }
}

/// By the marks' numbers. The copy that is asked first computes the rows, and the others never start.
#[derive(Default)]
struct Results(Mutex<HashMap<u128, Arc<OnceLock<Rows>>>>);

#[async_trait]
impl ExtensionPlanner for Results {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let Some(&Mark { number, is_required, .. }) = node.as_any().downcast_ref() else { return Ok(None) };
        let (input, rows) = (inputs[0].clone(), self.0.lock().entry(number).or_default().clone());
        if !is_required && !is_unsteady(logical[0]) && joins::likely_rows(input.clone())? > MAX_GROUPS {
            return Ok(Some(input));
        }
        let share =
            move |own: Batches, context: &TaskContext| replay(rows.get_or_init(|| collect(own, context)).clone());
        Ok(Some(ArrangeExec::named("Shared", vec![input.clone()], input.schema(), Arc::new(share))))
    }
}

fn collect(mut batches: Batches, context: &TaskContext) -> Rows {
    let reservation = MemoryConsumer::new("rows that a query reads twice").register(context.memory_pool());
    let all = async move {
        let mut kept = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            kept.push(memory::keep(batch, &reservation)?);
        }
        Ok(Arc::new((kept, reservation)))
    };
    all.boxed().shared()
}

fn replay(rows: Rows) -> Batches {
    let batches = rows.map(|all| all.map(|all| stream::iter(all.0.clone()).map(Ok)).map_err(DataFusionError::Shared));
    stream::once(batches).try_flatten().boxed()
}

//! Has each task of the last stage send one stream, with its strings laid out as clients take them.
//!
//! ```text
//! CoalescePartitionsExec            CoalescePartitionsExec
//!   NetworkCoalesceExec        ->     NetworkCoalesceExec
//!     HashJoinExec                      CoalescePartitionsExec
//!                                         ProjectionExec: CAST(name AS Utf8)
//!                                           HashJoinExec
//! ```
//!
//! The coordinator would otherwise check each view that it receives, and then copy each, for all the workers.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_distributed::{DistributedExec, NetworkBoundary, NetworkCoalesceExec, Stage};
use pagescan_format::types::{plain_type, retyped};

use crate::datafusion::tap::Plan;

pub fn gather_in_tasks(plan: Plan) -> Result<Plan> {
    let head = plan.downcast_ref::<DistributedExec>().map(|whole| whole.children()[0].clone());
    let Some(gather) = head.as_ref().and_then(|head| head.downcast_ref::<CoalescePartitionsExec>()) else {
        return Ok(plan);
    };
    let Some(Stage::Local(mut stage)) = gather.input().downcast_ref().map(NetworkCoalesceExec::input_stage).cloned()
    else {
        return Ok(plan);
    };
    let gathered = |input: Plan| Arc::new(CoalescePartitionsExec::new(input).with_fetch(gather.fetch())) as Plan;
    stage.plan = gathered(without_views(stage.plan)?);
    let edge = NetworkCoalesceExec::try_new(stage.plan.clone(), stage.tasks, 1)?;
    let head = gathered(edge.with_input_stage(Stage::Local(stage))?);
    plan.replace_children(vec![head], ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}

fn without_views(input: Plan) -> Result<Plan> {
    let schema = input.schema();
    let is_view = |data_type: &DataType| matches!(data_type, DataType::Utf8View | DataType::BinaryView);
    if !schema.fields().iter().any(|field| is_view(field.data_type())) {
        return Ok(input);
    }
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        let mut value: Arc<dyn PhysicalExpr> = Arc::new(Column::new(field.name(), at));
        if is_view(field.data_type()) {
            value =
                Arc::new(CastExpr::new_with_target_field(value, retyped(field, plain_type(field.data_type())), None));
        }
        (value, field.name().clone())
    });
    Ok(Arc::new(ProjectionExec::try_new(columns, input)?))
}

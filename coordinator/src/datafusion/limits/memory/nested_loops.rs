//! Keeps a nested loop join from spilling. DataFusion's then gives the rows of left, semi and anti joins once for each
//! partition, and runs its left input a second time, which a repartition does not survive.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryStreamExt, stream};

use crate::datafusion::arrange::Batches;
use crate::datafusion::tap::{Plan, over, started_by};

/// The context that the join was given, which its inputs get back.
struct Spilling(Arc<TaskContext>);

pub fn in_memory(join: Plan) -> Result<Plan> {
    let restored = |input: &Plan| {
        started_by(input.clone(), |input, partition, context| {
            let given = context.session_config().get_extension::<Spilling>();
            run(&input, partition, Ok(given.map_or(context, |given| given.0.clone())))
        })
    };
    let inputs = join.children().into_iter().map(restored).collect();
    Ok(started_by(over(join, inputs)?, |join, partition, context| run(&join, partition, without_disk(context))))
}

fn run(plan: &Plan, partition: usize, context: Result<Arc<TaskContext>>) -> Batches {
    stream::iter([context.and_then(|context| plan.execute(partition, context))]).try_flatten().boxed()
}

fn without_disk(given: Arc<TaskContext>) -> Result<Arc<TaskContext>> {
    let disk_manager = Arc::new(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled).build()?);
    Ok(Arc::new(TaskContext::new(
        given.task_id(),
        given.session_id(),
        given.session_config().clone().with_extension(Arc::new(Spilling(given.clone()))),
        given.scalar_functions().clone(),
        given.higher_order_functions().clone(),
        given.aggregate_functions().clone(),
        given.window_functions().clone(),
        Arc::new(RuntimeEnv { disk_manager, ..RuntimeEnv::clone(&given.runtime_env()) }),
    )))
}

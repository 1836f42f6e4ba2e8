//! Plans that shuffle run in stages on the workers, by `datafusion-distributed`.

mod codec;
mod worth;

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, DistributedLeafExec, RouteTasksEvent,
    RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, Worker,
    WorkerQueryContext, WorkerResolver,
};
use pagescan_shared::holder::Holder;
use tonic::service::Routes;
use url::Url;

use self::codec::ScanCodec;
pub use self::worth::is_worth_stages;
use crate::cluster::Holders;
use crate::scan::{ScanExec, ScanPlan};

/// Marks the configuration of a session that plans stages. Its scans have several partitions: over a leaf
/// with one, the engine would put a global sort or aggregate inside a stage that runs on every worker.
pub struct Staged;

struct Urls(Vec<Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> Result<Vec<Url>, DataFusionError> {
        Ok(self.0.clone())
    }
}

/// A runtime without the `file://` store, so that no plan can read or write a file on its own.
pub fn runtime() -> Result<Arc<RuntimeEnv>> {
    let runtime = RuntimeEnv::default();
    runtime
        .deregister_object_store(datafusion::execution::object_store::ObjectStoreUrl::local_filesystem().as_ref())?;
    Ok(Arc::new(runtime))
}

/// The same session with the distributed planner, or `None` unless there are several workers, all with URLs.
pub fn staged_session(local: SessionState, holders: &Holders) -> Result<Option<SessionState>> {
    let urls: Option<Vec<Url>> = holders.iter().map(|holder| holder.url()?.parse().ok()).collect();
    let Some(urls) = urls.filter(|urls| urls.len() > 1) else { return Ok(None) };
    let partitions = local.config().target_partitions().max(2);
    let config = local.config().clone().with_target_partitions(partitions).with_extension(Arc::new(Staged));
    let (tasks, routes) = (urls.len(), urls.clone());

    let task_count = move |event: DesiredTaskCountEvent<'_>| {
        event.plan.is::<ScanExec>().then(|| Ok(DesiredTaskCountEventResponse::desired(tasks)))
    };
    // Task N gets worker N's units, and runs there.
    let route = move |event: RouteTasksEvent<'_>| {
        let scans = event.plan.exists(|node| Ok(node.is::<DistributedLeafExec>())).unwrap_or_default();
        (scans && event.task_count > 1)
            .then(|| Ok(RouteTasksEventResponse::new(routes.iter().cycle().take(event.task_count).cloned().collect())))
    };
    let session = SessionStateBuilder::new_from_existing(local)
        .with_config(config.with_create_default_catalog_and_schema(false))
        .with_distributed_worker_resolver(Urls(urls))
        .with_distributed_user_codec(ScanCodec::default())
        .with_distributed_desired_task_count_handler(task_count)
        .with_distributed_scale_up_leaf_node_handler(split_scan)
        .with_distributed_route_tasks_handler(route)
        .with_distributed_broadcast_joins(true)?
        .with_distributed_metrics_collection(true)?
        .with_distributed_planner();
    Ok(Some(session.build()))
}

fn split_scan(event: ScaleUpLeafNodeEvent<'_>) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let scan = event.plan.downcast_ref::<ScanExec>()?;
    let share = |task: usize| {
        let own = scan.plan.assignments.iter().filter(|assignment| assignment.holder() % event.task_count == task);
        scan.with_plan(ScanPlan { assignments: own.cloned().collect(), ..scan.plan.clone() })
    };
    let leaf = DistributedLeafExec::try_new(event.plan.clone(), (0..event.task_count).map(share));
    Some(leaf.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
}

/// Adds the service that runs stages to a worker's routes. Their scans call `worker` directly.
pub fn with_stage_service(routes: Routes, worker: Arc<dyn Holder>) -> pagescan_shared::Result<Routes> {
    let codec = ScanCodec::beside(worker);
    let session = move |context: WorkerQueryContext| {
        let codec = codec.clone();
        async move { crate::extremes::register(context.builder.with_distributed_user_codec(codec).build()) }
    };
    let runtime = runtime().map_err(crate::errors::from_engine)?;
    Ok(routes.add_service(Worker::from_session_builder(session).with_runtime_env(runtime).into_worker_server()))
}

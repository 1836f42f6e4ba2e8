//! The engine's calls between stages go over our connections, name their query, and name the worker if they fail.
//!
//! Each partition has a call of its own. In a shared one, the rows of a partition that is not being read would fill the
//! buffer, and keep the others waiting for ever.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use axum::http::{HeaderMap, HeaderValue, Request};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::create_worker_client;
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use pagescan_cluster::dial::{Dialer, Link};
use pagescan_error::{Error, ErrorKind};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;
use url::Url;

use crate::runtime::errors::to_engine;

pub const QUERY_HEADER: &str = "pagescan-query";
/// A call reads no further message while this much of it is unread.
pub const RECEIVED_BYTES: usize = 256 << 10;

pub struct Channels {
    pub dialer: Dialer,
    pub query: HeaderValue,
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let (link, query) = (self.dialer.link(url.as_str()).map_err(to_engine)?, self.query.clone());
        let calls = create_worker_client(Link::new(link.map_request(move |mut request: Request<Body>| {
            request.headers_mut().insert(QUERY_HEADER, query.clone());
            request
        })));
        let scheme = if url.scheme() == "https" { "grpc+tls" } else { "grpc" };
        Ok(Box::new(Named { calls, worker: format!("{scheme}://{}", url.authority()).into() }))
    }
}

struct Named {
    calls: Box<dyn WorkerChannel>,
    worker: Arc<str>,
}

/// Whether a running worker said this, so that another run would end the same way.
fn is_an_answer(status: &Status) -> bool {
    std::error::Error::source(status).is_none()
        && match status.code() {
            Code::InvalidArgument | Code::Unimplemented | Code::OutOfRange | Code::ResourceExhausted => true,
            Code::Internal => ["Error during flight stream", "failed to decode Protobuf"]
                .iter()
                .any(|start| status.message().starts_with(start)),
            _ => false,
        }
}

/// The engine has already turned a status that carries one of its own errors back into that error.
fn naming(worker: &str, error: DataFusionError) -> DataFusionError {
    let lost = |why: &dyn std::fmt::Display| {
        to_engine(Error::new(ErrorKind::WorkerLost, format!("lost the worker at {worker}, which ran a stage: {why}")))
    };
    match error.find_root() {
        DataFusionError::External(inner) => match inner.downcast_ref::<Status>() {
            Some(status) if is_an_answer(status) => to_engine(Error::internal(format!(
                "the worker at {worker} could not run a stage: {}",
                status.message()
            ))),
            Some(status) => lost(&Error::from(status.clone())),
            None => error,
        },
        DataFusionError::Execution(why) if why.starts_with("Worker::execute_task timed-out") => {
            lost(&"it never got the stage's plan")
        }
        _ => error,
    }
}

impl Named {
    fn stream<T: 'static>(&self, items: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
        let worker = self.worker.clone();
        items.map_err(move |error| naming(&worker, error)).boxed()
    }
}

#[async_trait]
impl WorkerChannel for Named {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let answers = self.calls.coordinator_channel(headers, plan, messages, metrics, context).await;
        Ok(self.stream(answers.map_err(|error| naming(&self.worker, error))?))
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let mut partitions = Vec::new();
        for partition in request.target_partition_start..request.target_partition_end {
            let one = ExecuteTaskRequest {
                task_key: request.task_key,
                target_partition_start: partition,
                target_partition_end: partition + 1,
                producer_head: request.producer_head.clone(),
            };
            let batches = self.calls.execute_task(headers.clone(), one, metrics.clone(), context).await;
            partitions.extend(batches.map_err(|error| naming(&self.worker, error))?);
        }
        Ok(partitions.into_iter().map(|batches| self.stream(batches)).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.calls.get_worker_info(request).await
    }
}

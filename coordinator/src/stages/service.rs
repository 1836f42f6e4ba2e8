//! Runs stages on a worker, and stops a query's when its coordinator lets go of it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use datafusion::common::exec_datafusion_err;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use futures::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use pagescan_shared::dial::Dialer;
use pagescan_shared::holder::Holder;
use pagescan_shared::listen::holding;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::service::Routes;

use super::channels::{Channels, QUERY_HEADER};
use super::codec::ScanCodec;
use crate::runtime::Runtime;
use crate::{extremes, stop};

/// The call that carries a task's plan. It stays open until its query ends, however that comes about.
const LIFELINE: &str = "/CoordinatorChannel";

/// What a query's tasks on this worker share. Their calls hold it.
struct Running {
    id: HeaderValue,
    stop: CancellationToken,
    runtime: Arc<RuntimeEnv>,
}

struct Queries {
    runtime: Runtime,
    running: Mutex<HashMap<HeaderValue, Weak<Running>>>,
}

impl Queries {
    fn of(&self, headers: &HeaderMap) -> Option<Arc<Running>> {
        let (id, mut running) = (headers.get(QUERY_HEADER)?, self.running.lock());
        if let Some(query) = running.get(id).and_then(Weak::upgrade) {
            return Some(query);
        }
        running.retain(|_, query| query.strong_count() > 0);
        let query =
            Arc::new(Running { id: id.clone(), stop: CancellationToken::new(), runtime: self.runtime.for_query() });
        running.insert(id.clone(), Arc::downgrade(&query));
        Some(query)
    }
}

async fn within_query(query: Option<Arc<Running>>, request: Request, next: Next) -> Response {
    let Some(query) = query else { return Status::unimplemented("only a coordinator may start stages").into_http() };
    let lifeline = request.uri().path().ends_with(LIFELINE).then(|| query.stop.clone().drop_guard());
    let response = stop::scope(query.stop.clone(), next.run(request)).await;
    match lifeline {
        Some(lifeline) => holding(response, (query, lifeline)),
        None => response.map(|results| unless_stopped(results, query)),
    }
}

/// The results of a stopped task must not look complete.
fn unless_stopped(results: Body, query: Arc<Running>) -> Body {
    let next = |(mut frames, query): (BodyStream<Body>, Arc<Running>)| async move {
        let frame = match query.stop.run_until_cancelled(frames.next()).await {
            Some(frame) if !query.stop.is_cancelled() => frame?,
            _ => Err(axum::Error::new(Status::cancelled("the query has ended"))),
        };
        Some((frame, (frames, query)))
    };
    Body::new(StreamBody::new(stream::unfold((BodyStream::new(results), query), next)))
}

/// The service that runs stages. Their scans call `worker` directly.
pub fn stage_routes(worker: Arc<dyn Holder>, runtime: Runtime, dialer: &Dialer) -> Routes {
    let (shared, dialer) = (runtime.shared.clone(), dialer.clone());
    let queries = Arc::new(Queries { runtime, running: Mutex::default() });
    let (codec, known) = (ScanCodec::new(Some(worker), dialer.clone()), queries.clone());
    let session = move |context: WorkerQueryContext| {
        let (query, codec, dialer) = (known.of(&context.headers), codec.clone(), dialer.clone());
        async move {
            let query = query.ok_or_else(|| exec_datafusion_err!("a stage came without its query's id"))?;
            let builder = context.builder.with_runtime_env(query.runtime.clone()).with_distributed_user_codec(codec);
            extremes::register(
                builder.with_distributed_channel_resolver(Channels { dialer, query: query.id.clone() }).build(),
            )
        }
    };
    let stages = Routes::new(Worker::from_session_builder(session).with_runtime_env(shared).into_worker_server());
    let scoped =
        from_fn(move |request: Request, next: Next| within_query(queries.of(request.headers()), request, next));
    stages.into_axum_router().layer(scoped).into()
}

//! `--http`: health, readiness, metrics and the status page.

mod access;
mod metrics;
mod page;
mod picture;
mod tls;

use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use pagescan_coordinator::{Coordinator, WorkerReport};
use pagescan_protocol::api::WorkerApi;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use self::access::Access;
use self::metrics::QueryMetrics;
use crate::server_args::ServerArgs;
use crate::{logs, port};

/// The pages hold no script, and load nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Starting,
    Ready,
    Draining,
}

impl Phase {
    fn name(self) -> &'static str {
        match self {
            Phase::Starting => "starting",
            Phase::Ready => "ready",
            Phase::Draining => "draining",
        }
    }
}

/// What this process has to show.
#[derive(Default)]
pub struct Node {
    role: &'static str,
    phase: Mutex<Phase>,
    coordinator: OnceLock<(Arc<Coordinator>, QueryMetrics)>,
    /// Those of this process.
    workers: OnceLock<Vec<Arc<dyn WorkerApi>>>,
}

impl Node {
    /// With `--http`, this opens the port at once, so that probes are answered while kernels compile.
    pub async fn start(role: &'static str, args: &ServerArgs) -> Result<Arc<Self>> {
        let node = Arc::new(Self { role, ..Self::default() });
        let Some(address) = &args.http else { return Ok(node) };
        port::check(address, args).await?;
        let routes = routes(node.clone(), Access::new(args)?).into();
        let (acceptor, listener) = (tls::acceptor(args)?, port::open(address).await?);
        let scheme = if acceptor.is_some() { "https" } else { "http" };
        logs::announce(format_args!("status page on {scheme}://{}", listener.local_addr()?));
        let (server, incoming) = (Server::builder().accept_http1(true).add_routes(routes), TcpIncoming::from(listener));
        tokio::spawn(async move {
            let served = match acceptor {
                Some(acceptor) => server.serve_with_incoming(tls::secured(incoming, acceptor)).await,
                None => server.serve_with_incoming(incoming).await,
            };
            served.inspect_err(|error| tracing::error!("the HTTP port has closed: {error}"))
        });
        Ok(node)
    }

    pub fn show_coordinator(&self, coordinator: &Arc<Coordinator>) {
        _ = self.coordinator.set((coordinator.clone(), QueryMetrics::of(coordinator.queries())));
    }

    pub fn show_workers(&self, workers: impl IntoIterator<Item = Arc<dyn WorkerApi>>) {
        _ = self.workers.set(workers.into_iter().collect());
    }

    /// `banner` says where it serves.
    pub fn ready(&self, banner: &str) {
        self.enter(Phase::Ready);
        logs::announce(banner);
    }

    pub fn draining(&self) {
        self.enter(Phase::Draining);
        logs::announce("draining");
    }

    fn enter(&self, phase: Phase) {
        *self.phase.lock().expect("no holder panics") = phase;
    }

    fn phase(&self) -> Phase {
        *self.phase.lock().expect("no holder panics")
    }

    async fn own_workers(&self) -> Vec<WorkerReport> {
        let mut all = Vec::new();
        for worker in self.workers.get().into_iter().flatten() {
            let (node, health) = (worker.node().await.ok().flatten(), worker.health().await.ok());
            all.push(WorkerReport { node, url: worker.url().map(str::to_owned), health, problem: None });
        }
        all
    }
}

fn routes(node: Arc<Node>, access: Access) -> Router {
    Router::new()
        .route("/", get(overview))
        .route("/queries/{id}", get(query))
        .route("/metrics", get(scrape))
        .fallback(async || (StatusCode::NOT_FOUND, "no such page\n"))
        .layer(from_fn_with_state(Arc::new(access), access::guard))
        // Probes need no credentials, and learn one word.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .layer(map_response(async |mut response: Response| {
            let headers =
                [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
            response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
            response
        }))
        .with_state(node)
}

async fn readiness(State(node): State<Arc<Node>>) -> (StatusCode, String) {
    let phase = node.phase();
    (
        if phase == Phase::Ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE },
        format!("{}\n", phase.name()),
    )
}

async fn overview(State(node): State<Arc<Node>>) -> Html<String> {
    let (workers, queries) = match node.coordinator.get() {
        Some((coordinator, _)) => (coordinator.workers().await, Some(coordinator.queries().list().await)),
        None => (Ok(node.own_workers().await), None),
    };
    Html(page::overview(&node, &workers, queries.as_deref()).into_string())
}

async fn query(State(node): State<Arc<Node>>, Path(id): Path<String>) -> Response {
    let Some((coordinator, _)) = node.coordinator.get() else {
        return (StatusCode::NOT_FOUND, "only a coordinator knows queries\n").into_response();
    };
    let found = async {
        let (queries, id) = (coordinator.queries(), id.parse()?);
        anyhow::Ok((queries.report(id).await?, queries.pictures(id)?))
    };
    match found.await {
        Ok((report, pictures)) => Html(page::query(&node, &report, &pictures).into_string()).into_response(),
        Err(error) => (StatusCode::NOT_FOUND, format!("{error}\n")).into_response(),
    }
}

async fn scrape(State(node): State<Arc<Node>>) -> Response {
    match metrics::scrape(&node).await {
        Ok(text) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}

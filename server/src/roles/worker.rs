//! A worker of a cluster, which serves one folder with all its GPUs and registers in etcd.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pagescan_cluster::dial::http_url;
use pagescan_cluster::registry::{Membership, Registry, WorkerRecord};
use pagescan_coordinator::{Desk, Runtime, stage_routes};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::flight::calls::VERSION;
use pagescan_worker::internal::{DataFolder, Inventory, WorkerService};
use tokio::net::TcpListener;
use tonic::service::Routes;

use super::drain::{drain, shutdown_signal};
use crate::credentials::{EtcdSettings, check_mode};
use crate::http;
use crate::local::process;
use crate::local::workers::{self, Gpus};
use crate::node::{NodeSettings, port};

const LAST_LISTING_WITHIN: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
pub struct WorkerSettings {
    pub node: NodeSettings,
    pub etcd: EtcdSettings,
    /// It has no default, and a worker does not start without it.
    pub data_dir: Option<PathBuf>,
    /// The ordinal of each pipeline's GPU, or empty for all.
    pub gpus: Vec<usize>,
    /// Where other nodes reach it, if not where it listens.
    pub advertise: Option<String>,
    /// By default the host's name and the folder's path.
    pub node_id: Option<String>,
    pub worker: pagescan_worker::Settings,
    /// The engine's limits for the stages that run here.
    pub stages: pagescan_coordinator::Settings,
}

/// Certificates name hosts as they are typed, so the host of `--listen` is kept.
fn own_url(settings: &WorkerSettings, listener: &TcpListener) -> Result<String> {
    let (scheme, bound) = (settings.node.credentials.scheme(), listener.local_addr()?);
    let url = match &settings.advertise {
        Some(url) if url.contains("://") => url.clone(),
        Some(address) => format!("{scheme}://{address}"),
        None => {
            ensure!(!bound.ip().is_unspecified(), "other nodes cannot call {bound}; give --advertise HOST:PORT");
            format!("{scheme}://{}:{}", settings.node.listen.rsplit_once(':').unwrap_or_default().0, bound.port())
        }
    };
    ensure!(http_url(&url)?.starts_with("https") == (scheme != "grpc"), "{url}: this worker serves {scheme}://");
    Ok(url)
}

pub async fn run(settings: WorkerSettings) -> Result<()> {
    let (node, credentials) = (&settings.node, &settings.node.credentials);
    ensure!(credentials.access.is_none(), "--access is for coordinators; a worker admits only nodes, by --token-file");
    port::check(&node.listen, credentials).await?;
    settings.worker.key_file.as_deref().map_or(Ok(()), check_mode)?;
    let (gate, dialer, store) = (credentials.gate()?, credentials.own.dialer()?, settings.etcd.store().await?);
    let folder = DataFolder::confined(settings.data_dir.as_deref().context("a worker needs --data-dir")?)?;
    let id = match &settings.node_id {
        Some(id) => id.clone(),
        None => format!("{}:{}", std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim(), folder.root().display()),
    };
    let status = http::start("worker", node).await?;
    let gpus = if settings.gpus.is_empty() { Gpus::All } else { Gpus::Named(&settings.gpus) };
    process::set_up_server(&settings.stages);
    let worker = workers::start_one(&folder, &settings.worker, gpus)?;
    worker.warm_up()?;

    let registry = Registry::open(store.clone()).await?;
    registry.check_may_join(&id, &credentials.own.tokens()?, &dialer).await?;
    // What a known node misses is on record before any query can reach it. A new node has a record only once it joins.
    let mut inventory = Inventory::new(registry, id.clone(), &worker)?;
    inventory.take(&worker).await;

    let listener = port::open(&node.listen).await?;
    let url = own_url(&settings, &listener)?;
    let record = WorkerRecord { url: url.clone(), gpus: workers::gpu_names(&worker), protocol: VERSION };
    let worker = Arc::new(worker.into_node(id.clone(), url.clone()));
    status.show_workers([worker.clone() as Arc<dyn WorkerApi>]);
    let runtime = Runtime::new(&settings.stages)?;
    let desk = Arc::new(Desk::new(worker.clone(), runtime.clone(), dialer.clone()));
    let gate = gate.with_guests(Routes::new(WorkerService::for_guests(desk.clone())));
    let routes = stage_routes(worker.clone(), runtime, &dialer);
    let serving = gate.serve(listener, routes.add_service(WorkerService::with_parts(worker.clone(), Some(desk))))?;
    let mut membership = Membership::new(store, dialer, id, record);
    let as_member = async {
        let signal = shutdown_signal()?;
        membership.join().await?;
        let until_signal = async {
            let working = async {
                inventory.take(&worker).await;
                status.ready(&format!("serving {} on {url}", folder.root().display()));
                inventory.keep(&worker).await
            };
            let may_drain = tokio::select! {
                never = working => never,
                may_drain = signal => may_drain,
            };
            if may_drain {
                status.draining();
            }
            before_stopping(inventory.take(&worker)).await.map(|()| may_drain)
        };
        let may_drain = tokio::select! {
            expelled = membership.keep() => return Err(expelled.into()),
            may_drain = until_signal => may_drain?,
        };
        if let Err(error) = membership.leave().await {
            tracing::warn!("coordinators will not know that this worker is leaving: {error}");
        }
        if !may_drain {
            return Ok(());
        }
        drain(&gate, node.drain_timeout).await?;
        // Files may have arrived during the drain.
        before_stopping(async {
            if inventory.is_vacant().await {
                inventory.take(&worker).await;
            }
        })
        .await
    };
    tokio::select! {
        failed = serving => Ok(failed?),
        left = as_member => left,
    }
}

/// A disk or an etcd that hangs does not keep the worker from stopping.
async fn before_stopping(listing: impl Future<Output = ()>) -> Result<()> {
    tokio::select! {
        () = listing => return Ok(()),
        () = tokio::time::sleep(LAST_LISTING_WITHIN) => {}
        _ = shutdown_signal()? => {}
    }
    tracing::warn!("stopping without a last listing, so the newest files may not be on record");
    Ok(())
}

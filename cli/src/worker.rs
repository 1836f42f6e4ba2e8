//! `pagescan worker`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pagescan_cluster::dial::http_url;
use pagescan_cluster::registry::{Membership, Registry, WorkerRecord};
use pagescan_coordinator::{Runtime, stage_routes};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::flight::calls::VERSION;
use pagescan_worker::internal::{DataFolder, Inventory, WorkerService};
use tokio::net::TcpListener;

use crate::http::Node;
use crate::server_args::WorkerArgs;
use crate::{port, workers};

const LAST_LISTING_WITHIN: Duration = Duration::from_secs(20);

/// Certificates name hosts as they are typed, so the host of `--listen` is kept.
fn own_url(args: &WorkerArgs, listener: &TcpListener) -> Result<String> {
    let (scheme, bound) = (args.server.scheme(), listener.local_addr()?);
    let url = match &args.advertise {
        Some(url) if url.contains("://") => url.clone(),
        Some(address) => format!("{scheme}://{address}"),
        None => {
            ensure!(!bound.ip().is_unspecified(), "other nodes cannot call {bound}; give --advertise HOST:PORT");
            format!("{scheme}://{}:{}", args.listen.rsplit_once(':').unwrap_or_default().0, bound.port())
        }
    };
    ensure!(http_url(&url)?.starts_with("https") == (scheme != "grpc"), "{url}: this worker serves {scheme}://");
    Ok(url)
}

pub async fn run(args: WorkerArgs) -> Result<()> {
    port::check(&args.listen, &args.server).await?;
    let (gate, dialer, store) = (args.server.gate()?, args.server.credentials.dialer()?, args.etcd.store().await?);
    let folder = DataFolder::confined(args.data_dir.as_deref().context("a worker needs --data-dir")?)?;
    let id = match &args.node_id {
        Some(id) => id.clone(),
        None => format!("{}:{}", std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim(), folder.root().display()),
    };
    let node = Node::start("worker", &args.server).await?;
    let worker = workers::with_pipelines(&folder, &args.decoding.settings(), &args.gpus)?;
    worker.warm_up()?;
    let mut limits = pagescan_coordinator::Settings::default();
    args.server.limit(&mut limits);

    let registry = Registry::open(store.clone()).await?;
    registry.check_may_join(&id, &args.server.credentials.tokens()?, &dialer).await?;
    // What a known node misses is on record before any query can reach it. A new node has a record only once it joins.
    let mut inventory = Inventory::new(registry, id.clone(), &worker)?;
    inventory.take(&worker).await;

    let listener = port::open(&args.listen).await?;
    let url = own_url(&args, &listener)?;
    let record = WorkerRecord { url: url.clone(), gpus: workers::gpu_names(&worker), protocol: VERSION };
    let worker = Arc::new(worker.into_node(id.clone(), url.clone()));
    node.show_workers([worker.clone() as Arc<dyn WorkerApi>]);
    let routes = stage_routes(worker.clone(), Runtime::new(&limits)?, &dialer);
    let serving = gate.serve(listener, routes.add_service(WorkerService::server(worker.clone())))?;
    let mut membership = Membership::new(store, dialer, id, record);
    let as_member = async {
        let told = port::told_to_stop()?;
        membership.join().await?;
        let until_told = async {
            let working = async {
                inventory.take(&worker).await;
                node.ready(&format!("serving {} on {url}", folder.root().display()));
                inventory.keep(&worker).await
            };
            let may_drain = tokio::select! {
                never = working => never,
                may_drain = told => may_drain,
            };
            if may_drain {
                node.draining();
            }
            before_stopping(inventory.take(&worker)).await.map(|()| may_drain)
        };
        let may_drain = tokio::select! {
            expelled = membership.keep() => return Err(expelled.into()),
            may_drain = until_told => may_drain?,
        };
        if let Err(error) = membership.leave().await {
            tracing::warn!("coordinators will not know that this worker is leaving: {error}");
        }
        if !may_drain {
            return Ok(());
        }
        port::drain(&gate, &args.server).await?;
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
        _ = port::told_to_stop()? => {}
    }
    tracing::warn!("stopping without a last listing, so the newest files may not be on record");
    Ok(())
}

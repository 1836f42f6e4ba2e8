//! `pagescan serve`.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use pagescan_coordinator::{Coordinator, CoordinatorService, with_stage_service};
use pagescan_shared::holder::Holder;
use pagescan_shared::remote::RemoteHolder;
use pagescan_worker::internal::{DataFolder, WorkerService};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::args::ServeArgs;
use crate::workers;

pub async fn run(args: ServeArgs) -> Result<()> {
    let (folder, settings) = (DataFolder::confined(&args.data_dir)?, args.decoding.settings());
    let count = args.workers.map_or_else(|| workers::gpu_count(&settings), usize::from);

    // A lone worker is called directly. Several talk over Flight, each on a free loopback port.
    let (mut listeners, mut urls) = (Vec::new(), vec![None; count]);
    for url in urls.iter_mut().filter(|_| count > 1) {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        *url = Some(format!("http://{}", listener.local_addr()?));
        listeners.push(listener);
    }
    let workers = workers::start(&folder, &settings, urls)?;
    let (mut servers, mut holders) = (Vec::new(), Vec::<Arc<dyn Holder>>::new());
    for worker in &workers {
        worker.warm_up()?;
        holders.push(match worker.url() {
            Some(url) => Arc::new(RemoteHolder::new(url)?),
            None => worker.clone(),
        });
    }
    for (worker, listener) in workers.into_iter().zip(listeners) {
        eprintln!("worker on grpc://{}", listener.local_addr()?);
        servers.push(serve(listener, with_stage_service(Routes::new(WorkerService::server(worker.clone())), worker)?));
    }
    let coordinator = Arc::new(Coordinator::new(holders, args.pruning.settings(&settings))?);

    // The port opens last, so a client that can connect will not wait for a kernel to compile.
    let listener =
        TcpListener::bind(&args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        tracing::warn!("anyone who can reach {address} can read every file in the data folder");
    }
    let mut terminate = signal(SignalKind::terminate())?;
    eprintln!("serving {} on grpc://{address}", folder.root().display());
    servers.push(serve(listener, Routes::new(CoordinatorService::server(coordinator))));
    tokio::select! {
        failed = try_join_all(servers) => failed.map(drop),
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}

async fn serve(listener: TcpListener, routes: Routes) -> Result<()> {
    // With Nagle's algorithm, every small exchange would wait 40 ms for an acknowledgement.
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(Server::builder().add_routes(routes).serve_with_incoming(incoming).await?)
}

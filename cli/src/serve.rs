//! `pagescan serve`.

use std::sync::Arc;

use anyhow::Result;
use futures::TryFutureExt;
use futures::future::try_join_all;
use pagescan_cluster::dial::Dialer;
use pagescan_cluster::listen::Gate;
use pagescan_cluster::remote::RemoteWorker;
use pagescan_coordinator::{Coordinator, CoordinatorService, stage_routes};
use pagescan_protocol::api::WorkerApi;
use pagescan_worker::internal::{DataFolder, WorkerService};
use tonic::service::Routes;

use crate::http::Node;
use crate::server_args::ServeArgs;
use crate::{logs, port, workers};

pub async fn run(args: ServeArgs) -> Result<()> {
    port::check(&args.listen, &args.server).await?;
    let (gate, folder, decoding) =
        (args.server.gate()?, DataFolder::confined(&args.data_dir)?, args.decoding.settings());
    let node = Node::start("serve", &args.server).await?;
    let count = args.workers.map_or_else(|| workers::gpu_count(&decoding), usize::from);

    // The workers' ports have no TLS, so they take a secret of this process wherever the server has credentials.
    let secret = args.server.has_credentials().then(|| format!("{:032x}", rand::random::<u128>()));
    let mut settings = args.pruning.settings(decoding.metadata_cache);
    settings.dialer = Dialer::new(None, secret.as_deref())?;
    settings.bare_paths = false;
    args.server.limit(&mut settings);
    args.queries.limit(&mut settings);
    let inner_gate = Gate::new(None, secret.into_iter().collect());

    // A lone worker is called directly. Several talk over Flight, each on a free loopback port.
    let (mut listeners, mut urls) = (Vec::new(), vec![None; count]);
    for url in urls.iter_mut().filter(|_| count > 1) {
        let listener = port::open("127.0.0.1:0").await?;
        *url = Some(format!("grpc://{}", listener.local_addr()?));
        listeners.push(listener);
    }
    let workers = workers::start(&folder, &decoding, urls)?;
    let (mut servers, mut holders) = (Vec::new(), Vec::<Arc<dyn WorkerApi>>::new());
    for worker in &workers {
        worker.warm_up()?;
        holders.push(match worker.url() {
            Some(url) => Arc::new(RemoteWorker::new(url, &settings.dialer)?),
            None => worker.clone(),
        });
    }
    let coordinator = Arc::new(Coordinator::new(holders, settings.clone())?);
    node.show_coordinator(&coordinator);
    node.show_workers(workers.iter().map(|worker| worker.clone() as Arc<dyn WorkerApi>));
    for (worker, listener) in workers.into_iter().zip(listeners) {
        logs::announce(format_args!("worker on grpc://{}", listener.local_addr()?));
        let stages = stage_routes(worker.clone(), coordinator.runtime(), &settings.dialer);
        servers.push(inner_gate.serve(listener, stages.add_service(WorkerService::server(worker)))?);
    }

    // The port opens last, so a client that can connect will not wait for a kernel to compile.
    let listener = port::open(&args.listen).await?;
    let banner =
        format!("serving {} on {}://{}", folder.root().display(), args.server.scheme(), listener.local_addr()?);
    servers.push(gate.serve(listener, Routes::new(CoordinatorService::server(coordinator)))?);
    port::run(try_join_all(servers).map_ok(drop), &gate, &args.server, &node, banner).await
}

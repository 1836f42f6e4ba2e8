//! `pagescan coordinator`.

use std::sync::Arc;

use anyhow::Result;
use pagescan_cluster::registry::{Presence, Registry};
use pagescan_coordinator::{Coordinator, CoordinatorService};
use tonic::service::Routes;

use crate::http::Node;
use crate::port;
use crate::server_args::CoordinatorArgs;

pub async fn run(args: CoordinatorArgs) -> Result<()> {
    port::check(&args.listen, &args.server).await?;
    let (gate, mut settings) = (args.server.gate()?, args.pruning.settings(args.metadata_cache));
    settings.dialer = args.server.credentials.dialer()?;
    args.server.limit(&mut settings);
    args.queries.limit(&mut settings);
    let node = Node::start("coordinator", &args.server).await?;
    let store = args.etcd.store().await?;
    let coordinator = Arc::new(Coordinator::of_cluster(Registry::open(store.clone()).await?, settings)?);
    node.show_coordinator(&coordinator);

    let listener = port::open(&args.listen).await?;
    let banner = format!("serving the cluster on {}://{}", args.server.scheme(), listener.local_addr()?);
    let serving = gate.serve(listener, Routes::new(CoordinatorService::server(coordinator)))?;
    let mut presence = Presence::enter(store, args.server.credentials.tokens()?.first().map(String::as_str)).await?;
    let outcome = tokio::select! {
        outcome = port::run(serving, &gate, &args.server, &node, banner) => outcome,
        never = presence.keep() => never,
    };
    presence.leave().await;
    outcome
}

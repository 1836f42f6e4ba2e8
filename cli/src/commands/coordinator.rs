//! `pagescan coordinator`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use pagescan_server::roles::coordinator::{self, CoordinatorSettings};

use crate::args::{EtcdArgs, PruningArgs, QueryLimitArgs, ServerArgs, size};
use crate::terminal::logs;

#[derive(Debug, Args)]
pub struct CoordinatorArgs {
    /// The address to serve on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051", env = "PAGESCAN_LISTEN")]
    pub listen: String,
    /// Memory for footers and page indexes
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_METADATA_CACHE", value_parser = size::parse, default_value = "1GiB")]
    pub metadata_cache: u64,
    /// How long after a worker has been stopped the queries that need it wait for its return
    #[arg(long, value_name = "SECONDS", default_value_t = 30, env = "PAGESCAN_RESTART_WAIT")]
    pub restart_wait: u32,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub etcd: EtcdArgs,
    #[command(flatten)]
    pub queries: QueryLimitArgs,
    #[command(flatten)]
    pub pruning: PruningArgs,
}

pub async fn run(args: CoordinatorArgs) -> Result<()> {
    let mut coordinator = args.pruning.settings(args.metadata_cache);
    args.server.limit(&mut coordinator);
    args.queries.limit(&mut coordinator);
    coordinator.restart_wait = Duration::from_secs(args.restart_wait.into());
    let node = args.server.settings(args.listen, logs::announce);
    coordinator::run(CoordinatorSettings { node, etcd: args.etcd.settings(), coordinator }).await
}

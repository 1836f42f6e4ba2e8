//! `pagescan coordinator`.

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
    let node = args.server.settings(args.listen, logs::announce);
    coordinator::run(CoordinatorSettings { node, etcd: args.etcd.settings(), coordinator }).await
}

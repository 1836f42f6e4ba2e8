//! `pagescan worker`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use pagescan_server::roles::worker::{self, WorkerSettings};

use crate::args::{DecodingArgs, EtcdArgs, ServerArgs, StoreArgs};
use crate::terminal::logs;

#[derive(Debug, Args)]
pub struct WorkerArgs {
    /// The address to serve on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50052", env = "PAGESCAN_LISTEN")]
    pub listen: String,
    /// The folder to serve. Nothing outside it is read
    #[arg(long, value_name = "DIR", env = "PAGESCAN_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// The GPUs to use, with a pipeline for each time that one is named [default: all]
    #[arg(long, value_name = "0,1", value_delimiter = ',', env = "PAGESCAN_GPUS")]
    pub gpus: Vec<usize>,
    /// Where other nodes reach this worker [default: --listen]
    #[arg(long, value_name = "URL", env = "PAGESCAN_ADVERTISE")]
    pub advertise: Option<String>,
    /// A lasting name for the data folder, different on every worker [default: the host's name and the path]
    #[arg(long, value_name = "ID", env = "PAGESCAN_NODE_ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node_id: Option<String>,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub etcd: EtcdArgs,
    #[command(flatten)]
    pub decoding: DecodingArgs,
    #[command(flatten)]
    pub stores: StoreArgs,
}

pub async fn run(args: WorkerArgs) -> Result<()> {
    let mut stages = pagescan_coordinator::Settings::default();
    args.server.limit(&mut stages);
    let settings = WorkerSettings {
        node: args.server.settings(args.listen, logs::announce),
        etcd: args.etcd.settings(),
        data_dir: args.data_dir,
        gpus: args.gpus,
        advertise: args.advertise,
        node_id: args.node_id,
        worker: args.stores.allow(args.decoding.settings()),
        stages,
    };
    worker::run(settings).await
}

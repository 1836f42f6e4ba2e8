//! `pagescan serve`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, value_parser};
use pagescan_server::roles::serve::{self, KeptTables, ServeSettings};

use crate::args::{DecodingArgs, PruningArgs, QueryLimitArgs, ServerArgs, StoreArgs};
use crate::terminal::logs;

#[derive(Debug, Args)]
pub struct ServeArgs {
    /// The address to serve on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051", env = "PAGESCAN_LISTEN")]
    pub listen: String,
    /// The folder to serve. Nothing outside it is read
    #[arg(long, value_name = "DIR", default_value = ".", env = "PAGESCAN_DATA_DIR")]
    pub data_dir: PathBuf,
    /// Workers, among which the GPUs are divided [default: 1]
    #[arg(long, value_name = "N", env = "PAGESCAN_WORKERS", value_parser = value_parser!(u16).range(1..=64))]
    pub workers: Option<u16>,
    /// Where tables and views are kept across restarts [default: the data folder's file in ~/.local/state/pagescan]
    #[arg(long, value_name = "FILE", env = "PAGESCAN_TABLES_FILE")]
    pub tables_file: Option<PathBuf>,
    /// Start without tables, and keep none. It overrides --tables-file
    #[arg(long, env = "PAGESCAN_NO_TABLES_FILE")]
    pub no_tables_file: bool,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub queries: QueryLimitArgs,
    #[command(flatten)]
    pub pruning: PruningArgs,
    #[command(flatten)]
    pub decoding: DecodingArgs,
    #[command(flatten)]
    pub stores: StoreArgs,
}

pub async fn run(args: ServeArgs) -> Result<()> {
    let mut coordinator = args.pruning.settings(args.decoding.metadata_cache);
    args.server.limit(&mut coordinator);
    args.queries.limit(&mut coordinator);
    let settings = ServeSettings {
        node: args.server.settings(args.listen, logs::announce),
        data_dir: args.data_dir,
        workers: args.workers.map_or(1, usize::from),
        tables: match args.no_tables_file {
            true => KeptTables::Nowhere,
            false => args.tables_file.map_or(KeptTables::ByDataFolder, KeptTables::In),
        },
        coordinator,
        worker: args.stores.allow(args.decoding.settings()),
    };
    serve::run(settings).await
}

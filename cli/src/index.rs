//! `pagescan index`.

use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use pagescan_coordinator::Coordinator;
use pagescan_worker::internal::DataFolder;

use crate::args::{EngineArgs, ResultArgs};
use crate::query::Engine;
use crate::{interrupt, workers};

#[derive(Debug, Args)]
pub struct IndexArgs {
    /// A Parquet file, a folder or a glob or, with --connect, also a table's name
    pub path: String,
    /// A column, or a struct's field by its dotted path, whose single values are to be found. May be repeated
    #[arg(long, value_name = "COLUMN")]
    pub lookup: Vec<String>,
    #[command(flatten)]
    pub engine: EngineArgs,
    #[command(flatten)]
    pub result: ResultArgs,
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub async fn run(IndexArgs { path, lookup, engine: args, result }: IndexArgs) -> Result<()> {
    interrupt::listen(false)?;
    let engine = if args.connect.is_some() {
        Engine::new(&args)?
    } else {
        // With a worker for each GPU, every file would be listed for each.
        let (folder, settings) = (DataFolder::unconfined(&args.data_dir)?, args.decoding.settings());
        let worker = Arc::new(workers::with_pipelines(&folder, &settings, &[])?);
        Engine::Embedded(Arc::new(Coordinator::new(vec![worker], args.pruning.settings(settings.metadata_cache))?))
    };
    let lookups = Vec::from_iter(lookup.iter().map(|name| identifier(name))).join(", ");
    engine.script(&format!("create index on {} ({lookups})", identifier(&path)), &result).await
}

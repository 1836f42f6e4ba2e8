//! `pagescan files`.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::RecordBatch;
use clap::Args;
use pagescan_cluster::registry::{Copies, Registry, State};

use crate::args::{EtcdArgs, Format};
use crate::output::list::{self, counts, texts};

#[derive(Debug, Args)]
pub struct FilesArgs {
    /// List only files with at most this many copies on running workers
    #[arg(long, value_name = "N")]
    pub max_copies: Option<usize>,
    /// How the list is printed
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
    #[command(flatten)]
    pub etcd: EtcdArgs,
}

/// The nodes that have a file and are running, those that have it and are away, and those that miss it.
fn nodes_by_state(state: &State, copies: Copies) -> [BTreeSet<String>; 3] {
    let (away, running) = copies.held.into_iter().partition(|node| state.is_away(node));
    [running, away, copies.missing]
}

pub async fn run(args: &FilesArgs) -> Result<()> {
    let registry = Registry::open(args.etcd.settings().store().await?).await?;
    let mut rows: Vec<(Arc<str>, [BTreeSet<String>; 3])> = registry.read(|state| {
        anyhow::Ok(state.files()?.into_iter().map(|(path, copies)| (path, nodes_by_state(state, copies))).collect())
    })?;
    rows.retain(|(_, [running, ..])| args.max_copies.is_none_or(|max| running.len() <= max));
    let nodes = |at: usize| texts(&rows, |(_, nodes)| Some(Vec::from_iter(nodes[at].clone()).join(", ")));
    let batch = RecordBatch::try_from_iter([
        ("file", texts(&rows, |(path, _)| Some(path.to_string()))),
        ("copies", counts(&rows, |(_, [running, ..])| Some(running.len() as u64))),
        ("running", nodes(0)),
        ("away", nodes(1)),
        ("missing", nodes(2)),
    ])?;
    list::print(&batch, args.format)
}

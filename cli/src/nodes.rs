//! `pagescan nodes` and `pagescan forget`.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use pagescan_shared::registry::{Folder, Registry};

use crate::args::Format;
use crate::output;
use crate::server_args::{EtcdArgs, ForgetArgs};
use crate::terminal::say;

pub async fn list(args: &EtcdArgs) -> Result<()> {
    let registry = Registry::open(args.store().await?).await?;
    let (folders, workers) = registry.read(|state| anyhow::Ok((state.folders()?, state.workers()?)))?;
    let row = |(id, folder): (String, Folder)| match workers.iter().find(|(other, _)| *other == id) {
        Some((_, worker)) => [id, "running".to_owned(), worker.url.clone(), worker.gpus.join(", ")],
        None => [id, "away".to_owned(), folder.last_url, String::new()],
    };
    let rows: Vec<[String; 4]> = folders.into_iter().map(row).collect();
    let column = |at: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef;
    let batch = RecordBatch::try_from_iter(["node", "state", "url", "gpus"].into_iter().zip((0..).map(column)))?;
    output::print(&batch, Format::Table)
}

pub async fn forget(args: &ForgetArgs) -> Result<()> {
    let registry = Registry::open(args.etcd.store().await?).await?;
    match &args.node {
        Some(node) => registry.forget_folder(node).await?,
        None => registry.forget_files(&args.file).await?,
    }
    say("Forgotten. A worker that comes back brings its files with it.");
    Ok(())
}

//! `pagescan nodes`.

use anyhow::Result;
use arrow::array::RecordBatch;
use pagescan_cluster::registry::{Folder, Registry};

use crate::args::{EtcdArgs, Format};
use crate::output::list::{self, texts};

pub async fn run(args: &EtcdArgs) -> Result<()> {
    let registry = Registry::open(args.settings().store().await?).await?;
    let (folders, workers) = registry.read(|state| anyhow::Ok((state.folders()?, state.workers()?)))?;
    let row = |(id, folder): (String, Folder)| match workers.iter().find(|(other, _)| *other == id) {
        Some((_, worker)) => [id, "running".to_owned(), worker.url.clone(), worker.gpus.join(", ")],
        None => [id, "away".to_owned(), folder.last_url, String::new()],
    };
    let rows: Vec<[String; 4]> = folders.into_iter().map(row).collect();
    let column = |at: usize| texts(&rows, |row| Some(row[at].clone()));
    let batch = RecordBatch::try_from_iter(["node", "state", "url", "gpus"].into_iter().zip((0..).map(column)))?;
    list::print(&batch, Format::Table)
}

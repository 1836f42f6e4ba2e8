//! `pagescan workers`.

use anyhow::Result;
use arrow::array::RecordBatch;
use pagescan_coordinator::WorkerReport;
use pagescan_protocol::flight::calls::LIST_WORKERS;
use pagescan_protocol::health::{GpuHealth, Health};

use crate::args::ListArgs;
use crate::client::remote::Remote;
use crate::output::list::{self, counts, texts};

pub async fn run(args: &ListArgs) -> Result<()> {
    let remote = Remote::new(&args.server.connect, &args.server.credentials.settings())?;
    let all: Vec<WorkerReport> = remote.action(LIST_WORKERS, String::new()).await?;
    let gpu = |gpu: &GpuHealth| format!("{}: {}{}", gpu.ordinal, gpu.name, if gpu.lost { " (lost)" } else { "" });
    let gpus = |health: &Health| Vec::from_iter(health.gpus.iter().map(gpu)).join(", ");
    let batch = RecordBatch::try_from_iter([
        ("node", texts(&all, |worker| worker.node.clone())),
        ("state", texts(&all, |worker| Some(if worker.health.is_some() { "running" } else { "away" }.to_owned()))),
        ("url", texts(&all, |worker| worker.url.clone())),
        ("scans", counts(&all, |worker| Some(worker.health.as_ref()?.scans))),
        ("bytes_read", counts(&all, |worker| Some(worker.health.as_ref()?.totals.bytes_read))),
        ("gpus", texts(&all, |worker| worker.health.as_ref().map(gpus))),
        ("problem", texts(&all, |worker| worker.problem.clone())),
    ])?;
    list::print(&batch, args.format)
}

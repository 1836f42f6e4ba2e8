//! `pagescan workers`, `pagescan queries` and `pagescan cancel`.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampSecondArray, UInt64Array};
use pagescan_coordinator::{QueryReport, WorkerReport};
use pagescan_protocol::flight::calls::{CANCEL_QUERY, LIST_QUERIES, LIST_WORKERS};
use pagescan_protocol::health::{GpuHealth, Health};

use crate::args::{CancelArgs, ConnectArgs, ListArgs};
use crate::output;
use crate::remote::Remote;
use crate::terminal::say;

fn connect(args: &ConnectArgs) -> Result<Remote> {
    Remote::new(&args.connect, &args.credentials.dialer()?)
}

fn texts<T>(items: &[T], value: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(StringArray::from_iter(items.iter().map(value)))
}

fn counts<T>(items: &[T], value: impl Fn(&T) -> Option<u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter(items.iter().map(value)))
}

pub async fn workers(args: &ListArgs) -> Result<()> {
    let all: Vec<WorkerReport> = connect(&args.server)?.act(LIST_WORKERS, String::new()).await?;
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
    output::print(&batch, args.format)
}

pub async fn queries(args: &ListArgs) -> Result<()> {
    let mut all: Vec<QueryReport> = connect(&args.server)?.act(LIST_QUERIES, String::new()).await?;
    // The end of a long list is what stays on the screen.
    all.reverse();
    let started = TimestampSecondArray::from_iter_values(all.iter().map(|query| (query.started / 1000) as i64));
    let seconds = Float64Array::from_iter_values(all.iter().map(|query| (query.seconds * 1e3).round() / 1e3));
    // A narrow terminal leaves out the columns in the middle.
    let batch = RecordBatch::try_from_iter([
        ("id", texts(&all, |query| Some(query.id.to_string()))),
        ("state", texts(&all, |query| Some(query.state.to_string()))),
        ("seconds", Arc::new(seconds)),
        ("started", Arc::new(started.with_timezone_utc())),
        ("rows", counts(&all, |query| Some(query.rows))),
        ("error", texts(&all, |query| query.error.clone())),
        ("bytes_read", counts(&all, |query| Some(query.stats.bytes_read))),
        ("percent", counts(&all, |query| Some((query.progress * 100.0) as u64))),
        ("sql", texts(&all, |query| Some(query.sql.clone()))),
    ])?;
    output::print(&batch, args.format)
}

pub async fn cancel(args: &CancelArgs) -> Result<()> {
    let query: QueryReport = connect(&args.server)?.act(CANCEL_QUERY, args.id.to_string()).await?;
    say(format_args!("Cancelled {}.", query.id));
    Ok(())
}

//! `pagescan queries`.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Float64Array, RecordBatch, TimestampSecondArray};
use pagescan_coordinator::QueryReport;
use pagescan_protocol::flight::calls::LIST_QUERIES;

use crate::args::ListArgs;
use crate::client::remote::Remote;
use crate::output::list::{self, counts, texts};

pub async fn run(args: &ListArgs) -> Result<()> {
    let remote = Remote::new(&args.server.connect, &args.server.credentials.settings())?;
    let mut all: Vec<QueryReport> = remote.action(LIST_QUERIES, String::new()).await?;
    // The end of a long list is what stays on the screen.
    all.reverse();
    let started = TimestampSecondArray::from_iter_values(all.iter().map(|query| (query.started / 1000) as i64));
    let seconds = Float64Array::from_iter_values(all.iter().map(|query| (query.seconds * 1e3).round() / 1e3));
    // A narrow terminal leaves out the columns in the middle.
    let mut columns = vec![
        ("id", texts(&all, |query| Some(query.id.to_string()))),
        ("state", texts(&all, |query| Some(query.state.to_string()))),
        ("seconds", Arc::new(seconds)),
        ("started", Arc::new(started.with_timezone_utc())),
        ("rows", counts(&all, |query| Some(query.rows))),
        ("error", texts(&all, |query| query.error.clone())),
        ("bytes_read", counts(&all, |query| Some(query.stats.bytes_read))),
        ("percent", counts(&all, |query| Some((query.progress * 100.0) as u64))),
        ("sql", texts(&all, |query| Some(query.sql.clone()))),
    ];
    if all.iter().any(|query| query.user.is_some()) {
        columns.insert(2, ("user", texts(&all, |query| query.user.clone())));
    }
    list::print(&RecordBatch::try_from_iter(columns)?, args.format)
}

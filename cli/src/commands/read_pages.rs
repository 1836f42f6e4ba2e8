//! `pagescan read-pages`.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use clap::Args;
use futures::FutureExt;
use pagescan_cluster::stores::is_url;
use pagescan_server::local::embedded;
use pagescan_worker::PageRequest;

use crate::args::{DecodingArgs, ResultArgs};
use crate::client::response::{self, Response};
use crate::terminal::interrupt;

/// A page header takes more bytes than this, which bounds a file's page ids.
const MIN_PAGE_BYTES: u64 = 8;

#[derive(Debug, Args)]
pub struct ReadPagesArgs {
    /// The Parquet file
    pub file: String,
    /// A leaf column's dotted path
    #[arg(long, value_name = "NAME")]
    pub column: String,
    /// The row group, from 0
    #[arg(long, value_name = "N")]
    pub row_group: u32,
    /// Data pages of that column chunk, from 0, such as 0,7-8
    #[arg(long, value_name = "IDS", required = true, value_delimiter = ',', value_parser = page_range)]
    pub pages: Vec<RangeInclusive<u32>>,
    #[command(flatten)]
    pub result: ResultArgs,
    #[command(flatten)]
    pub decoding: DecodingArgs,
}

fn page_range(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give page ids and rising ranges of them, such as 0,7-8".to_owned()),
    }
}

pub async fn run(args: ReadPagesArgs) -> Result<()> {
    interrupt::listen(false)?;
    let worker = embedded::page_reader(Path::new("."), &args.decoding.settings())?;
    // A range such as 0-4000000000 is cut short. It still ends past the last page, and is refused for that.
    let local_bytes = || Path::new(&args.file).metadata().map_or(0, |file| file.len());
    let max_pages = (if is_url(&args.file) { u64::MAX } else { local_bytes() } / MIN_PAGE_BYTES).min(1 << 24) as usize;
    let page_ids = args.pages.iter().flat_map(|range| range.clone().take(max_pages + 1)).collect();
    let request = PageRequest { file: args.file, column: args.column, row_group: args.row_group, page_ids };

    let response = async move { Ok(Response::of_pages(worker.read_pages(request.clone()).await?, request)) };
    response::deliver(&args.result, [response.boxed()]).await
}

//! `pagescan scan`.

use std::fs::File;
use std::io::{Read, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use pagescan_coordinator::REQUEST_BYTES;

use crate::args::{ConnectionArgs, ResultArgs};
use crate::client::connection::Connection;
use crate::client::response;
use crate::output::check_distinct;
use crate::terminal::interrupt;

#[derive(Debug, Args)]
pub struct ScanArgs {
    /// A file of JSON such as {"location": "events/", "columns": ["id"], "rows": [7, 0]}, or - for standard input
    pub job: PathBuf,
    #[command(flatten)]
    pub connection: ConnectionArgs,
    #[command(flatten)]
    pub result: ResultArgs,
}

pub async fn run(args: ScanArgs) -> Result<()> {
    let job = read(&args.job).with_context(|| format!("cannot read the job from {}", args.job.display()))?;
    check_distinct(&[&[("the job", Some(&*args.job))][..], &args.result.files()].concat())?;
    interrupt::listen(false)?;
    let request = Connection::for_one(&args.connection)?.job(job);
    response::deliver(&args.result, [request]).await
}

fn read(path: &Path) -> Result<String> {
    let input: Box<dyn Read> = if path == Path::new("-") { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let mut job = Vec::new();
    input.take(REQUEST_BYTES as u64 + 1).read_to_end(&mut job)?;
    ensure!(job.len() <= REQUEST_BYTES, "it is over {} MiB long; split it", REQUEST_BYTES >> 20);
    Ok(String::from_utf8(job)?)
}

//! `pagescan query`.

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use pagescan_coordinator::split_script;
use pagescan_worker::internal::{start_timeline, timeline_json};

use crate::args::{ConnectionArgs, ResultArgs};
use crate::client::connection::Connection;
use crate::client::prompt;
use crate::output::{Destination, check_distinct};
use crate::terminal::interrupt;

#[derive(Debug, Args)]
pub struct QueryArgs {
    /// Statements, separated by semicolons. Without any, they come from a prompt or from standard input
    pub sql: Option<String>,
    /// Write what each thread and GPU stream did, as a Chrome trace
    #[arg(long, value_name = "FILE", conflicts_with = "connect")]
    pub timeline: Option<PathBuf>,
    #[command(flatten)]
    pub connection: ConnectionArgs,
    #[command(flatten)]
    pub result: ResultArgs,
}

pub async fn run(args: QueryArgs) -> Result<()> {
    interrupt::listen(args.sql.is_none() && stdin().is_terminal())?;
    check_distinct(&[&args.result.files()[..], &[("--timeline", args.timeline.as_deref())]].concat())?;
    let timeline = args.timeline.as_deref().map(|path| Destination::new(path, false)).transpose()?;
    let script = match args.sql {
        None if !stdin().is_terminal() => Some(std::io::read_to_string(stdin())?),
        given => given,
    };
    let connection = match script.as_deref().map(split_script) {
        Some((statements, last)) if statements.len() + last.iter().len() <= 1 => Connection::for_one(&args.connection),
        _ => Connection::for_several(&args.connection),
    }?;
    if timeline.is_some() {
        start_timeline();
    }
    match &script {
        Some(script) => connection.script(script, &args.result).await,
        None => prompt::run(&connection, args.result).await,
    }?;
    timeline.map_or(Ok(()), |file| file.write(&timeline_json().to_string()))
}

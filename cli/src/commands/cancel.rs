//! `pagescan cancel`.

use anyhow::Result;
use clap::Args;
use pagescan_coordinator::QueryReport;
use pagescan_protocol::flight::calls::CANCEL_QUERY;
use pagescan_protocol::query_id::QueryId;

use crate::args::RemoteArgs;
use crate::client::remote::Remote;
use crate::terminal::say;

#[derive(Debug, Args)]
pub struct CancelArgs {
    /// As `pagescan queries` shows it
    pub id: QueryId,
    #[command(flatten)]
    pub server: RemoteArgs,
}

pub async fn run(args: &CancelArgs) -> Result<()> {
    let remote = Remote::new(&args.server.connect, &args.server.credentials.settings())?;
    let query: QueryReport = remote.action(CANCEL_QUERY, args.id.to_string()).await?;
    say(format_args!("Cancelled {}.", query.id));
    Ok(())
}

//! `pagescan forget`.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use pagescan_cluster::registry::{Loss, Registry};

use crate::args::EtcdArgs;
use crate::terminal::say;

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("gone").required(true)))]
pub struct ForgetArgs {
    /// A node that will not come back, as `pagescan nodes` names it. Of one that is running, only what it misses
    #[arg(long, value_name = "ID", group = "gone")]
    pub node: Option<String>,
    /// A file that is missing, or that only nodes that are away held. It may be repeated
    #[arg(long, value_name = "PATH", group = "gone")]
    pub file: Vec<String>,
    /// Go on without asking, though files that only this node held leave their tables
    #[arg(long)]
    pub yes: bool,
    #[command(flatten)]
    pub etcd: EtcdArgs,
}

fn confirm(node: &str, loss: &Loss, yes: bool) -> Result<()> {
    if *loss == Loss::default() {
        return Ok(());
    }
    if !loss.files.is_empty() {
        say(format_args!("These files would leave their tables, since no node but {node} has them:"));
        loss.files.iter().for_each(|path| say(format_args!("  {path}")));
    }
    if !loss.unlisted.is_empty() {
        say(format_args!("{node} may have the only copies of files in these places, where they were never listed:"));
        loss.unlisted.iter().for_each(|place| say(format_args!("  {place}")));
    }
    let mut answer = String::new();
    if !yes && stdin().is_terminal() {
        say("Type yes to give them up.");
        stdin().read_line(&mut answer)?;
    }
    ensure!(yes || answer.trim() == "yes", "nothing was forgotten; to give up these files, add --yes");
    Ok(())
}

pub async fn run(args: &ForgetArgs) -> Result<()> {
    let registry = Registry::open(args.etcd.settings().store().await?).await?;
    match &args.node {
        Some(node) => {
            let loss = registry.read(|state| state.loss(node))?;
            confirm(node, &loss, args.yes)?;
            registry.forget_folder(node, &loss).await?;
        }
        None => registry.forget_files(&args.file).await?,
    }
    say("Forgotten. Files that come back on any worker join their tables again.");
    Ok(())
}

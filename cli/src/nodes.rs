//! `pagescan nodes`, `pagescan files` and `pagescan forget`.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stdin};
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use pagescan_cluster::registry::{Copies, Folder, Loss, Registry, State};

use crate::args::Format;
use crate::output;
use crate::server_args::{EtcdArgs, FilesArgs, ForgetArgs};
use crate::terminal::say;

fn texts(values: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values.collect::<Vec<_>>()))
}

pub async fn list(args: &EtcdArgs) -> Result<()> {
    let registry = Registry::open(args.store().await?).await?;
    let (folders, workers) = registry.read(|state| anyhow::Ok((state.folders()?, state.workers()?)))?;
    let row = |(id, folder): (String, Folder)| match workers.iter().find(|(other, _)| *other == id) {
        Some((_, worker)) => [id, "running".to_owned(), worker.url.clone(), worker.gpus.join(", ")],
        None => [id, "away".to_owned(), folder.last_url, String::new()],
    };
    let rows: Vec<[String; 4]> = folders.into_iter().map(row).collect();
    let column = |at: usize| texts(rows.iter().map(|row| &row[at]));
    let batch = RecordBatch::try_from_iter(["node", "state", "url", "gpus"].into_iter().zip((0..).map(column)))?;
    output::print(&batch, Format::Table)
}

/// The nodes that have a file and are running, those that have it and are away, and those that miss it.
fn sorted_out(state: &State, copies: Copies) -> [BTreeSet<String>; 3] {
    let (away, running) = copies.held.into_iter().partition(|node| state.is_away(node));
    [running, away, copies.missing]
}

pub async fn files(args: &FilesArgs) -> Result<()> {
    let registry = Registry::open(args.etcd.store().await?).await?;
    let mut rows: Vec<(Arc<str>, [BTreeSet<String>; 3])> = registry.read(|state| {
        anyhow::Ok(state.files()?.into_iter().map(|(path, copies)| (path, sorted_out(state, copies))).collect())
    })?;
    rows.retain(|(_, [running, ..])| args.max_copies.is_none_or(|most| running.len() <= most));
    let copies = UInt64Array::from_iter_values(rows.iter().map(|(_, [running, ..])| running.len() as u64));
    let nodes = |at: usize| texts(rows.iter().map(|(_, nodes)| Vec::from_iter(nodes[at].clone()).join(", ")));
    let batch = RecordBatch::try_from_iter([
        ("file", texts(rows.iter().map(|(path, _)| path))),
        ("copies", Arc::new(copies)),
        ("running", nodes(0)),
        ("away", nodes(1)),
        ("missing", nodes(2)),
    ])?;
    output::print(&batch, args.format)
}

fn agree(node: &str, loss: &Loss, yes: bool) -> Result<()> {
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

pub async fn forget(args: &ForgetArgs) -> Result<()> {
    let registry = Registry::open(args.etcd.store().await?).await?;
    match &args.node {
        Some(node) => {
            let loss = registry.read(|state| state.loss(node))?;
            agree(node, &loss, args.yes)?;
            registry.forget_folder(node, &loss).await?;
        }
        None => registry.forget_files(&args.file).await?,
    }
    say("Forgotten. Files that come back on any worker join their tables again.");
    Ok(())
}

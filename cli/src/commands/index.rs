//! `pagescan index`.

use anyhow::Result;
use clap::Args;

use crate::args::{ConnectionArgs, ResultArgs};
use crate::client::connection::Connection;
use crate::terminal::interrupt;

#[derive(Debug, Args)]
pub struct IndexArgs {
    /// A Parquet file, a folder or a glob or, with --connect, also a table's name
    pub path: String,
    /// A column, or a struct's field by its dotted path, whose single values are to be found. May be repeated
    #[arg(long, value_name = "COLUMN")]
    pub lookup: Vec<String>,
    #[command(flatten)]
    pub connection: ConnectionArgs,
    #[command(flatten)]
    pub result: ResultArgs,
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub async fn run(IndexArgs { path, lookup, connection, result }: IndexArgs) -> Result<()> {
    interrupt::listen(false)?;
    let connection = Connection::for_one(&connection)?;
    let lookups = Vec::from_iter(lookup.iter().map(|name| identifier(name))).join(", ");
    connection.script(&format!("create index on {} ({lookups})", identifier(&path)), &result).await
}

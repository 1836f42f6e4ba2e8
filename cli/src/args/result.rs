//! The flags that say how and where a result is written.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Result")]
pub struct ResultArgs {
    /// [default: by the extension of --output, else table]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// Write the result here, once it is whole, and not to standard output
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Show only this many rows of a table, from both ends, or all with 0 [default: 40 on a terminal, else all]
    #[arg(long, value_name = "N")]
    pub max_rows: Option<usize>,
    /// Show no progress bar and no closing line
    #[arg(long)]
    pub quiet: bool,
    /// Write what was read, and where it was decoded, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Say the same in a few lines on standard error
    #[arg(long)]
    pub summary: bool,
}

impl ResultArgs {
    /// The files that they name, each with its flag.
    pub fn files(&self) -> [(&'static str, Option<&std::path::Path>); 2] {
        [("--output", self.output.as_deref()), ("--stats", self.stats.as_deref())]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Jsonl,
    Arrow,
    Feather,
    Parquet,
}

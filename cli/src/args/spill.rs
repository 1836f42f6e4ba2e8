//! The flags that say where a query goes beyond its memory.

use std::path::PathBuf;

use clap::Args;
use pagescan_coordinator::Settings;

use super::size;

#[derive(Debug, Args)]
pub struct SpillArgs {
    /// Where joins, sorts and groups go beyond their memory [default: $TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR", env = "PAGESCAN_SPILL_DIR", value_parser = folder)]
    pub spill_dir: Option<PathBuf>,
    /// The most that all queries may hold there, and 0 to fail instead [default: 100GiB]
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_SPILL_LIMIT", value_parser = size::parse)]
    pub spill_limit: Option<u64>,
}

/// A mistake should show now, and not when a query first spills.
fn folder(path: &str) -> Result<PathBuf, String> {
    tempfile::tempfile_in(path)
        .and_then(|_| std::path::absolute(path))
        .map_err(|error| format!("no file can be made there: {error}"))
}

impl SpillArgs {
    pub fn apply(&self, settings: &mut Settings) {
        settings.spill_limit = self.spill_limit.unwrap_or(settings.spill_limit);
        self.spill_dir.iter().for_each(|folder| settings.spill_dir.clone_from(folder));
    }
}

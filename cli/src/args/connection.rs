//! The flags that say where a request runs: in this process, or on a server.

use std::path::PathBuf;

use clap::Args;
use pagescan_server::local::embedded::EmbeddedSettings;

use super::credentials::CredentialArgs;
use super::result::Format;
use super::scanning::{DecodingArgs, PruningArgs};
use super::size;
use super::spill::SpillArgs;

// Where a statement or a job runs.
#[derive(Debug, Args)]
pub struct ConnectionArgs {
    /// A server to run on, as grpc://HOST:PORT or grpc+tls://HOST:PORT. Its own data folder and decoding settings apply
    #[arg(long, value_name = "URL")]
    pub connect: Option<String>,
    /// Where relative paths start
    #[arg(long, value_name = "DIR", default_value = ".", env = "PAGESCAN_DATA_DIR")]
    pub data_dir: PathBuf,
    /// Memory for joins, sorts, groups, windows, built values and tables [default: three quarters of the machine's or container's]
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_ENGINE_MEMORY", value_parser = size::parse)]
    pub engine_memory: Option<u64>,
    #[command(flatten)]
    pub spill: SpillArgs,
    /// The GPUs to use [default: all]
    #[arg(long, value_name = "0,1", value_delimiter = ',')]
    pub gpus: Vec<usize>,
    #[command(flatten)]
    pub credentials: CredentialArgs,
    #[command(flatten)]
    pub pruning: PruningArgs,
    #[command(flatten)]
    pub decoding: DecodingArgs,
}

impl ConnectionArgs {
    /// For a request without `--connect`.
    pub fn embedded(&self) -> EmbeddedSettings {
        let mut coordinator = self.pruning.settings(self.decoding.metadata_cache);
        if let Some(bytes) = self.engine_memory {
            (coordinator.engine_memory, coordinator.query_memory) = (bytes as usize, bytes as usize);
        }
        self.spill.apply(&mut coordinator);
        EmbeddedSettings {
            data_dir: self.data_dir.clone(),
            gpus: self.gpus.clone(),
            coordinator,
            worker: self.decoding.settings(),
        }
    }
}

// For a command that always calls a server.
#[derive(Debug, Args)]
pub struct RemoteArgs {
    /// Where `serve` or `coordinator` listens, as grpc://HOST:PORT or grpc+tls://HOST:PORT
    #[arg(long, value_name = "URL", default_value = "grpc://127.0.0.1:50051")]
    pub connect: String,
    #[command(flatten)]
    pub credentials: CredentialArgs,
}

// For a command that prints a list from a server.
#[derive(Debug, Args)]
pub struct ListArgs {
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
    #[command(flatten)]
    pub server: RemoteArgs,
}

//! The command line.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use pagescan_protocol::query_id::QueryId;
use pagescan_worker::{DeviceChoice, Io, Settings};

use crate::index::IndexArgs;
use crate::scan::ScanArgs;
use crate::server_args::{
    CoordinatorArgs, CredentialArgs, EtcdArgs, FilesArgs, ForgetArgs, ServeArgs, ServerArgs, WorkerArgs,
};
use crate::size;

/// Scans Parquet files on GPUs, reading only the pages that a query needs.
#[derive(Debug, Parser)]
#[command(name = "pagescan", version)]
pub enum Command {
    /// Runs SQL, in this process or on a server
    Query(QueryArgs),
    /// Runs a scan job, given as JSON: rows by a filter, by position or by page
    Scan(ScanArgs),
    /// Decodes chosen pages of one column chunk
    ReadPages(ReadPagesArgs),
    /// Shows a file's row groups, columns and pages
    Inspect(InspectArgs),
    /// Writes sidecar indexes, so that lookups read single pages of any file
    Index(IndexArgs),
    /// Serves Flight SQL, with a coordinator and its workers in one process
    Serve(ServeArgs),
    /// Serves Flight SQL over a cluster's workers
    Coordinator(CoordinatorArgs),
    /// Serves a folder's files to a cluster
    Worker(WorkerArgs),
    /// Lists a server's workers and their GPUs
    Workers(ListArgs),
    /// Lists a server's running and recent queries
    Queries(ListArgs),
    /// Cancels a query on a server
    Cancel(CancelArgs),
    /// Lists a cluster's nodes as etcd has them, and whether each is running or away
    Nodes(EtcdArgs),
    /// Lists the files of a cluster's tables, and the nodes that have each
    Files(FilesArgs),
    /// Gives up a node or files that are gone for good, so that their tables can be queried again
    Forget(ForgetArgs),
    /// Shows what this machine has, and how to get what is missing
    Doctor(DoctorArgs),
    /// Prints a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// For a server, its role and the flags that all servers have.
    pub fn server(&self) -> Option<(&'static str, &ServerArgs)> {
        match self {
            Command::Serve(args) => Some(("serve", &args.server)),
            Command::Coordinator(args) => Some(("coordinator", &args.server)),
            Command::Worker(args) => Some(("worker", &args.server)),
            _ => None,
        }
    }
}

#[derive(Debug, Args)]
pub struct QueryArgs {
    /// Statements, separated by semicolons. Without any, they come from a prompt or from standard input
    pub sql: Option<String>,
    /// Write what each thread and GPU stream did, as a Chrome trace
    #[arg(long, value_name = "FILE", conflicts_with = "connect")]
    pub timeline: Option<PathBuf>,
    #[command(flatten)]
    pub engine: EngineArgs,
    #[command(flatten)]
    pub result: ResultArgs,
}

// Where a statement or a job runs.
#[derive(Debug, Args)]
pub struct EngineArgs {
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
    pub credentials: CredentialArgs,
    #[command(flatten)]
    pub pruning: PruningArgs,
    #[command(flatten)]
    pub decoding: DecodingArgs,
}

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

#[derive(Debug, Args)]
pub struct InspectArgs {
    /// The Parquet file
    pub file: String,
    /// Only this leaf column
    #[arg(long, value_name = "NAME")]
    pub column: Option<String>,
    /// Only this row group
    #[arg(long, value_name = "N")]
    pub row_group: Option<u32>,
    #[arg(long, value_enum, default_value_t = ReportFormat::Table)]
    pub format: ReportFormat,
    /// Where sidecar indexes are, if not beside their files
    #[arg(long, value_name = "DIR", env = "PAGESCAN_INDEX_DIR")]
    pub index_dir: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct ListArgs {
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
    #[command(flatten)]
    pub server: ConnectArgs,
}

#[derive(Debug, Args)]
pub struct CancelArgs {
    /// As `pagescan queries` shows it
    pub id: QueryId,
    #[command(flatten)]
    pub server: ConnectArgs,
}

#[derive(Debug, Args)]
pub struct ConnectArgs {
    /// Where `serve` or `coordinator` listens, as grpc://HOST:PORT or grpc+tls://HOST:PORT
    #[arg(long, value_name = "URL", default_value = "grpc://127.0.0.1:50051")]
    pub connect: String,
    #[command(flatten)]
    pub credentials: CredentialArgs,
}

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// The folder to try direct I/O in
    #[arg(long, value_name = "DIR", default_value = ".", env = "PAGESCAN_DATA_DIR")]
    pub data_dir: PathBuf,
    /// With gpu, fail unless a GPU is usable
    #[arg(long, value_enum, default_value_t = Device::Auto, env = "PAGESCAN_DEVICE")]
    pub device: Device,
}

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

#[derive(Debug, Args)]
#[command(next_help_heading = "Pruning")]
pub struct PruningArgs {
    /// Promise that no float column holds NaN, so that ranges such as x > 5 can prune
    #[arg(long, env = "PAGESCAN_ASSUME_NO_NAN")]
    pub assume_no_nan: bool,
    /// Trust no statistics, bloom filter or dictionary, and test every row
    #[arg(long, env = "PAGESCAN_NO_PRUNING")]
    pub no_pruning: bool,
}

impl PruningArgs {
    pub fn settings(&self, metadata_cache: u64) -> pagescan_coordinator::Settings {
        pagescan_coordinator::Settings {
            metadata_cache: metadata_cache as usize,
            pruning: !self.no_pruning,
            assume_no_nan: self.assume_no_nan,
            ..Default::default()
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading and decoding")]
pub struct DecodingArgs {
    /// Where pages are decoded
    #[arg(long, value_enum, default_value_t = Device::Auto, env = "PAGESCAN_DEVICE")]
    pub device: Device,
    /// How pages are read
    #[arg(long, value_enum, default_value_t = ReadMode::Buffered, env = "PAGESCAN_IO")]
    pub io: ReadMode,
    /// Merge two reads that are at most this far apart
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_COALESCE_GAP", value_parser = size::parse, default_value = size::exact(Settings::default().coalesce_gap))]
    pub coalesce_gap: u64,
    /// The longest read
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_MAX_READ", value_parser = size::parse, default_value = size::exact(Settings::default().max_read))]
    pub max_read: u64,
    /// Each worker's GPU memory pool [default: a quarter of the GPU's memory, up to 16GiB, shared by its workers]
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_GPU_MEMORY", value_parser = size::parse)]
    pub gpu_memory: Option<u64>,
    /// Memory for footers and page indexes, in the coordinator and in each worker
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_METADATA_CACHE", value_parser = size::parse, default_value = size::exact(Settings::default().metadata_cache))]
    pub metadata_cache: u64,
    /// Where sidecar indexes are, if not beside their files
    #[arg(long, value_name = "DIR", env = "PAGESCAN_INDEX_DIR")]
    pub index_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Device {
    /// A GPU, if there is one and the work is large enough
    Auto,
    /// A GPU for every page that it can decode. Fails if there is none
    Gpu,
    /// The CPU
    Cpu,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum ReadMode {
    /// Through the page cache, without read-ahead
    Buffered,
    /// Past the page cache
    Direct,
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

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum ReportFormat {
    Table,
    Json,
}

impl DecodingArgs {
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.device = match self.device {
            Device::Auto => DeviceChoice::Auto,
            Device::Gpu => DeviceChoice::Gpu,
            Device::Cpu => DeviceChoice::Cpu,
        };
        settings.io = match self.io {
            ReadMode::Buffered => Io::Buffered,
            ReadMode::Direct => Io::Direct,
        };
        settings.coalesce_gap = self.coalesce_gap;
        settings.max_read = self.max_read;
        settings.gpu_memory = self.gpu_memory;
        settings.metadata_cache = self.metadata_cache;
        settings.index_dir = self.index_dir.clone();
        settings
    }
}

fn page_range(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("give page ids and rising ranges of them, such as 0,7-8".to_owned()),
    }
}

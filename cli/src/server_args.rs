//! The flags of servers, and of the commands that talk to a cluster.

use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueEnum, value_parser};

use crate::args::{DecodingArgs, Format, PruningArgs};
use crate::size;

#[derive(Debug, Args)]
pub struct ServeArgs {
    /// The address to serve on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051", env = "PAGESCAN_LISTEN")]
    pub listen: String,
    /// The folder to serve. Nothing outside it is read
    #[arg(long, value_name = "DIR", default_value = ".", env = "PAGESCAN_DATA_DIR")]
    pub data_dir: PathBuf,
    /// Workers, which take the GPUs in turn [default: one for each GPU]
    #[arg(long, value_name = "N", env = "PAGESCAN_WORKERS", value_parser = value_parser!(u16).range(1..=64))]
    pub workers: Option<u16>,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub queries: QueryLimitArgs,
    #[command(flatten)]
    pub pruning: PruningArgs,
    #[command(flatten)]
    pub decoding: DecodingArgs,
}

#[derive(Debug, Args)]
pub struct CoordinatorArgs {
    /// The address to serve on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051", env = "PAGESCAN_LISTEN")]
    pub listen: String,
    /// Memory for footers and page indexes
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_METADATA_CACHE", value_parser = size::parse, default_value = "1GiB")]
    pub metadata_cache: u64,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub etcd: EtcdArgs,
    #[command(flatten)]
    pub queries: QueryLimitArgs,
    #[command(flatten)]
    pub pruning: PruningArgs,
}

#[derive(Debug, Args)]
pub struct WorkerArgs {
    /// The address to serve on
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50052", env = "PAGESCAN_LISTEN")]
    pub listen: String,
    /// The folder to serve. Nothing outside it is read
    #[arg(long, value_name = "DIR", env = "PAGESCAN_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// The GPUs to use, with a pipeline for each time that one is named [default: all]
    #[arg(long, value_name = "0,1", value_delimiter = ',', env = "PAGESCAN_GPUS")]
    pub gpus: Vec<usize>,
    /// Where other nodes reach this worker [default: --listen]
    #[arg(long, value_name = "URL", env = "PAGESCAN_ADVERTISE")]
    pub advertise: Option<String>,
    /// A lasting name for the data folder, different on every worker [default: the host's name and the path]
    #[arg(long, value_name = "ID", env = "PAGESCAN_NODE_ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node_id: Option<String>,
    #[command(flatten)]
    pub server: ServerArgs,
    #[command(flatten)]
    pub etcd: EtcdArgs,
    #[command(flatten)]
    pub decoding: DecodingArgs,
}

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

#[derive(Debug, Args)]
pub struct FilesArgs {
    /// List only files with at most this many copies on running workers
    #[arg(long, value_name = "N")]
    pub max_copies: Option<usize>,
    /// How the list is printed
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
    #[command(flatten)]
    pub etcd: EtcdArgs,
}

#[derive(Debug, Args)]
pub struct ServerArgs {
    /// A TOML file of these flags, such as data-dir = "/data". Flags and variables override it
    #[arg(long, value_name = "FILE", env = "PAGESCAN_CONFIG")]
    pub config: Option<PathBuf>,
    /// Serve the status page, metrics, health and readiness here, under the same credentials
    #[arg(long, value_name = "HOST:PORT", env = "PAGESCAN_HTTP")]
    pub http: Option<String>,
    /// What to log: a level from error to trace, or a filter such as warn,pagescan=info
    #[arg(long, value_name = "FILTER", default_value = "warn", env = "PAGESCAN_LOG")]
    pub log: String,
    /// How the log is written to standard error
    #[arg(long, value_enum, default_value_t = LogFormat::Text, env = "PAGESCAN_LOG_FORMAT")]
    pub log_format: LogFormat,
    /// How long running queries may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 60, env = "PAGESCAN_DRAIN_TIMEOUT")]
    pub drain_timeout: u32,
    /// Memory for joins, sorts, groups, windows, built values and tables [default: three quarters of the machine's or container's]
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_ENGINE_MEMORY", value_parser = size::parse)]
    pub engine_memory: Option<u64>,
    /// The most of that for one query [default: all]
    #[arg(long, value_name = "BYTES", env = "PAGESCAN_QUERY_MEMORY", value_parser = size::parse)]
    pub query_memory: Option<u64>,
    #[command(flatten)]
    pub credentials: CredentialArgs,
    /// Admit only callers with a certificate from this authority (PEM)
    #[arg(long, value_name = "FILE", env = "PAGESCAN_TLS_CLIENT_CA", help_heading = "Credentials")]
    pub tls_client_ca: Option<PathBuf>,
    /// Listen beyond loopback with neither tokens nor client certificates
    #[arg(long, env = "PAGESCAN_ALLOW_ANONYMOUS", help_heading = "Credentials")]
    pub allow_anonymous: bool,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    /// An object on each line
    Json,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Credentials")]
pub struct CredentialArgs {
    /// Tokens, one on each line, with comments after #. A server admits any of them. The first is sent to servers
    #[arg(long, value_name = "FILE", env = "PAGESCAN_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// This side's certificate chain (PEM), for serving and for calling servers
    #[arg(long, value_name = "FILE", env = "PAGESCAN_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", env = "PAGESCAN_TLS_KEY")]
    pub tls_key: Option<PathBuf>,
    /// The authority of the servers that are called (PEM) [default: the system's]
    #[arg(long, value_name = "FILE", env = "PAGESCAN_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "etcd")]
pub struct EtcdArgs {
    /// The members of etcd, separated by commas
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:2379",
        env = "PAGESCAN_ETCD"
    )]
    pub etcd: Vec<String>,
    /// Where the cluster's keys start. Clusters that share an etcd need different ones
    #[arg(long, value_name = "KEY", default_value = "/pagescan", env = "PAGESCAN_ETCD_PREFIX")]
    pub etcd_prefix: String,
    /// A client certificate chain for etcd (PEM)
    #[arg(long, value_name = "FILE", env = "PAGESCAN_ETCD_CERT")]
    pub etcd_cert: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", env = "PAGESCAN_ETCD_KEY")]
    pub etcd_key: Option<PathBuf>,
    /// The authority of etcd's certificates (PEM) [default: the system's]
    #[arg(long, value_name = "FILE", env = "PAGESCAN_ETCD_CA")]
    pub etcd_ca: Option<PathBuf>,
    /// The user to log in to etcd as
    #[arg(long, value_name = "NAME", env = "PAGESCAN_ETCD_USER")]
    pub etcd_user: Option<String>,
    /// A file that holds that user's password, and nothing else
    #[arg(long, value_name = "FILE", env = "PAGESCAN_ETCD_PASSWORD_FILE")]
    pub etcd_password_file: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Queries")]
pub struct QueryLimitArgs {
    /// Queries that run at once
    #[arg(long, value_name = "N", default_value_t = 64, env = "PAGESCAN_MAX_QUERIES", value_parser = value_parser!(u32).range(1..))]
    pub max_queries: u32,
    /// Queries that wait their turn. Any more are refused
    #[arg(long, value_name = "N", default_value_t = 256, env = "PAGESCAN_MAX_QUEUED")]
    pub max_queued: u32,
    /// Stop a query this long after it arrived [default: never]
    #[arg(long, value_name = "SECONDS", env = "PAGESCAN_QUERY_TIMEOUT", value_parser = value_parser!(u32).range(1..))]
    pub query_timeout: Option<u32>,
    /// Fail a query when a worker or a copy does, rather than try another
    #[arg(long, env = "PAGESCAN_NO_RETRIES")]
    pub no_retries: bool,
}

impl ServerArgs {
    pub fn limit(&self, settings: &mut pagescan_coordinator::Settings) {
        settings.engine_memory = self.engine_memory.map_or(settings.engine_memory, |bytes| bytes as usize);
        settings.query_memory = self.query_memory.map_or(settings.engine_memory, |bytes| bytes as usize);
        pagescan_worker::internal::limit_read_ahead(pagescan_coordinator::read_ahead_share(settings.engine_memory));
    }
}

impl QueryLimitArgs {
    pub fn limit(&self, settings: &mut pagescan_coordinator::Settings) {
        (settings.max_queries, settings.max_queued) = (self.max_queries as usize, self.max_queued as usize);
        settings.query_timeout = self.query_timeout.map(|seconds| std::time::Duration::from_secs(seconds.into()));
        settings.retries = !self.no_retries;
    }
}

//! The flags that servers share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use pagescan_server::credentials::ServerCredentials;
use pagescan_server::node::NodeSettings;

use super::credentials::CredentialArgs;
use super::size;
use super::spill::SpillArgs;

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
    pub spill: SpillArgs,
    #[command(flatten)]
    pub credentials: CredentialArgs,
    /// A TOML file of users, with their tokens and what each may read. Changes apply at once
    #[arg(long, value_name = "FILE", env = "PAGESCAN_ACCESS", help_heading = "Credentials")]
    pub access: Option<PathBuf>,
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
    /// How long the tickets for results straight from a cluster's workers are good
    #[arg(long, value_name = "SECONDS", default_value_t = 600, env = "PAGESCAN_TICKET_LIFETIME", value_parser = value_parser!(u32).range(1..))]
    pub ticket_lifetime: u32,
    /// Fail a query when a worker or a copy does, rather than try another
    #[arg(long, env = "PAGESCAN_NO_RETRIES")]
    pub no_retries: bool,
}

impl ServerArgs {
    pub fn settings(&self, listen: String, announce: fn(&str)) -> NodeSettings {
        let credentials = ServerCredentials {
            own: self.credentials.settings(),
            tls_client_ca: self.tls_client_ca.clone(),
            access: self.access.clone(),
            allow_anonymous: self.allow_anonymous,
        };
        let drain_timeout = Duration::from_secs(self.drain_timeout.into());
        NodeSettings { listen, http: self.http.clone(), credentials, drain_timeout, announce }
    }

    pub fn limit(&self, settings: &mut pagescan_coordinator::Settings) {
        settings.engine_memory = self.engine_memory.map_or(settings.engine_memory, |bytes| bytes as usize);
        settings.query_memory = self.query_memory.map_or(settings.engine_memory, |bytes| bytes as usize);
        self.spill.apply(settings);
    }
}

impl QueryLimitArgs {
    pub fn limit(&self, settings: &mut pagescan_coordinator::Settings) {
        (settings.max_queries, settings.max_queued) = (self.max_queries as usize, self.max_queued as usize);
        settings.query_timeout = self.query_timeout.map(|seconds| Duration::from_secs(seconds.into()));
        settings.ticket_lifetime = Duration::from_secs(self.ticket_lifetime.into());
        settings.retries = !self.no_retries;
    }
}

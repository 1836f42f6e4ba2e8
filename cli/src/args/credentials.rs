//! The flags that name tokens and certificates, and those of etcd.

use std::path::PathBuf;

use clap::Args;
use pagescan_server::credentials::{Credentials, EtcdSettings};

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

impl CredentialArgs {
    pub fn settings(&self) -> Credentials {
        Credentials {
            token_file: self.token_file.clone(),
            tls_cert: self.tls_cert.clone(),
            tls_key: self.tls_key.clone(),
            tls_ca: self.tls_ca.clone(),
        }
    }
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

impl EtcdArgs {
    pub fn settings(&self) -> EtcdSettings {
        EtcdSettings {
            endpoints: self.etcd.clone(),
            prefix: self.etcd_prefix.clone(),
            cert: self.etcd_cert.clone(),
            key: self.etcd_key.clone(),
            ca: self.etcd_ca.clone(),
            user: self.etcd_user.clone(),
            password_file: self.etcd_password_file.clone(),
        }
    }
}

//! Where etcd is, and how to log in to it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use pagescan_cluster::registry::Store;

#[derive(Debug, Clone)]
pub struct EtcdSettings {
    pub endpoints: Vec<String>,
    /// Where the cluster's keys start.
    pub prefix: String,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
}

impl EtcdSettings {
    #[cfg(feature = "etcd")]
    pub async fn store(&self) -> Result<Arc<dyn Store>> {
        use super::secrets::read;
        use super::tls::{client_tls, identity};

        let tls = client_tls(identity("etcd", &self.cert, &self.key)?, &self.ca)?;
        let etcd = pagescan_cluster::registry::Etcd::new(&self.endpoints, &self.prefix, tls).await?;
        Ok(Arc::new(match (&self.user, &self.password_file) {
            (Some(user), Some(file)) => {
                etcd.with_user(user.clone(), read(file)?.trim_end_matches(['\r', '\n']).to_owned())
            }
            (None, None) => etcd,
            _ => bail!("--etcd-user and --etcd-password-file go together"),
        }))
    }

    #[cfg(not(feature = "etcd"))]
    pub async fn store(&self) -> Result<Arc<dyn Store>> {
        bail!("this build has no etcd client; install protoc, and build again with --features etcd")
    }
}

//! From the files that flags name to the credentials of a port, of calls to other nodes, and of calls to etcd.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use pagescan_cluster::dial::Dialer;
use pagescan_cluster::listen::Gate;
use pagescan_cluster::registry::Store;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

use crate::secrets::{self, read};
use crate::server_args::{CredentialArgs, EtcdArgs, ServerArgs};

fn authority(path: &Path) -> Result<Certificate> {
    let pem = read(path)?;
    ensure!(pem.contains("-----BEGIN CERTIFICATE-----"), "{} holds no certificate in PEM", path.display());
    Ok(Certificate::from_pem(pem))
}

/// `flags` is how the two flags' names start.
fn identity(flags: &str, cert: &Option<PathBuf>, key: &Option<PathBuf>) -> Result<Option<Identity>> {
    match (cert, key) {
        (Some(cert), Some(key)) => Ok(Some(Identity::from_pem(authority(cert)?, read(key)?))),
        (None, None) => Ok(None),
        _ => bail!("--{flags}-cert and --{flags}-key go together"),
    }
}

fn client_tls(identity: Option<Identity>, ca: &Option<PathBuf>) -> Result<Option<ClientTlsConfig>> {
    let trusting = match ca {
        Some(ca) => ClientTlsConfig::new().ca_certificate(authority(ca)?),
        None if identity.is_some() => ClientTlsConfig::new().with_native_roots(),
        None => return Ok(None),
    };
    Ok(Some(identity.into_iter().fold(trusting, ClientTlsConfig::identity)))
}

impl CredentialArgs {
    pub fn tokens(&self) -> Result<Vec<String>> {
        self.token_file.as_deref().map_or(Ok(Vec::new()), secrets::tokens)
    }

    pub fn dialer(&self) -> Result<Dialer> {
        let tls = client_tls(identity("tls", &self.tls_cert, &self.tls_key)?, &self.tls_ca)?;
        Ok(Dialer::new(tls, self.tokens()?.first().map(String::as_str))?)
    }
}

impl ServerArgs {
    pub fn gate(&self) -> Result<Gate> {
        self.credentials
            .token_file
            .iter()
            .chain(&self.credentials.tls_key)
            .try_for_each(|path| secrets::check_mode(path))?;
        let identity = identity("tls", &self.credentials.tls_cert, &self.credentials.tls_key)?;
        ensure!(identity.is_some() || self.tls_client_ca.is_none(), "--tls-client-ca needs --tls-cert and --tls-key");
        let callers = self.tls_client_ca.as_deref().map(authority).transpose()?;
        let tls = |identity| {
            callers.into_iter().fold(ServerTlsConfig::new().identity(identity), ServerTlsConfig::client_ca_root)
        };
        Ok(Gate::new(identity.map(tls), self.credentials.tokens()?))
    }

    pub fn has_credentials(&self) -> bool {
        self.credentials.token_file.is_some() || self.tls_client_ca.is_some()
    }

    pub fn scheme(&self) -> &'static str {
        if self.credentials.tls_cert.is_some() { "grpc+tls" } else { "grpc" }
    }
}

impl EtcdArgs {
    #[cfg(feature = "etcd")]
    pub async fn store(&self) -> Result<Arc<dyn Store>> {
        let tls = client_tls(identity("etcd", &self.etcd_cert, &self.etcd_key)?, &self.etcd_ca)?;
        let etcd = pagescan_cluster::registry::Etcd::new(&self.etcd, &self.etcd_prefix, tls).await?;
        Ok(Arc::new(match (&self.etcd_user, &self.etcd_password_file) {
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

//! Certificates and keys in PEM, as tonic takes them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::secrets::read;

pub fn authority(path: &Path) -> Result<Certificate> {
    let pem = read(path)?;
    ensure!(pem.contains("-----BEGIN CERTIFICATE-----"), "{} holds no certificate in PEM", path.display());
    Ok(Certificate::from_pem(pem))
}

/// `flags` is how the two flags' names start.
pub fn identity(flags: &str, cert: &Option<PathBuf>, key: &Option<PathBuf>) -> Result<Option<Identity>> {
    match (cert, key) {
        (Some(cert), Some(key)) => Ok(Some(Identity::from_pem(authority(cert)?, read(key)?))),
        (None, None) => Ok(None),
        _ => bail!("--{flags}-cert and --{flags}-key go together"),
    }
}

pub fn client_tls(identity: Option<Identity>, ca: &Option<PathBuf>) -> Result<Option<ClientTlsConfig>> {
    let trusting = match ca {
        Some(ca) => ClientTlsConfig::new().ca_certificate(authority(ca)?),
        None if identity.is_some() => ClientTlsConfig::new().with_native_roots(),
        None => return Ok(None),
    };
    Ok(Some(identity.into_iter().fold(trusting, ClientTlsConfig::identity)))
}

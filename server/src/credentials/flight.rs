//! The credentials of a Flight port, and of the calls to one.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use pagescan_cluster::callers::Callers;
use pagescan_cluster::dial::Dialer;
use pagescan_cluster::listen::Gate;
use tonic::transport::ServerTlsConfig;

use super::access_file::AccessFile;
use super::secrets;
use super::tls::{authority, client_tls, identity};
use super::users::Beside;

/// What a client or a server shows to others, and whom it trusts when it calls.
#[derive(Debug, Clone, Default)]
pub struct Credentials {
    /// A server admits any of its tokens. The first is sent to servers.
    pub token_file: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// The authority of the servers that are called, if not the system's.
    pub tls_ca: Option<PathBuf>,
}

/// A server's own credentials, and whom it admits.
#[derive(Debug, Clone, Default)]
pub struct ServerCredentials {
    pub own: Credentials,
    /// Callers need a certificate from this authority.
    pub tls_client_ca: Option<PathBuf>,
    /// The file that names its users.
    pub access: Option<PathBuf>,
    /// Whether it may listen beyond loopback though it authenticates nobody.
    pub allow_anonymous: bool,
}

impl Credentials {
    pub(crate) fn tokens(&self) -> Result<Vec<String>> {
        self.token_file.as_deref().map_or(Ok(Vec::new()), secrets::tokens)
    }

    pub fn dialer(&self) -> Result<Dialer> {
        self.dialer_with(self.tokens()?.first().map(String::as_str))
    }

    /// It sends this token in place of the file's.
    pub fn dialer_with(&self, token: Option<&str>) -> Result<Dialer> {
        let tls = client_tls(identity("tls", &self.tls_cert, &self.tls_key)?, &self.tls_ca)?;
        Ok(Dialer::new(tls, token)?)
    }
}

impl ServerCredentials {
    pub(crate) fn gate(&self) -> Result<Gate> {
        self.own.token_file.iter().chain(&self.own.tls_key).try_for_each(|path| secrets::check_mode(path))?;
        let identity = identity("tls", &self.own.tls_cert, &self.own.tls_key)?;
        ensure!(identity.is_some() || self.tls_client_ca.is_none(), "--tls-client-ca needs --tls-cert and --tls-key");
        let callers = self.tls_client_ca.as_deref().map(authority).transpose()?;
        let tls = |identity| {
            callers.into_iter().fold(ServerTlsConfig::new().identity(identity), ServerTlsConfig::client_ca_root)
        };
        Ok(Gate::admitting(identity.map(tls), self.callers()?))
    }

    pub(crate) fn callers(&self) -> Result<Callers> {
        let tokens: Arc<[String]> = self.own.tokens()?.into();
        let beside = Beside { tokens: tokens.clone(), checks_certificates: self.tls_client_ca.is_some() };
        let users = self.access.as_deref().map(|path| AccessFile::open(path, beside)).transpose()?;
        Ok(Callers { tokens, users: users.map(|users| Arc::new(users) as _) })
    }

    pub(crate) fn authenticates_callers(&self) -> bool {
        self.own.token_file.is_some() || self.tls_client_ca.is_some() || self.access.is_some()
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.own.tls_cert.is_some() { "grpc+tls" } else { "grpc" }
    }
}

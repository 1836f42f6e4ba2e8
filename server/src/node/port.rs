//! Opens a port, unless that would serve the network to callers without credentials.

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, lookup_host};

use crate::credentials::ServerCredentials;

/// Call it before anything slow, so that a refusal is quick.
pub async fn check(listen: &str, credentials: &ServerCredentials) -> Result<()> {
    let mut addresses = lookup_host(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    if addresses.all(|address| address.ip().is_loopback()) {
        return Ok(());
    }
    ensure!(
        credentials.authenticates_callers() || credentials.allow_anonymous,
        "anyone who can reach {listen} could read what it serves; give --token-file, --access or --tls-client-ca, or --allow-anonymous"
    );
    if credentials.own.tls_cert.is_none() {
        tracing::warn!("without --tls-cert, data and tokens cross the network as they are");
    }
    Ok(())
}

pub async fn open(listen: &str) -> Result<TcpListener> {
    TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))
}

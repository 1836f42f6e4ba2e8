//! A server's port, from opening it to draining it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pagescan_cluster::listen::Gate;
use tokio::net::{TcpListener, lookup_host};
use tokio::signal::unix::{SignalKind, signal};

use crate::http::Node;
use crate::server_args::ServerArgs;

/// Call it before anything slow, so that a refusal is quick.
pub async fn check(listen: &str, args: &ServerArgs) -> Result<()> {
    let mut addresses = lookup_host(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    if addresses.all(|address| address.ip().is_loopback()) {
        return Ok(());
    }
    ensure!(
        args.has_credentials() || args.allow_anonymous,
        "anyone who can reach {listen} could read what it serves; give --token-file or --tls-client-ca, or --allow-anonymous"
    );
    if args.credentials.tls_cert.is_none() {
        tracing::warn!("without --tls-cert, data and tokens cross the network as they are");
    }
    Ok(())
}

pub async fn open(listen: &str) -> Result<TcpListener> {
    TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))
}

/// Ends when the process is told to stop, with whether it may drain first. Signals count from this call on.
pub fn told_to_stop() -> Result<impl Future<Output = bool>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => true,
            _ = interrupt.recv() => false,
        }
    })
}

/// Waits for running queries to end, for the time-out, or for another signal.
pub async fn drain(gate: &Gate, args: &ServerArgs) -> Result<()> {
    tokio::select! {
        () = gate.until_quiet() => {}
        () = tokio::time::sleep(Duration::from_secs(args.drain_timeout.into())) => {
            tracing::warn!("stopping with calls still open, after --drain-timeout");
        }
        _ = told_to_stop()? => {}
    }
    Ok(())
}

/// Serves until the process is told to stop, and has drained.
pub async fn run(
    serving: impl Future<Output = pagescan_error::Result<()>>,
    gate: &Gate,
    args: &ServerArgs,
    node: &Node,
    banner: String,
) -> Result<()> {
    let told = told_to_stop()?;
    node.ready(&banner);
    let stopping = async {
        if !told.await {
            return Ok(());
        }
        node.draining();
        drain(gate, args).await
    };
    tokio::select! {
        failed = serving => Ok(failed?),
        drained = stopping => drained,
    }
}

//! How a server stops: at once on SIGINT, and on SIGTERM once its running queries have ended.

use std::time::Duration;

use anyhow::Result;
use pagescan_cluster::listen::Gate;
use tokio::signal::unix::{SignalKind, signal};

use crate::http::NodeStatus;

/// Ends when the process is told to stop, with whether it may drain first. Signals count from this call on.
pub fn shutdown_signal() -> Result<impl Future<Output = bool>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => true,
            _ = interrupt.recv() => false,
        }
    })
}

/// Waits for running queries to end, for the time-out, or for another signal.
pub async fn drain(gate: &Gate, timeout: Duration) -> Result<()> {
    tokio::select! {
        () = gate.until_quiet() => {}
        () = tokio::time::sleep(timeout) => {
            tracing::warn!("stopping with calls still open, after --drain-timeout");
        }
        _ = shutdown_signal()? => {}
    }
    Ok(())
}

/// Serves until the process is told to stop, and has drained. Its clients move to other servers meanwhile.
pub async fn serve_until_stopped(
    serving: impl Future<Output = pagescan_error::Result<()>>,
    gate: &Gate,
    timeout: Duration,
    status: &NodeStatus,
    banner: String,
) -> Result<()> {
    let signal = shutdown_signal()?;
    status.ready(&banner);
    let stopping = async {
        if !signal.await {
            return Ok(());
        }
        status.draining();
        tokio::select! {
            drained = drain(gate, timeout) => drained,
            never = gate.hand_over(timeout / 2) => never,
        }
    };
    tokio::select! {
        // The port may close before the workers have sent the results that this server planned.
        Err(failure) = serving => Err(failure.into()),
        drained = stopping => drained,
    }
}

//! The HTTP port: health, readiness, metrics and the status page.

mod access;
mod metrics;
mod page;
mod routes;
mod scan_chart;
mod status;
mod tls;

use std::sync::Arc;

use anyhow::Result;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use self::access::Access;
use self::routes::routes;
pub use self::status::NodeStatus;
use crate::node::{NodeSettings, port};

/// Opens the port at once, if the node has one, so that probes are answered while kernels compile.
pub async fn start(role: &'static str, node: &NodeSettings) -> Result<Arc<NodeStatus>> {
    let status = Arc::new(NodeStatus::new(role, node.announce));
    let Some(address) = &node.http else { return Ok(status) };
    port::check(address, &node.credentials).await?;
    let routes = routes(status.clone(), Access::new(&node.credentials)?).into();
    let (acceptor, listener) = (tls::acceptor(&node.credentials)?, port::open(address).await?);
    let scheme = if acceptor.is_some() { "https" } else { "http" };
    (node.announce)(&format!("status page on {scheme}://{}", listener.local_addr()?));
    let (server, incoming) = (Server::builder().accept_http1(true).add_routes(routes), TcpIncoming::from(listener));
    tokio::spawn(async move {
        let served = match acceptor {
            Some(acceptor) => server.serve_with_incoming(tls::secured(incoming, acceptor)).await,
            None => server.serve_with_incoming(incoming).await,
        };
        served.inspect_err(|error| tracing::error!("the HTTP port has closed: {error}"))
    });
    Ok(status)
}

//! What every server has, whatever its role: the settings of its ports, and their opening.

pub(crate) mod port;

use std::time::Duration;

use crate::credentials::ServerCredentials;

#[derive(Debug, Clone)]
pub struct NodeSettings {
    /// The Flight port, as `HOST:PORT`.
    pub listen: String,
    /// The port of the status page, metrics and probes, if any.
    pub http: Option<String>,
    pub credentials: ServerCredentials,
    /// How long running queries may go on after SIGTERM.
    pub drain_timeout: Duration,
    /// Gets the lines that say where the server listens, and that it is ready or draining.
    pub announce: fn(&str),
}

//! The GPU that a connection's results stay on, or are copied to.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use pagescan_cli::Connection;
use pagescan_protocol::api::{DeviceWorker, WorkerApi};
use pagescan_server::local::embedded;
use pagescan_worker::Settings;
use tokio::sync::OnceCell;

use crate::process;

pub struct Gpu {
    connection: Arc<Connection>,
    /// A server's rows need a worker in this process to upload them.
    for_server: OnceCell<Arc<dyn WorkerApi>>,
    /// That worker's GPU.
    ordinal: usize,
}

impl Gpu {
    /// Nothing is started yet.
    pub fn of(connection: Arc<Connection>, ordinal: usize) -> Arc<Self> {
        Arc::new(Self { connection, for_server: OnceCell::new(), ordinal })
    }

    pub fn worker(self: Arc<Self>) -> BoxFuture<'static, Result<Arc<dyn DeviceWorker>>> {
        let ordinal = self.ordinal;
        let start = async move || {
            process::claim_engine()?;
            let mut settings = Settings::default();
            (settings.shares_gpu, settings.gpu) = (true, ordinal);
            embedded::page_reader(Path::new("."), &settings)
        };
        async move {
            Ok(match &*self.connection {
                Connection::Embedded(coordinator) => coordinator.device_worker().await?,
                Connection::Remote(_) => self.for_server.get_or_try_init(start).await?.device_worker().await?,
            })
        }
        .boxed()
    }

    /// It blocks.
    pub fn release_memory(&self) -> Result<()> {
        match &*self.connection {
            Connection::Embedded(own) => process::runtime()?.block_on(own.only_worker())?.release_gpu_memory(),
            Connection::Remote(_) => self.for_server.get().iter().for_each(|worker| worker.release_gpu_memory()),
        }
        Ok(())
    }
}

//! Stock workers of `datafusion-distributed`, on ports of this machine.

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use datafusion_distributed::{DistributedExt, SessionStateBuilderExt, Worker, WorkerResolver};
use tokio::runtime::Runtime;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

struct Urls(Vec<Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// Starts two workers, which live as long as the runtime. The new session shares even the smallest file between them.
pub fn start(runtime: &Runtime, mut state: SessionState) -> Result<SessionContext> {
    let _entered = runtime.enter();
    let serve = |_| {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
        let url = format!("http://{}", incoming.local_addr()?).parse().expect("an address makes a URL");
        runtime.spawn(Server::builder().serve_with_incoming(Worker::default().into_worker_server(), incoming));
        Ok(url)
    };
    // With one partition nothing is shuffled, so there would be no stages.
    state.config_mut().options_mut().execution.target_partitions = 2;
    let staged = SessionStateBuilder::new_from_existing(state)
        .with_distributed_worker_resolver(Urls((0..2).map(serve).collect::<Result<_>>()?))
        .with_distributed_planner()
        .with_distributed_file_scan_config_bytes_per_partition(1)?;
    Ok(SessionContext::new_with_state(staged.build()))
}

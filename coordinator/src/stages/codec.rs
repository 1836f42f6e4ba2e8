//! Carries a scan to the worker that runs its stage.

use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use pagescan_cluster::dial::Dialer;
use pagescan_cluster::remote::RemoteWorker;
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::flight::calls;

use super::progress::Scans;
use crate::cluster::Member;
use crate::runtime::errors::to_engine;
use crate::scan::{ScanExec, ScanPlan};

/// Workers travel as their URLs. This knows how its own process reaches each.
#[derive(Debug, Clone)]
pub struct ScanCodec {
    own: Option<Arc<dyn WorkerApi>>,
    dialer: Dialer,
    decoded: Arc<Scans>,
}

impl ScanCodec {
    pub fn new(own: Option<Arc<dyn WorkerApi>>, dialer: Dialer, decoded: Arc<Scans>) -> Self {
        Self { own, dialer, decoded }
    }

    fn worker(&self, url: String) -> pagescan_error::Result<Arc<Member>> {
        let worker = match self.own.clone().filter(|own| own.url() == Some(&url)) {
            Some(own) => own,
            None => Arc::new(RemoteWorker::new(&url, &self.dialer)?),
        };
        Ok(Member::new(worker))
    }
}

impl PhysicalExtensionCodec for ScanCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (plan, partitions, urls): (ScanPlan, usize, Vec<String>) = calls::decode(bytes).map_err(to_engine)?;
        let workers = urls.into_iter().map(|url| self.worker(url)).collect::<pagescan_error::Result<_>>();
        let scan = ScanExec::new(plan, partitions, workers.map_err(to_engine)?, None);
        self.decoded.add(&scan);
        Ok(Arc::new(scan))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(scan) = node.downcast_ref::<ScanExec>() else {
            return internal_err!("{} is not a page scan", node.name());
        };
        let urls: Vec<&str> = scan.workers.iter().map(|member| member.api.url().unwrap_or_default()).collect();
        bytes.extend(calls::encode(&(&scan.plan, scan.partitions(), urls)).map_err(to_engine)?);
        Ok(())
    }
}

//! Carries a scan to the worker that runs its stage.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use pagescan_shared::holder::Holder;
use pagescan_shared::protocol;
use pagescan_shared::remote::RemoteHolder;
use parking_lot::Mutex;

use crate::errors::to_engine;
use crate::scan::{ScanExec, ScanPlan};

/// Holders travel as their URLs. This knows how its own process reaches each.
#[derive(Debug, Clone, Default)]
pub struct ScanCodec(Arc<Mutex<HashMap<String, Arc<dyn Holder>>>>);

impl ScanCodec {
    pub fn beside(worker: Arc<dyn Holder>) -> Self {
        let own = worker.url().map(|url| (url.to_owned(), worker.clone()));
        Self(Arc::new(Mutex::new(own.into_iter().collect())))
    }

    fn holder(&self, url: String) -> pagescan_shared::Result<Arc<dyn Holder>> {
        let mut known = self.0.lock();
        if let Some(holder) = known.get(&url) {
            return Ok(holder.clone());
        }
        let holder = Arc::new(RemoteHolder::new(&url)?);
        known.insert(url, holder.clone());
        Ok(holder)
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
        let (plan, partitions, urls): (ScanPlan, usize, Vec<String>) = protocol::decode(bytes).map_err(to_engine)?;
        let holders = urls.into_iter().map(|url| self.holder(url)).collect::<pagescan_shared::Result<_>>();
        Ok(Arc::new(ScanExec::new(plan, partitions, holders.map_err(to_engine)?, None)))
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
        let urls: Vec<&str> = scan.holders.iter().map(|holder| holder.url().unwrap_or_default()).collect();
        bytes.extend(protocol::encode(&(&scan.plan, scan.partitions(), urls)).map_err(to_engine)?);
        Ok(())
    }
}

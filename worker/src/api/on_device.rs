//! A pipeline as a client in this process calls it, for results that stay on its GPU.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use pagescan_kernels::Lane;
use pagescan_protocol::api::{DeviceWorker, ScanStream};
use pagescan_protocol::device::DeviceBatch;
use pagescan_protocol::fragment::{FragmentRequest, FragmentStream, Narrowing};
use pagescan_protocol::work::ScanRequest;

use crate::gpu::{Keeper, LanePermit, Stop};
use crate::scan::{self, PageRead, Pipeline, no_gpu};
use crate::{PageRequest, Result, fragment};

pub struct OnDevice {
    pipeline: Arc<Pipeline>,
    keeper: Keeper,
}

impl OnDevice {
    /// It serves one query.
    pub async fn new(pipeline: Arc<Pipeline>) -> Result<Self> {
        let (gpu, own) = (pipeline.gpu().map_err(no_gpu)?, pipeline.clone());
        let keeper = gpu.watchdog.unless_lost(gpu.pool.run(move || own.keeper())).await.map_err(no_gpu)??;
        Ok(Self { pipeline, keeper })
    }

    async fn on_a_lane(
        &self,
        work: impl FnOnce(&mut Lane) -> Result<DeviceBatch, Stop> + Send + 'static,
    ) -> Result<DeviceBatch> {
        let (gpu, own) = (self.pipeline.gpu().map_err(no_gpu)?, self.pipeline.clone());
        let attempt =
            |permit: &mut LanePermit<'_>| work(permit.lane).or_else(|stop| Err(no_gpu(stop.into_cpu_reason()?)));
        let outcome = gpu.pool.run(move || own.gpu().map_err(no_gpu)?.with_lane(attempt)?);
        gpu.watchdog.unless_lost(outcome).await.map_err(no_gpu)?
    }
}

#[async_trait]
impl DeviceWorker for OnDevice {
    fn scan(&self, request: ScanRequest) -> ScanStream {
        scan::run(self.pipeline.clone(), request, Some(self.keeper.clone()))
    }

    fn run_fragment(
        &self,
        request: FragmentRequest,
        narrowing: Arc<dyn Narrowing>,
        result: SchemaRef,
    ) -> FragmentStream {
        fragment::run(self.pipeline.clone(), request, narrowing, Some((self.keeper.clone(), result)))
    }

    async fn read_pages(&self, request: PageRequest) -> Result<ScanStream> {
        let (pool, own) = (self.pipeline.metadata_pool_for(&request.file), self.pipeline.clone());
        let read = pool.run(move || PageRead::new(&own, &request)).await?;
        Ok(read.stream(self.pipeline.clone(), Some(self.keeper.clone())).1)
    }

    async fn upload(&self, batch: RecordBatch) -> Result<DeviceBatch> {
        let keeper = self.keeper.clone();
        self.on_a_lane(move |lane| keeper.upload(lane, &batch)).await
    }

    async fn head(&self, batch: DeviceBatch, rows: usize) -> Result<DeviceBatch> {
        self.on_a_lane(move |lane| Keeper::head(lane, batch, rows)).await
    }
}

//! A scan's description made ready to run on slices, on a GPU where it can and else on the CPU.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use pagescan_protocol::work::ScanSpec;

use crate::gpu::cache::Visit;
use crate::gpu::{self, Consumer, LanePermit, Programs};
use crate::pages::PageSource;
use crate::task::CpuReason;
use crate::task::sieve::Sieve;
use crate::task::slice::Slice;
use crate::{Result, Stats, cpu};

pub struct CompiledScan {
    pub spec: Arc<ScanSpec>,
    /// Or why no GPU is to be used.
    pub gpu: Result<(), CpuReason>,
    programs: OnceLock<Result<Programs, CpuReason>>,
    /// For a query's scan on a GPU that has one.
    pub cache: Option<Visit>,
    pub sieve: Sieve,
    /// It gets the rows that a GPU decodes. Those that the CPU decodes are still returned.
    pub consumer: Option<Arc<dyn Consumer>>,
}

/// Where a task is running.
pub enum Placement<'a, 'lane> {
    Gpu(&'a mut LanePermit<'lane>),
    /// For this reason.
    Cpu(&'a CpuReason),
}

impl CompiledScan {
    /// `gpu` is an error that gives the reason, if no GPU is to be used.
    pub fn new(spec: Arc<ScanSpec>, gpu: Result<(), CpuReason>) -> Self {
        Self { spec, gpu, programs: OnceLock::new(), cache: None, sieve: Sieve::default(), consumer: None }
    }

    /// Or why the whole scan stays on the CPU. A scan of cached columns may never need them.
    pub fn programs(&self) -> &Result<Programs, CpuReason> {
        self.programs.get_or_init(|| self.gpu.clone().and_then(|()| Programs::generate(&self.spec)))
    }

    /// On a GPU, `on_cpu` are the columns that it leaves to the CPU, and `one_phase` makes it read all the
    /// others before it filters.
    pub fn run(
        &self,
        placement: &mut Placement<'_, '_>,
        slices: &[Slice],
        on_cpu: &[(usize, CpuReason)],
        one_phase: bool,
        source: PageSource<'_>,
        stats: &mut Stats,
    ) -> Result<Vec<RecordBatch>> {
        let reason = match (placement, self.programs()) {
            (Placement::Gpu(permit), Ok(programs)) => {
                let (cache, consumer) = (self.cache.as_ref(), self.consumer.as_deref());
                let work = gpu::Work { spec: &self.spec, programs, on_cpu, one_phase, cache, consumer };
                match gpu::run(permit, &work, slices, source, stats) {
                    Ok(batches) => return self.sieve.sift(&self.spec, batches, stats),
                    Err(stop) => stop.into_cpu_reason()?,
                }
            }
            (Placement::Gpu(_), Err(reason)) => reason.clone(),
            (Placement::Cpu(reason), _) => (*reason).clone(),
        };
        cpu::run(&self.spec, &self.sieve, slices, source, &reason, self.programs().is_err(), stats)
    }
}

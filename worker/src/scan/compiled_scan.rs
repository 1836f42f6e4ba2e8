//! A scan's description made ready to run on slices, on a GPU where it can and else on the CPU.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use pagescan_protocol::device::Placed;
use pagescan_protocol::work::ScanSpec;

use crate::gpu::cache::Visit;
use crate::gpu::{self, Consumer, Keeper, LanePermit, Programs};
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
    /// For a client that wants its rows on the GPU.
    pub keeper: Option<Keeper>,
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
        Self {
            spec,
            gpu,
            programs: OnceLock::new(),
            cache: None,
            sieve: Sieve::default(),
            consumer: None,
            keeper: None,
        }
    }

    /// Or why the whole scan stays on the CPU. A scan of cached columns may never need them.
    pub fn programs(&self) -> &Result<Programs, CpuReason> {
        self.programs.get_or_init(|| self.gpu.clone().and_then(|()| Programs::generate(&self.spec)))
    }

    fn work<'a>(&'a self, programs: &'a Programs, on_cpu: &'a [(usize, CpuReason)], one_phase: bool) -> gpu::Work<'a> {
        let (cache, consumer) = (self.cache.as_ref(), self.consumer.as_deref());
        gpu::Work { spec: &self.spec, programs, on_cpu, one_phase, cache, consumer }
    }

    /// As [`Self::run`], but with a keeper the rows stay on the GPU, unless they need the host.
    pub fn run_or_keep(
        &self,
        placement: &mut Placement<'_, '_>,
        slices: &[Slice],
        on_cpu: &[(usize, CpuReason)],
        one_phase: bool,
        source: PageSource<'_>,
        stats: &mut Stats,
    ) -> Result<Vec<Placed>> {
        if let (Some(keeper), Placement::Gpu(permit)) = (&self.keeper, &mut *placement)
            && let Ok(programs) = self.programs()
            && let work = self.work(programs, on_cpu, one_phase)
            && gpu::can_keep(&work, &slices[0].unit)
        {
            match gpu::run_and_keep(permit, &work, keeper, slices, source, stats) {
                Ok(batches) => return Ok(batches.into_iter().map(Placed::Device).collect()),
                Err(stop) => drop(stop.into_cpu_reason()?),
            }
        }
        Ok(self.run(placement, slices, on_cpu, one_phase, source, stats)?.into_iter().map(Placed::Host).collect())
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
                match gpu::run(permit, &self.work(programs, on_cpu, one_phase), slices, source, stats) {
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

//! A scan's description made ready to run on slices, on a GPU where it can and else on the CPU.

use std::sync::Arc;

use arrow::array::RecordBatch;
use pagescan_protocol::work::ScanSpec;

use crate::gpu::{self, Programs, Seat};
use crate::task::slice::Slice;
use crate::{Result, Settings, Stats, cpu};

pub struct Job {
    pub spec: Arc<ScanSpec>,
    /// Or why the whole job stays on the CPU.
    pub programs: Result<Programs, String>,
}

pub enum Place<'a, 'lane> {
    Gpu(&'a mut Seat<'lane>),
    /// For this reason.
    Cpu(&'a str),
}

impl Job {
    /// `gpu` is an error that gives the reason, if no GPU is to be used.
    pub fn new(spec: Arc<ScanSpec>, gpu: Result<(), String>) -> Self {
        Self { programs: gpu.and_then(|()| Programs::generate(&spec)), spec }
    }

    /// On a GPU, `on_cpu` are the columns that it leaves to the CPU, and `one_phase` makes it read all the
    /// others before it filters.
    pub fn run(
        &self,
        place: &mut Place<'_, '_>,
        slices: &[Slice],
        on_cpu: &[(usize, String)],
        one_phase: bool,
        settings: &Settings,
        stats: &mut Stats,
    ) -> Result<Vec<RecordBatch>> {
        let reason = match (place, &self.programs) {
            (Place::Gpu(seat), Ok(programs)) => {
                match gpu::run(
                    seat,
                    &gpu::Work { spec: &self.spec, programs, on_cpu, one_phase },
                    slices,
                    settings,
                    stats,
                ) {
                    Ok(batches) => return Ok(batches),
                    Err(stop) => stop.into_cpu_reason()?,
                }
            }
            (Place::Gpu(_), Err(reason)) => reason.clone(),
            (Place::Cpu(reason), _) => (*reason).to_owned(),
        };
        cpu::run(&self.spec, slices, settings, &reason, self.programs.is_err(), stats)
    }
}

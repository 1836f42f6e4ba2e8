//! What all of a fragment's stages share: its request, its kernels, and the way back to the coordinator.

use std::cell::Cell;
use std::sync::Arc;

use futures::channel::mpsc::UnboundedSender;
use pagescan_kernels::Lane;
use pagescan_protocol::fragment::{FragmentEvent, FragmentRequest, Narrowing};
use pagescan_protocol::reads::SliceReads;
use tokio::runtime::Handle;

use super::scans::Scan;
use crate::gpu::Stop;
use crate::gpu::cache::Visit;
use crate::gpu::fragment::{Flow, Kernel, Plan, Rows, Source, Stage};
use crate::scan::Pipeline;
use crate::{Error, ErrorKind, Stats};

pub struct Context {
    pub pipeline: Arc<Pipeline>,
    pub request: FragmentRequest,
    pub plan: Plan,
    pub visit: Option<Visit>,
    pub narrowing: Arc<dyn Narrowing>,
    pub events: UnboundedSender<FragmentEvent>,
    pub runtime: Handle,
    pub has_read_pages: Cell<bool>,
    pub is_compiling: Cell<bool>,
}

impl Context {
    /// It fails once nobody listens, which ends a cancelled query.
    pub fn report(&self, scan: usize, stats: Stats, reads: Vec<SliceReads>) -> Result<(), Stop> {
        self.events.unbounded_send(FragmentEvent::Read(scan, stats, reads)).map_err(|_| cancelled())
    }

    pub fn scan(&self, number: usize, flow: &Flow) -> Scan {
        let mut scan = Scan::new(number, &self.request.scans[number], flow);
        scan.survey(&self.pipeline, self.visit.as_ref());
        scan
    }

    fn flows(&self) -> impl Iterator<Item = (&Stage, &Flow)> {
        self.plan
            .stages
            .iter()
            .flat_map(|stage| stage.scout.as_deref().into_iter().chain([stage]))
            .flat_map(|stage| stage.flows.iter().map(move |flow| (stage, flow)))
    }

    /// Starts to compile, side by side, the kernels that the fragment needs with what is cached now.
    fn compile_all(&self) {
        for (stage, flow) in self.flows() {
            let scan = if let Source::Scan(number) = flow.source { Some(self.scan(number, flow)) } else { None };
            let arrays = scan.as_ref().is_none_or(|scan| !scan.uncached.is_empty()).then_some(Rows::Arrays);
            for kernel in arrays
                .into_iter()
                .chain(scan.and_then(|scan| scan.tiles()))
                .flat_map(|rows| Kernel::new(&self.plan, stage, flow, rows, false))
            {
                self.pipeline.has_or_compiles_code(kernel.step, kernel.program.code());
            }
        }
    }

    /// Starts on the kernels that the next query of this shape is likely to need, since that may follow at once.
    fn compile_ahead(&self) -> Result<(), Stop> {
        for (stage, flow) in self.flows().filter(|_| self.visit.is_some()) {
            let (Source::Scan(number), mut stats) = (flow.source, Stats::default()) else { continue };
            let rows = self.scan(number, flow).likely_tiles(&self.pipeline, &mut stats);
            if let Some(Ok(kernel)) = rows.map(|rows| Kernel::new(&self.plan, stage, flow, rows, false)) {
                self.pipeline.has_or_compiles_code(kernel.step, kernel.program.code());
            }
            self.report(number, stats, Vec::new())?;
        }
        Ok(())
    }

    /// What this query has cached, the next of its shape will read as tiles.
    pub fn compile_for_next_time(&self) {
        if self.visit.is_some() && self.has_read_pages.get() {
            self.compile_all();
        }
    }

    pub fn kernel(
        &self,
        lane: &Lane,
        stage: &Stage,
        flow: &Flow,
        rows: Rows,
        copies_text: bool,
    ) -> Result<Kernel, Stop> {
        let kernel = Kernel::new(&self.plan, stage, flow, rows, copies_text).map_err(Stop::NeedsCpu)?;
        if lane.device().query_kernel_state(kernel.step, kernel.program.code()).is_none()
            && !self.is_compiling.replace(true)
        {
            self.compile_all();
            self.compile_ahead()?;
        }
        Ok(kernel)
    }
}

pub fn cancelled() -> Stop {
    Error::new(ErrorKind::Cancelled, "the query has ended").into()
}

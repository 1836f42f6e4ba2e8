//! Launches a flow's kernels, for one attempt at its stage.

use std::collections::BTreeMap;

use pagescan_kernels::abi::{FlowArgs, GroupTable, JoinIndex, Ptr, THREADS, Tally};
use pagescan_kernels::{Lane, MAX_BLOCKS};

use super::generate::Kernel;
use super::table::Table;
use super::target::Target;
use crate::Error;
use crate::gpu::decode::decoder::DeviceColumn;
use crate::gpu::stop::Stop;
use crate::gpu::tiles::UnitTiles;

/// The rows that a block of `flow_arrays` takes at a time.
const BLOCK_ROWS: usize = 4 * THREADS as usize;

/// It only has addresses. Whoever makes it keeps the target and the tables until every launch has ended.
#[derive(Clone)]
pub struct Launcher {
    args: FlowArgs,
    groups: Vec<GroupTable>,
    joins: Vec<JoinIndex>,
}

impl Launcher {
    /// `probed` are the tables of the flow's probes.
    pub fn new<'a>(target: &Target, probed: impl Iterator<Item = &'a Table>) -> Self {
        let joins = probed.map(|table| table.index.as_ref().expect("a stage that is probed has an index").on_device);
        Self { args: target.args, groups: target.groups.clone(), joins: joins.collect() }
    }

    /// # Safety
    /// The kernel is the flow's own for arrays, and `columns` has those that it reads, with this many rows.
    pub unsafe fn run_arrays(
        &self,
        lane: &mut Lane,
        kernel: &Kernel,
        columns: &BTreeMap<usize, DeviceColumn>,
        rows: usize,
        is_filtered: bool,
    ) -> Result<(), Stop> {
        let args = FlowArgs { rows: rows as u32, filtered: is_filtered.into(), ..self.args };
        // SAFETY: the caller's promise.
        unsafe { self.run(lane, kernel, columns, rows.div_ceil(BLOCK_ROWS), args) }
    }

    /// With a `step` above 1, it reads only one piece of the table in so many.
    ///
    /// # Safety
    /// The kernel is the flow's own, and the table is its source.
    pub unsafe fn run_table(&self, lane: &mut Lane, kernel: &Kernel, table: &Table, step: u32) -> Result<(), Stop> {
        let marks = table.index.as_ref().map_or(Ptr::NULL, |index| index.on_device.marks);
        let args = FlowArgs { source: table.rows.address(), marks, rows: table.count, step, ..self.args };
        // SAFETY: the caller's promise.
        unsafe {
            self.run(
                lane,
                kernel,
                &BTreeMap::new(),
                table.count.div_ceil(step).div_ceil(BLOCK_ROWS as u32) as usize,
                args,
            )
        }
    }

    /// # Safety
    /// The kernel is the flow's own for tiles with these planes and facts.
    pub unsafe fn run_tiles(&self, lane: &mut Lane, kernel: &Kernel, tiles: &UnitTiles, step: u32) -> Result<(), Stop> {
        let args = FlowArgs { tiles: tiles.table.upload(lane)?, step, ..self.args };
        // SAFETY: the caller's promise.
        unsafe { self.run(lane, kernel, &BTreeMap::new(), args.tiles.count.div_ceil(step) as usize, args) }
    }

    /// Waits for the kernel. It is an error if the stage has halted, so that no more is read for it.
    unsafe fn run(
        &self,
        lane: &mut Lane,
        kernel: &Kernel,
        columns: &BTreeMap<usize, DeviceColumn>,
        blocks: usize,
        mut args: FlowArgs,
    ) -> Result<(), Stop> {
        let compiled = lane.device().query_kernel(kernel.step, kernel.program.code())?;
        let mut blocks = blocks.min(MAX_BLOCKS);
        if kernel.builds_text {
            let block_bytes = (THREADS * args.scratch_room) as usize;
            blocks = blocks.min((lane.device_bytes() / 8 / block_bytes).max(1));
            args.scratch = lane.allocate(blocks * block_bytes)?;
        }
        args.slots = kernel.program.upload_slots(lane, columns)?;
        (args.joins, args.groups) = (lane.upload(&self.joins)?, lane.upload(&self.groups)?);
        // SAFETY: the source is the caller's promise, and the rest is what the flow was made with.
        let tally = unsafe {
            lane.run_flow(&compiled, blocks, args);
            lane.download(&[(args.tally, size_of::<Tally>())])?
        };
        match tally[0].typed::<Tally>()[0].halts {
            0 => Ok(()),
            _ => Err(Error::internal("a stage has halted").into()),
        }
    }
}

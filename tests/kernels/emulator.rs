//! The emulator must expose the faults that the other tests rely on it to find.

use pagescan_kernels::abi::QueryArgs;
use pagescan_kernels::emulator::{self, Options, Schedule};
use pagescan_kernels::source::QueryStep;
use pagescan_kernels::{Lane, LaneMemory, Result};

const MIRROR: &str = "DEVICE bool passes(const QueryArgs& args, u32 row, bool&) {
    SHARED u32 cells[THREADS];
    cells[row] = row + 1;
    BARRIER
    args.table[row] = cells[THREADS - 1 - row];
    return true;
}";

fn runner(schedule: Schedule) -> impl FnMut(&str) -> Result<Vec<u32>> {
    let device = emulator::device(Options { schedule, ..Options::default() }).unwrap();
    let memory = LaneMemory { device_bytes: 1 << 20, piece_bytes: 4096, separate_allocations: false };
    let mut lane = Lane::new(device.clone(), memory).unwrap();
    move |barrier| {
        let kernel = device.query_kernel(QueryStep::Filter, &MIRROR.replace("BARRIER", barrier))?;
        lane.begin()?;
        let (output, mask) = (lane.allocate(1024)?, lane.allocate(32)?);
        // SAFETY: one block writes a word for each thread.
        unsafe {
            lane.run_query(&kernel, 1, QueryArgs { table: output, mask, rows: 256, ..QueryArgs::default() });
            Ok(lane.download(&[(output, 1024)])?[0].typed().to_vec())
        }
    }
}

#[test]
fn a_missing_or_divergent_barrier_fails() {
    let mirrored: Vec<u32> = (1..=256).rev().collect();
    let mut wrong = Vec::new();
    for schedule in [Schedule::Forward, Schedule::Backward] {
        let mut run = runner(schedule);
        assert_eq!(run("__syncthreads();").unwrap(), mirrored);
        // Builds of the same text are shared, and with them what the last launch left in `cells`.
        wrong.push(run(&format!("// {schedule:?}")).unwrap());
        let divergent = run("if (threadIdx.x < 64) __syncthreads();").unwrap_err();
        assert!(divergent.to_string().contains("barrier"), "{divergent}");
    }
    assert!(!wrong.contains(&mirrored));
    assert_ne!(wrong[0], wrong[1]);
}

//! The real planner and schedule over simulated workers: `cargo bench --bench cluster`.

mod catalog;
mod simulation;

use std::error::Error;
use std::time::Duration;

use pagescan_coordinator::{Coordinator, Settings};
use rand::prelude::*;

use crate::catalog::{FILE_ROW_GROUPS, Layout};
use crate::simulation::{Fate, Planned, RATE};

/// As in the program.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SQL: &str = "select sum(x) from t";
const PIPELINES: usize = 8;
const LARGE: Layout = Layout { workers: 256, files: 100_000, copies: 2, skew: 0.0 };
const SMALL: Layout = Layout { workers: 8, files: 1000, copies: 2, skew: 0.0 };

/// Each with what befalls its first workers.
const CASES: [(&str, Layout, &[Fate]); 9] = [
    ("two copies", LARGE, &[]),
    ("one copy", Layout { copies: 1, ..LARGE }, &[]),
    ("two copies, skewed", Layout { skew: 0.5, ..LARGE }, &[]),
    ("8 ten times slower, three copies", Layout { copies: 3, ..LARGE }, &[Fate::Slow(10.0); 8]),
    ("1 ten times slower", LARGE, &[Fate::Slow(10.0)]),
    ("1 killed, 1 frozen, three copies", Layout { copies: 3, ..LARGE }, &[Fate::Killed(1.0), Fate::Frozen(2.0)]),
    ("two copies", SMALL, &[]),
    ("1 ten times slower", SMALL, &[Fate::Slow(10.0)]),
    ("1 ten times slower", Layout { workers: 3, ..SMALL }, &[Fate::Slow(10.0)]),
];

fn planning_seconds(planned: &Planned) -> f64 {
    planned.waves.iter().map(|(time, _)| *time).sum::<Duration>().as_secs_f64()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!("Planning and scheduling take their real times, and the query includes them. The workers are simulated.");
    println!("`ideal` spreads the scan evenly over sound workers. `cold` also fetches and parses every footer.");
    println!(
        "workers  row groups  cold plan s  plan s  first units s  schedule s  query s  / ideal  slowest / mean  case"
    );
    for (name, layout, troubled) in CASES {
        let workers = catalog::workers(layout, &mut StdRng::seed_from_u64(1))?;
        let workers = workers.into_iter().map(|worker| (worker, PIPELINES)).collect();
        let coordinator =
            Coordinator::with_pipelines(workers, Settings { metadata_cache: 16 << 30, ..Settings::default() })?;
        let cold = planning_seconds(&Planned::of(&coordinator, SQL).await?);
        let planned = Planned::of(&coordinator, SQL).await?;
        let (planning, first) = (planning_seconds(&planned), planned.waves[0].0.as_secs_f64());

        let bytes: u64 = planned.units().map(|unit| unit.bytes).sum();
        let fates: Vec<Fate> = (0..layout.workers).map(|at| troubled.get(at).copied().unwrap_or(Fate::Sound)).collect();
        let report = simulation::run(planned, &fates, PIPELINES, 1.0)?;
        let (scan, sound) = (report.ends.iter().copied().fold(0.0, f64::max), &report.ends[troubled.len()..]);
        println!(
            "{:>7}{:>12}{cold:>13.2}{planning:>8.2}{first:>15.3}{:>12.2}{:>9.2}{:>9.2}{:>16.2}  {name}",
            layout.workers,
            layout.files * FILE_ROW_GROUPS,
            report.scheduling.as_secs_f64(),
            report.end,
            report.end * RATE * (layout.workers * PIPELINES) as f64 / bytes as f64,
            scan * sound.len() as f64 / sound.iter().sum::<f64>(),
        );
    }
    Ok(())
}

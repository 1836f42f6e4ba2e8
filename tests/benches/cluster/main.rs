//! The real planner and schedule over simulated workers: `cargo bench --bench cluster`.

mod catalog;
mod simulation;

use std::error::Error;
use std::time::Instant;

use pagescan_coordinator::{Coordinator, Settings};
use rand::prelude::*;

use crate::catalog::{FILE_ROW_GROUPS, Layout};
use crate::simulation::{Fate, RATE};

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

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!("Planning and scheduling are real times. The scan is simulated, and `ideal` has every worker sound.");
    println!("workers  row groups  first plan s  plan s  schedule s  scan s  / ideal  slowest / mean  case");
    for (name, layout, troubled) in CASES {
        let workers = catalog::workers(layout, &mut StdRng::seed_from_u64(1))?;
        let coordinator = Coordinator::new(workers, Settings { metadata_cache: 16 << 30, ..Settings::default() })?;
        let started = Instant::now();
        coordinator.plan("select sum(x) from t").await?;
        let (first, started) = (started.elapsed().as_secs_f64(), Instant::now());
        let query = coordinator.plan("select sum(x) from t").await?;
        let (planning, assignments) = (started.elapsed().as_secs_f64(), query.assignments()?);

        let bytes: u64 = assignments.iter().map(|assignment| assignment.unit.bytes).sum();
        let fates: Vec<Fate> = (0..layout.workers).map(|at| troubled.get(at).copied().unwrap_or(Fate::Sound)).collect();
        let report = simulation::run(assignments, &fates, PIPELINES)?;
        let (scan, sound) = (report.ends.iter().copied().fold(0.0, f64::max), &report.ends[troubled.len()..]);
        println!(
            "{:>7}{:>12}{first:>14.2}{planning:>8.2}{:>12.2}{scan:>8.2}{:>9.2}{:>16.2}  {name}",
            layout.workers,
            layout.files * FILE_ROW_GROUPS,
            report.scheduling.as_secs_f64(),
            scan * RATE * (layout.workers * PIPELINES) as f64 / bytes as f64,
            scan * sound.len() as f64 / sound.iter().sum::<f64>(),
        );
    }
    Ok(())
}

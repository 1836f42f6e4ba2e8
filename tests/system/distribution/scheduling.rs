//! The schedule over simulated workers, whose clock is simulated too.

#[path = "../../benches/cluster/catalog.rs"]
mod catalog;
#[expect(dead_code, reason = "the benchmark reads the rest")]
#[path = "../../benches/cluster/simulation.rs"]
mod simulation;

use pagescan_coordinator::Coordinator;
use pagescan_error::{ErrorKind, Result};
use rand::prelude::*;

use self::catalog::Layout;
use self::simulation::{Fate, Planned};
use crate::rig::{RUNTIME, assert_mentions};

/// The simulation fails if a row is lost or repeated.
fn seconds(layout: Layout, seed: u64, fates: &[Fate], pipelines: usize) -> Result<f64> {
    let workers = catalog::workers(layout, &mut StdRng::seed_from_u64(seed)).unwrap();
    let planned = RUNTIME.block_on(Planned::of(&Coordinator::new(workers, Default::default())?, "select * from t"))?;
    assert_eq!(planned.units().count(), layout.files * catalog::FILE_ROW_GROUPS);
    Ok(simulation::run(planned, fates, pipelines, 0.0)?.end)
}

#[test]
fn every_row_comes_once_while_a_copy_lives() {
    for seed in 0..150 {
        let random = &mut StdRng::seed_from_u64(seed);
        let workers = random.random_range(1..9);
        let (files, copies) = (random.random_range(1..30), random.random_range(1..=workers));
        let mut fates: Vec<Fate> =
            (0..workers).map(|_| *[Fate::Sound, Fate::Slow(3.0), Fate::Slow(50.0)].choose(random).unwrap()).collect();
        for fate in &mut fates[1..copies] {
            let time = random.random_range(0.0..0.2);
            *fate = *[*fate, Fate::Killed(time), Fate::Frozen(time)].choose(random).unwrap();
        }
        let outcome = seconds(Layout { workers, files, copies, skew: 0.3 }, seed, &fates, random.random_range(1..4));
        assert!(outcome.is_ok(), "seed {seed}: {outcome:?}");
    }
}

#[test]
fn units_that_are_planned_late_avoid_a_worker_that_has_failed() {
    let (layout, mut fates) = (Layout { workers: 20, files: 900, copies: 2, skew: 0.3 }, [Fate::Sound; 20]);
    let workers = catalog::workers(layout, &mut StdRng::seed_from_u64(0)).unwrap();
    let coordinator = Coordinator::new(workers, Default::default()).unwrap();
    fates[0] = Fate::Killed(0.0);
    // Planning that is far faster than the scan, and far slower.
    for charge in [0.0, 1000.0] {
        let planned = RUNTIME.block_on(Planned::of(&coordinator, "select * from t")).unwrap();
        assert!(planned.waves.len() > 4);
        assert_eq!(planned.units().count(), 9000);
        simulation::run(planned, &fates, 2, charge).unwrap();
    }
}

#[test]
fn the_last_copys_loss_names_a_file() {
    let layout = Layout { workers: 3, files: 30, copies: 2, skew: 0.0 };
    let error = seconds(layout, 0, &[Fate::Killed(0.0), Fate::Frozen(0.01), Fate::Sound], 2).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WorkerLost);
    assert_mentions(error, &["t/0000"]);
}

#[test]
fn others_take_the_work_of_a_slow_worker() {
    let (layout, mut fates) = (Layout { workers: 8, files: 200, copies: 2, skew: 0.0 }, [Fate::Sound; 8]);
    let sound = seconds(layout, 0, &fates, 1).unwrap();
    fates[3] = Fate::Slow(10.0);
    let slowed = seconds(layout, 0, &fates, 1).unwrap();
    assert!(slowed < 1.3 * sound, "{slowed} against {sound}");
}

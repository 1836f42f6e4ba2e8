//! Whole queries of TPC-H.

use std::sync::Arc;

use pagescan_kernels::{Device, testing};

use super::Both;
use crate::rig::Rig;
use crate::tpch;

fn run(device: &Arc<Device>, numbers: impl Iterator<Item = i32>) {
    let both = Both::over(Rig::new(), device, &tpch::tables());
    for sql in numbers.flat_map(tpch::statements) {
        match sql.trim_start().starts_with("select") {
            true => _ = both.same_order(&sql),
            false => _ = [&both.gpu, &both.cpu].map(|client| client.query(&sql)),
        }
    }
}

/// Between them they have every kind of stage.
#[test]
fn some_on_the_emulator() {
    run(&testing::emulated(), [13, 21, 22].into_iter());
}

/// The scans of the first and the sixth do all their work themselves.
#[test]
#[ignore = "needs a GPU"]
fn all_on_a_gpu() {
    run(&testing::gpu(), (2..=22).filter(|&number| number != 6));
}

//! Ungrouped aggregates come back as partial states.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::data;
use pagescan_tests::files::{gpu_layouts, pages_of};

use crate::rig::{Rig, Truth, assert_mentions};

on_each_device!(
    only_partial_states_come_back,
    an_overflow_is_the_error_that_it_is_in_memory,
    literals_are_not_part_of_a_kernel
);

const QUERIES: &[(&str, &str)] = &[
    ("sum(dec9 * dec18)", "day >= date '1975-01-01' and dec9 between -5000000 and 0.02 and i32_r < 24"),
    ("count(*), count(text), count(flag), count(i8 > 0)", "i32_r <> 3"),
    ("sum(i8), sum(i64), sum(u8), sum(u64), sum(dec30), sum(finite)", "true"),
    ("sum(dec9 * (1 - dec9)), sum(dec9 + dec30), sum(dec18 * dec9 - dec9)", "flag"),
    ("sum(i32 * i32), sum(i8 - i8 * i8), sum(u32 + u32), sum(i64 * i16), sum(finite * finite - i8)", "id >= 1234"),
    ("sum(f32 * f32), count(f32)", "f32 between -50 and 50"),
    ("min(i8), max(u64), min(dec30), max(day), min(moment), sum(length(text))", "word_r <> 'a'"),
    ("count(*), sum(i32), sum(finite), min(day)", "i32_r = 7 and id in (0, 1, 2, 3) and i32 = 4"),
    ("count(*), sum(dec9)", "id < 0"),
];

fn only_partial_states_come_back(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), data::every_type(8000, 13));
    for (at, (name, properties)) in gpu_layouts().into_iter().enumerate() {
        rig.write(&format!("t/{name}"), &batch.slice(at * 2000, 2000), properties);
    }
    let (gpu, cpu, truth) = (rig.engine(Some(&device)), rig.engine(None), Truth::of(&[("t", &batch)]));
    for (aggregates, filter) in QUERIES {
        let sql = format!("select {aggregates} from t where {filter}");
        assert!(cpu.agrees(&truth, &sql).rows_returned <= 4, "{sql}");
        let stats = gpu.agrees(&truth, &sql);
        assert!(stats.rows_returned <= 4 && stats.pages_decoded_cpu == 0, "{sql}: {stats:?}");
    }
}

fn an_overflow_is_the_error_that_it_is_in_memory(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), data::every_type(2000, 14));
    rig.write("t", &batch, pages_of(500));
    for engine in [rig.engine(None), rig.engine(Some(&device))] {
        assert_mentions(engine.error("select sum(dec30 * dec30) from t"), &["verflow"]);
        // Rows that the filter drops cannot overflow.
        engine.agrees(&Truth::of(&[("t", &batch)]), "select sum(dec30 * dec30) from t where dec30 between -1 and 1");
    }
}

fn literals_are_not_part_of_a_kernel(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), data::every_type(2000, 15));
    rig.write("t", &batch, pages_of(500));
    let (engine, truth) = (rig.engine(Some(&device)), Truth::of(&[("t", &batch)]));
    for text in ["a", "\"); } #error", "\\", "*/ \n", &"long".repeat(9000)] {
        let stats = engine.agrees(&truth, &format!("select count(*) from t where word_r <= '{text}' or i32_r = 2"));
        assert_eq!(stats.pages_decoded_cpu, 0);
    }
}

#[test]
fn other_aggregates_stay_with_the_engine() {
    let (rig, batch) = (Rig::new(), data::every_type(3000, 16));
    rig.write("t", &batch, pages_of(500));
    let (engine, truth) = (rig.engine(None), Truth::of(&[("t", &batch)]));
    for aggregates in [
        "count(distinct i8), sum(i8)",
        "sum(i8) filter (where flag)",
        "avg(dec9), count(*)",
        "max(text), sum(i32_r / 3)",
    ] {
        assert_eq!(engine.agrees(&truth, &format!("select {aggregates} from t")).rows_returned, 3000);
    }
    engine.agrees(&truth, "select sum(id), count(*) from (select id from t limit 10)");
    engine.agrees(&truth, "select flag, count(*), sum(i8) from t group by rollup (flag)");
}

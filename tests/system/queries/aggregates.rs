//! Aggregates come back as partial states.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use pagescan_kernels::emulator::Options;
use pagescan_kernels::{Device, on_each_device, testing};
use pagescan_tests::files::{gpu_layouts, pages_of};
use pagescan_tests::tables;

use crate::rig::{Client, Rig, Truth, assert_mentions};

on_each_device!(
    a_group_orders_floats_as_a_whole_table_does,
    only_partial_states_come_back,
    groups_are_aggregated_from_one_to_one_for_each_row,
    only_rows_that_reach_a_division_can_fail_it,
    an_overflow_is_the_error_that_it_is_in_memory,
    any_text_can_be_a_literal
);

const QUERIES: &[(&str, &str)] = &[
    ("sum(dec9 * dec18)", "day >= date '1975-01-01' and dec9 between -5000000 and 0.02 and i32_r < 24"),
    ("count(*), count(text), count(flag), count(i8 > 0)", "i32_r <> 3"),
    ("sum(i8), sum(i64::decimal(38, 0)), sum(u8), sum(u32), sum(u64::decimal(38, 0)), sum(dec30), sum(finite)", "true"),
    ("sum(dec9 * (1 - dec9)), sum(dec9 + dec30), sum(dec18 * dec9 - dec9)", "flag"),
    (
        "sum(i32_r * i32_r), sum(i32_r - i8 * i32_r), sum(u32 + id), sum(id * i16), sum(finite * finite - i8)",
        "id >= 1234",
    ),
    ("sum(f32 * f32), count(f32)", "f32 between -50 and 50"),
    ("min(i8), max(u64), min(dec30), max(day), min(moment), sum(length(text))", "word_r <> 'a'"),
    ("count(*), sum(i32), sum(finite), min(day)", "i32_r = 7 and id in (0, 1, 2, 3) and i32 = 4"),
    ("count(*), sum(dec9)", "id < 0"),
    ("avg(dec9), avg(finite), avg(i8), min(f64), max(f64), min(f32), max(f32), max(finite)", "i32_r * 2 - 7 > i8"),
    ("avg(dec18), min(f64)", "i32_r + i8 > 1000"),
    (
        "sum(i8) filter (where flag), count(*) filter (where text like '%a%'), sum(i32_r / 3), sum(i64 % -7)",
        "id % 3 <> 1",
    ),
    (
        "sum(dec9 / 7), sum(dec18 % dec30) filter (where dec30 <> 0), max(finite / 4)",
        "dec9 * dec9 > dec18 or finite * 2 < 7",
    ),
    (
        "sum(case when flag then dec9 when i8 > 0 then dec9 * 2 end), count(case word_r when 'a' then text else 'b' end)",
        "case when text like '%1' then i8 > 0 when i16 < 0 then null else length(text) > 4 end",
    ),
];

fn only_partial_states_come_back(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::every_type(8000, 13));
    for (at, (name, properties)) in gpu_layouts().into_iter().enumerate() {
        rig.write(&format!("t/{name}"), &batch.slice(at * 2000, 2000), properties);
    }
    let (gpu, cpu, truth) = (rig.client(Some(&device)), rig.client(None), Truth::of(&[("t", &batch)]));
    for (aggregates, filter) in QUERIES {
        let sql = format!("select {aggregates} from t where {filter}");
        assert!(cpu.agrees(&truth, &sql).rows_returned <= 4, "{sql}");
        let stats = gpu.agrees(&truth, &sql);
        assert!(stats.rows_returned <= 4 && stats.pages_decoded_cpu == 0, "{sql}: {stats:?}");
    }
}

fn groups_are_aggregated_from_one_to_one_for_each_row(device: Arc<Device>) {
    const ALL: &str = "count(*), count(i8), sum(i32), sum(dec30), sum(finite), avg(dec9), min(i64), max(u64), min(u64), \
                       max(dec18), min(finite), max(day)";
    let (mut rig, batch) = (Rig::new(), tables::every_type(6000, 17));
    for (at, (name, properties)) in gpu_layouts().into_iter().enumerate() {
        rig.write(&format!("t/part={}/{name}", at % 2), &batch.slice(at * 1500, 1500), properties);
    }
    let parts = Arc::new(Int64Array::from_iter_values((0..6000).map(|row| row / 1500 % 2))) as ArrayRef;
    let columns = batch
        .schema()
        .fields()
        .iter()
        .map(|field| field.name().clone())
        .zip(batch.columns().to_vec())
        .collect::<Vec<_>>();
    let whole = RecordBatch::try_from_iter(columns.into_iter().chain([("part".to_owned(), parts)])).unwrap();
    let (cpu, truth) = (rig.client(None), Truth::of(&[("t", &whole)]));
    let cases = [
        ("flag", ALL, "true", 3),
        ("i32_r", ALL, "true", 41),
        ("id", ALL, "true", 6000),
        (
            "word_r, flag_r",
            "sum(dec9 * (1 - dec9)), min(dec30) filter (where dec30 between -1 and 1)",
            "i8 > 0 and id > 70",
            16,
        ),
        ("text", "count(*)", "i32_r = 7", 6000),
        ("part, fixed", "avg(i32)", "flag", 20),
        ("f64, dec30, u64, bytes, moment", "count(*)", "i16 <> 0", 6000),
        ("i32_r % 4, case when i8 > 0 then 'up' else 'down' end", "max(i8)", "true", 8),
        ("flag", "count(*)", "i32_r + i8 > 1000", 0),
    ];
    for (at, (keys, aggregates, filter, most_groups)) in cases.into_iter().enumerate() {
        rig.memory.separate_allocations = at % 2 == 0;
        let sql = format!("select {keys}, {aggregates} from t where {filter} group by {keys}");
        assert!(cpu.agrees(&truth, &sql).rows_returned <= 4 * most_groups, "{sql}");
        let stats = rig.client(Some(&device)).agrees(&truth, &sql);
        assert!(stats.rows_returned <= 4 * most_groups && stats.pages_decoded_cpu == 0, "{sql}: {stats:?}");
    }
    let gpu = rig.client(Some(&device));
    assert!(gpu.agrees(&truth, "select distinct word_r from t").rows_returned <= 4 * 8);
    // Atomics hold no least value of over 64 bits.
    assert!(gpu.agrees(&truth, "select i32_r, min(dec30) from t group by 1").pages_decoded_cpu > 0);
}

fn a_group_orders_floats_as_a_whole_table_does(device: Arc<Device>) {
    let rig = Rig::new();
    let files =
        [("t/a", [1, 1, 2], [f64::NAN, 100.0, f64::NEG_INFINITY]), ("t/b", [1, 3, 3], [5.0, -f64::NAN, f64::INFINITY])];
    for (name, keys, values) in files {
        let columns: [(&str, ArrayRef); 2] =
            [("k", Arc::new(Int64Array::from(keys.to_vec()))), ("x", Arc::new(Float64Array::from(values.to_vec())))];
        rig.write(name, &RecordBatch::try_from_iter(columns).unwrap(), pages_of(10));
    }
    let staged = Client::over((0..2).map(|_| rig.served(None, |worker| worker)).collect());
    for client in [rig.client(None), rig.client(Some(&device)), staged] {
        for from in ["t", "t join (select distinct k from t) as keys using (k)"] {
            let (found, _) = client.query(&format!("select min(x), max(x) from {from} group by k order by k"));
            assert_eq!(found, [["5.0", "NaN"], ["-inf", "-inf"], ["NaN", "inf"]]);
        }
    }
}

fn only_rows_that_reach_a_division_can_fail_it(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::every_type(2000, 18));
    rig.write("t", &batch, pages_of(500));
    let truth = Truth::of(&[("t", &batch)]);
    let guarded = "select sum(case when i32_r <> 0 then i32 / i32_r else 0 end), sum(case when dec9 = 0 then 1 else dec18 / dec9 end) from t";
    for device in [None, Some(&device)] {
        let client = rig.client(device);
        let stats = client.agrees(&truth, guarded);
        assert_eq!((stats.rows_returned, stats.pages_decoded_gpu > 0), (1, device.is_some()));
        assert_mentions(client.error("select sum(i32 / i32_r) from t"), &["by zero"]);
        assert_mentions(client.error("select flag, sum(dec18 / dec9) from t group by 1"), &["by zero"]);
        // Infinity less itself is a NaN whose sign is the processor's choice.
        client.agrees(&truth, "select count(*), max(f64 - f64) from t where f64 - f64 < 1");
    }
}

fn an_overflow_is_the_error_that_it_is_in_memory(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::every_type(2000, 14));
    rig.write("t", &batch, pages_of(500));
    for client in [rig.client(None), rig.client(Some(&device))] {
        assert_mentions(client.error("select sum(dec30 * dec30) from t"), &["verflow"]);
        // Rows that the filter drops cannot overflow.
        client.agrees(&Truth::of(&[("t", &batch)]), "select sum(dec30 * dec30) from t where dec30 between -1 and 1");
    }
}

fn any_text_can_be_a_literal(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::every_type(2000, 15));
    rig.write("t", &batch, pages_of(500));
    let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
    for text in ["a", "\"); } #error", "\\", "*/ \n", &"long".repeat(9000)] {
        let stats = client.agrees(&truth, &format!("select count(*) from t where word_r <= '{text}' or i32_r = 2"));
        assert_eq!(stats.pages_decoded_cpu, 0);
    }
}

#[test]
fn literals_are_not_part_of_a_kernel() {
    static COMPILATIONS: AtomicU64 = AtomicU64::new(0);
    let device = testing::emulated_with(Options { compilations: Some(&COMPILATIONS), ..Options::default() });
    let (rig, batch) = (Rig::new(), tables::every_type(2000, 15));
    // Whether a dictionary is probed, by a kernel of its own, may depend on the literals.
    rig.write("t", &batch, pages_of(500).set_dictionary_enabled(false));
    let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
    let compilations = |sql: String| {
        COMPILATIONS.store(0, Relaxed);
        let stats = client.agrees(&truth, &sql);
        assert!(stats.pages_decoded_gpu > 0 && stats.pages_decoded_cpu == 0, "{sql}: {stats:?}");
        COMPILATIONS.load(Relaxed)
    };
    let shapes = [
        "select count(*) from t where word_r <= 'b#' or text like '%a#%' or i32_r in (#, 1#, 2#, 3#, 40)",
        "select sum(id * # + #) from t where id > #00 or finite < #.5 or dec9 > -#.25 or day > date '197#-01-01'",
    ];
    for shape in shapes {
        let counts = ["2", "5", "7"].map(|digit| compilations(shape.replace('#', digit)));
        assert_eq!(counts, [1, 0, 0], "{shape}");
    }
}

#[test]
fn other_aggregates_stay_with_datafusion() {
    let (rig, batch) = (Rig::new(), tables::every_type(3000, 16));
    rig.write("t", &batch, pages_of(500));
    let (client, truth) = (rig.client(None), Truth::of(&[("t", &batch)]));
    for aggregates in
        ["count(distinct i8), count(distinct i16)", "avg(dec30), count(*)", "max(text), sum(i8)", "sum(abs(i32_r))"]
    {
        assert_eq!(client.agrees(&truth, &format!("select {aggregates} from t")).rows_returned, 3000);
    }
    client.agrees(&truth, "select sum(id), count(*) from (select id from t limit 10)");
    client.agrees(&truth, "select flag, count(*), sum(i8) from t group by rollup (flag)");
}

#[test]
fn few_groups_are_merged_on_one_thread_and_many_on_all() {
    let rig = Rig::new();
    let numbers = |of: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((0..100_000).map(of))) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("id", numbers(|row| row)), ("kind", numbers(|row| row % 5))]).unwrap();
    rig.write("t", &batch, pages_of(10_000));
    let client = rig.client(None);
    let is_spread = |keys: &str| {
        let plan = client.query(&format!("explain select {keys}, count(*) from t group by {keys}")).0.concat().concat();
        plan.contains("FinalPartitioned")
    };
    assert_eq!(["kind", "kind % 2", "id", "kind, id"].map(is_spread), [false, false, true, true]);
}

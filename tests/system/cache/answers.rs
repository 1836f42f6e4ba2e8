//! Answers are the same with the cache off, cold, warm, partly filled, and evicting under several queries at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, IntervalUnit};
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::files::{gpu_layouts, pages_of};
use pagescan_tests::{footer, random, tables};
use rand::prelude::*;

use super::{let_files_settle, rig};
use crate::rig::{Client, Rig, Truth, assert_mentions, column};

on_each_device!(
    off_cold_and_warm,
    partly_filled,
    evicting_under_several_queries,
    every_layout_comes_back_as_it_was_stored,
    types_that_only_the_host_converts,
    files_that_differ_in_their_columns,
    nested_columns_are_read_beside_cached_ones,
    groups_beyond_the_table_and_rows_beyond_the_list,
    an_overflow_is_still_an_error,
    arithmetic_at_the_ends_of_the_small_numbers,
    rows_by_position_and_limits,
);

const ROWS: usize = 12_000;

const QUERIES: &[&str] = &[
    "select * from t",
    "select * from t where i32_r = 7 and id % 3 <> 0",
    "select id, text, fixed, dec18, part from t where id between 2990 and 3010 or id = 11999",
    "select id from t where text like '%1' and i8 > 100",
    "select count(*), sum(dec9 * dec18), sum(dec30), min(i8), max(u64), max(u32), min(moment), min(f64), max(f32), \
     sum(finite), sum(length(text)), sum(length(word_r)), count(bytes) from t where day >= date '1975-01-01' or flag",
    "select count(*), sum(i16), max(u8) from t where id >= 4100 and id < 9000 and part = 'odd'",
    "select count(*), sum(i16) from t where i32_r + i8 > 1000",
    "select word_r, flag, count(*), sum(dec9 * (1 - dec9)), avg(finite), min(i64), max(u64) from t where i8 < 100 group by 1, 2",
    "select text, part, count(*), sum(i32) from t group by 1, 2",
    "select f32, dec30, u64, fixed, bytes, clock, count(*) from t where i32_r < 3 group by 1, 2, 3, 4, 5, 6",
    "select distinct i32_r % 4, case when i8 > 0 then 'up' else 'down' end from t",
];

/// Four files of different layouts in two partitions. The second has three segments.
fn write_table(rig: &Rig) -> Truth {
    let batch = tables::every_type(ROWS, 71);
    let part = |file: usize| ["even", "odd"][file % 2];
    for (at, (name, properties)) in gpu_layouts().into_iter().enumerate() {
        let path = format!("t/part={}/{name}", part(at));
        let properties = properties.set_max_row_group_row_count(Some(if at == 2 { 1100 } else { ROWS }));
        rig.write(&path, &batch.slice(at * ROWS / 4, ROWS / 4), properties);
        if at == 1 {
            footer::set_row_group_bytes(&rig.path(&path), 1 << 40);
        }
    }
    let_files_settle();
    let parts = StringArray::from_iter_values((0..ROWS).map(|row| part(row / (ROWS / 4))));
    Truth::of(&[("t", &with_column(&batch, "part", Arc::new(parts)))])
}

fn with_column(batch: &RecordBatch, name: &str, array: ArrayRef) -> RecordBatch {
    let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
    nullable(names.zip(batch.columns().to_vec()).chain([(name, array)]))
}

fn nullable<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true))).unwrap()
}

fn off_cold_and_warm(device: Arc<Device>) {
    let mut rig = rig(Some(0));
    let (truth, off) = (write_table(&rig), rig.client(Some(&device)));
    rig.settings.gpu_cache = Some(8 << 20);
    let warm = rig.client(Some(&device));
    let filled = warm.agrees(&truth, "select * from t");
    assert_eq!((filled.gpu_cache_hits, filled.gpu_cache_misses), (0, 26 * 8), "each column of each segment");
    for sql in QUERIES {
        let stats = off.agrees(&truth, sql);
        assert_eq!((stats.gpu_cache_hits, stats.gpu_cache_misses, stats.gpu_cache_bytes), (0, 0, 0), "{sql}");

        let cold = rig.client(Some(&device));
        let (first, second) = (cold.agrees(&truth, sql), cold.agrees(&truth, sql));
        assert!(first.gpu_cache_hits == 0 && first.gpu_cache_misses > 0, "{sql}: {first:?}");
        assert!(second.gpu_cache_hits > 0 && second.pages_read < first.pages_read, "{sql}: {second:?}");

        let stats = warm.agrees(&truth, sql);
        assert_eq!((stats.pages_read, stats.dictionaries_read, stats.gpu_cache_misses), (0, 0, 0), "{sql}: {stats:?}");
        assert_eq!(stats.gpu_cache_bytes, filled.gpu_cache_bytes, "only table data is kept: {sql}");
        if sql.contains("count(*)") {
            assert_eq!(stats.rows_returned, truth.query(sql).len() as u64, "one launch takes all files: {sql}");
        }
    }
}

fn partly_filled(device: Arc<Device>) {
    let rig = rig(Some(8 << 20));
    let truth = write_table(&rig);
    for sql in QUERIES {
        let client = rig.client(Some(&device));
        client.query("select id, i8, i32_r, text, day, flag from t");
        client.query("select * from t where part = 'odd'");
        let stats = client.agrees(&truth, sql);
        assert!(stats.gpu_cache_hits > 0, "{sql}: {stats:?}");
        client.agrees(&truth, sql);
    }
}

fn evicting_under_several_queries(device: Arc<Device>) {
    const LIMIT: u64 = 200 << 10;
    let rig = rig(Some(LIMIT));
    let (truth, client) = (write_table(&rig), rig.client(Some(&device)));
    let idle = "select i16, i32, i64, u32, u64, clock, moment, dec18, f64 from t";
    let held = [(); 3].map(|()| client.agrees(&truth, idle).gpu_cache_hits)[2];
    let run = |seed: u64| {
        let (mut queries, mut all) = (QUERIES[2..].repeat(2), pagescan_worker::Stats::default());
        queries.shuffle(&mut StdRng::seed_from_u64(seed));
        queries.iter().for_each(|sql| all.add(&client.agrees(&truth, sql)));
        all
    };
    std::thread::scope(|scope| {
        for thread in [0, 1, 2].map(|seed| scope.spawn(move || run(seed))) {
            let all = thread.join().unwrap();
            assert!(all.gpu_cache_hits > 0 && all.gpu_cache_misses > 0, "{all:?}");
            assert!((LIMIT / 2..=LIMIT).contains(&all.gpu_cache_bytes), "{all:?}");
        }
    });
    assert!(client.agrees(&truth, idle).gpu_cache_hits < held, "nothing was evicted");
}

fn every_layout_comes_back_as_it_was_stored(device: Arc<Device>) {
    for seed in 0..3 {
        let (rig, batch) = (rig(Some(8 << 20)), tables::every_type(2500, seed));
        rig.write(
            "t",
            &batch,
            random::layout(&mut StdRng::seed_from_u64(seed), &batch.schema(), &random::every_codec()),
        );
        let_files_settle();
        let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
        let read = [(); 2].map(|()| client.agrees(&truth, "select * from t").pages_read);
        assert!(read[0] > 0 && read[1] == 0, "{read:?}");
    }
}

fn types_that_only_the_host_converts(device: Arc<Device>) {
    let (rig, source) = (rig(Some(8 << 20)), tables::every_type(2000, 5));
    let converted = |name: &str, to: DataType| cast(source.column_by_name(name).unwrap(), &to).unwrap();
    let batch = nullable([
        ("wide", converted("dec30", DataType::Decimal256(60, 2))),
        ("small", converted("i16", DataType::Decimal256(9, 0))),
        ("months", converted("i32", DataType::Interval(IntervalUnit::YearMonth))),
        ("nothing", new_null_array(&DataType::Null, 2000)),
        ("id", converted("id", DataType::Int64)),
    ]);
    rig.write("t", &batch, pages_of(700));
    let_files_settle();
    let client = rig.client(Some(&device));
    for (at, sql) in
        ["select * from t", "select * from t", "select * from t where id % 500 = 7"].into_iter().enumerate()
    {
        let (rows, stats) = client.query(sql);
        assert_eq!((rows, stats.pages_read > 0), (rig.client(None).query(sql).0, at == 0), "{sql}: {stats:?}");
    }
}

fn files_that_differ_in_their_columns(device: Arc<Device>) {
    let (rig, source) = (rig(Some(8 << 20)), tables::every_type(3000, 9));
    let of = |name: &str| source.column_by_name(name).unwrap().clone();
    let narrow = nullable([("n", of("u32")), ("d", of("dec9"))]);
    let wide = nullable([("n", of("i64")), ("d", of("dec30")), ("text", of("text"))]);
    rig.write("t/narrow", &narrow, pages_of(1000));
    rig.write("t/wide", &wide, pages_of(1000));
    let_files_settle();
    let widened = |at: usize| cast(narrow.column(at), wide.column(at).data_type()).unwrap();
    let widened =
        RecordBatch::try_new(wide.schema(), vec![widened(0), widened(1), new_null_array(&DataType::Utf8, 3000)]);
    let truth = Truth::of(&[("t", &concat_batches(&wide.schema(), [&widened.unwrap(), &wide]).unwrap())]);
    let client = rig.client(Some(&device));
    client.agrees(&truth, "select * from t");
    for sql in [
        "select * from t",
        "select * from t where n between 1 and 3 and text is null",
        "select text, sum(d), max(n) from t where n > 0 group by 1",
    ] {
        assert_eq!(client.agrees(&truth, sql).pages_read, 0, "{sql}");
    }
    // Alone, the file has its own types.
    let alone = Truth::of(&[("t/narrow", &narrow)]);
    for _ in 0..2 {
        client.agrees(&alone, r#"select * from "t/narrow""#);
    }
}

fn nested_columns_are_read_beside_cached_ones(device: Arc<Device>) {
    let (rig, batch) = (rig(Some(8 << 20)), tables::nested(4000));
    rig.write("t", &batch, pages_of(200));
    let_files_settle();
    let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
    let sql = "select * from t where id % 1999 = 7";
    let [first, second] = [(); 2].map(|()| client.agrees(&truth, sql));
    assert_eq!((first.pages_read - second.pages_read, second.gpu_cache_hits > 0), (20, true), "{second:?}");
    let sql = "select sum(point['x']), count(point['x']) from t";
    assert_eq!([(); 2].map(|()| client.agrees(&truth, sql).pages_read), [20, 0]);
}

fn groups_beyond_the_table_and_rows_beyond_the_list(device: Arc<Device>) {
    let mut rig = rig(Some(8 << 20));
    // So small a lane has room for about 10,000 groups, or 65,000 rows.
    (rig.memory.device_bytes, rig.memory.separate_allocations) = (1 << 20, false);
    let batch = column("id", Int64Array::from_iter_values(0..80_000));
    rig.write("t", &batch, pages_of(1000).set_max_row_group_row_count(Some(10_000)));
    let_files_settle();
    // A worker in the coordinator's process would try a fragment first.
    let (client, truth) = (Client::over(vec![rig.served(Some(&device), |worker| worker)]), Truth::of(&[("t", &batch)]));
    client.query("select * from t");
    for sql in [
        "select id % 30000, count(*) from t group by 1",
        "select id % 3000, count(*) from t group by 1",
        "select id from t where id / 10000 <> 3",
        "select id from t where id / 10000 <> 3 limit 80000",
    ] {
        let stats = client.agrees(&truth, sql);
        assert_eq!((stats.pages_read, stats.row_groups_read), (0, 8), "{sql}: {stats:?}");
    }
}

fn an_overflow_is_still_an_error(device: Arc<Device>) {
    let rig = rig(Some(8 << 20));
    rig.write("t", &column("x", Int64Array::from(vec![i64::MAX, 1, 0])), pages_of(10));
    let_files_settle();
    let client = rig.client(Some(&device));
    assert_eq!([(); 2].map(|()| client.query("select * from t").1.gpu_cache_hits), [0, 1]);
    for sql in ["select sum(x) from t", "select max(x + 1) from t", "select x from t where x * 2 > 0"] {
        assert_mentions(client.error(sql).to_lowercase(), &["overflow"]);
    }
    assert_mentions(client.error("select 7 / x, count(*) from t group by 1").to_lowercase(), &["zero"]);
}

/// Kernels for small numbers compute in fewer bits, and check less.
fn arithmetic_at_the_ends_of_the_small_numbers(device: Arc<Device>) {
    let rig = rig(Some(8 << 20));
    let client = rig.client(Some(&device));
    for (table, most) in [("small", 1_i64 << 30), ("large", (1 << 30) + 1)] {
        let ends = |period: usize| {
            Int64Array::from_iter_values(
                (0..3000_usize).map(|row| if (row / period).is_multiple_of(2) { -most } else { most - 1 }),
            )
        };
        let decimal = |period| cast(&ends(period), &DataType::Decimal128(12, 0)).unwrap();
        let batch = nullable([
            ("a", Arc::new(ends(1)) as _),
            ("b", Arc::new(ends(2)) as _),
            ("c", decimal(4)),
            ("d", decimal(8)),
        ]);
        rig.write(table, &batch, pages_of(1000));
        let_files_settle();
        client.query(&format!("select * from {table}"));
        let aggregates = "sum(a), sum(a + b), min(a - b), max(a * b), min(a * (a + b)), max((a + b) * (a + b)), \
                          sum(c * d), sum(c * (d + 0.5) * c), sum((c - 1073741824) * (d + 1073741823)), count(c)";
        for sql in
            [format!("select {aggregates} from {table}"), format!("select a + b, {aggregates} from {table} group by 1")]
        {
            let (mut expected, (mut actual, stats)) = (rig.client(None).query(&sql).0, client.query(&sql));
            expected.sort();
            actual.sort();
            assert_eq!((actual, stats.pages_read), (expected, 0), "{sql}");
        }
        assert_mentions(client.error(&format!("select max(a * b * a) from {table}")).to_lowercase(), &["overflow"]);
    }
}

fn rows_by_position_and_limits(device: Arc<Device>) {
    let rig = rig(Some(8 << 20));
    write_table(&rig);
    let (client, cpu) = (rig.client(Some(&device)), rig.client(None));
    client.query("select * from t");
    let job = r#"{"location": "t", "rows": [11999, 7, 7, 6000, 2999, 3000, 7024]}"#;
    let (rows, stats) = client.job(job);
    assert_eq!((rows, stats.pages_read), (cpu.job(job).0, 0));
    for sql in ["select * from t limit 3100", "select * from t where id % 7 > 0 limit 10"] {
        let (rows, stats) = client.query(sql);
        assert_eq!((rows, stats.pages_read), (cpu.query(sql).0, 0), "{sql}");
        assert!(stats.row_groups_read <= 2, "{sql}: {stats:?}");
    }
}

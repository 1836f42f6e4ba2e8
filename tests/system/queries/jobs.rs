//! Rows by position, and the values of filters. `tests/clients/` has the rest of what jobs do.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::take_record_batch;
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::files::pages_of;
use pagescan_tests::random;
use pagescan_worker::internal::inspect;
use rand::prelude::*;

use crate::rig::{RUNTIME, Rig, Truth, assert_mentions, column};

on_each_device!(any_rows_of_any_table_come_in_the_order_asked, only_the_pages_of_the_rows_are_read);

fn job(positions: &[u64]) -> String {
    format!(r#"{{"location": "t", "rows": {positions:?}}}"#)
}

fn any_rows_of_any_table_come_in_the_order_asked(device: Arc<Device>) {
    for seed in 0..8 {
        let (rig, random) = (Rig::new(), &mut StdRng::seed_from_u64(seed));
        let batch = random::table(random, 1500, 4);
        for (name, start) in [("t/a", 0), ("t/b", 750)] {
            let properties = random::layout(random, &batch.schema(), &random::every_codec());
            rig.write(name, &batch.slice(start, 750), properties.set_max_row_group_row_count(Some(400)));
        }
        let count = *[1, 20, 600].choose(random).unwrap();
        let positions = Vec::from_iter((0..count).map(|_| random.random_range(0..1500)).chain(740..760));
        let taken = take_record_batch(&batch, &UInt64Array::from(positions.clone())).unwrap();
        let expected = Truth::of(&[("t", &taken)]).query("select * from t");
        for device in [None, Some(&device)] {
            let (rows, stats) = rig.client(device).job(&job(&positions));
            assert!(rows == expected, "seed {seed}");
            assert_eq!(stats.pages_decoded_cpu == 0, device.is_some(), "seed {seed}: {stats:?}");
        }
    }
}

fn only_the_pages_of_the_rows_are_read(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), column("id", Int64Array::from_iter_values(0..100_000)));
    rig.write("t", &batch, pages_of(1000).set_dictionary_enabled(false).set_max_row_group_row_count(Some(50_000)));
    let groups = inspect(&rig.settings, rig.path("t").to_str().unwrap(), None, None).unwrap().row_groups;
    let positions = [99_999, 0, 20_500, 999, 20_500, 70_000];
    let pages = BTreeSet::from(positions.map(|row| row as usize / 1000));
    let bytes: u64 = pages.iter().map(|page| groups[page / 50].columns[0].pages[page % 50].bytes.length).sum();
    for device in [None, Some(&device)] {
        let (rows, stats) = rig.client(device).job(&job(&positions));
        assert_eq!(rows.concat(), positions.map(|row| row.to_string()));
        assert_eq!((stats.pages_read, stats.bytes_read - stats.metadata_bytes_read), (4, bytes), "{stats:?}");
    }
}

/// Two rows, with `id` 0 and 1.
fn values() -> Rig {
    let columns: [(&str, ArrayRef); 8] = [
        ("id", Arc::new(Int64Array::from(vec![0, 1]))),
        ("price", Arc::new(Decimal128Array::from(vec![415, 765_432_109]).with_precision_and_scale(38, 2).unwrap())),
        ("single", Arc::new(Float32Array::from(vec![4.15, 0.1]))),
        ("big", Arc::new(Int64Array::from(vec![1 << 53, (1 << 53) + 1]))),
        ("day", Arc::new(Date32Array::from(vec![1, 2_932_896]))),
        ("until", Arc::new(TimestampMicrosecondArray::from(vec![0, 253_402_214_400_000_000]))),
        ("fine", Arc::new(TimestampNanosecondArray::from(vec![0, 1]))),
        ("clock", Arc::new(Time32MillisecondArray::from(vec![3_600_000, 3_600_001]))),
    ];
    let rig = Rig::new();
    rig.write("t", &RecordBatch::try_from_iter(columns).unwrap(), pages_of(1));
    rig
}

fn filtered(column: &str, op: &str, value: &str) -> String {
    let filter = format!(r#"{{"column": "{column}", "op": "{op}", "value": {value}}}"#);
    format!(r#"{{"location": "t", "columns": ["id"], "filter": {filter}, "limit": 100.0}}"#)
}

#[test]
fn a_filters_values_mean_what_was_written() {
    let rig = values();
    let client = rig.client(None);
    for (column, op, value, ids) in [
        ("price", "=", "4.15", "0"),
        ("price", "in", "[7654321.09, 4.151]", "1"),
        ("price", ">", "4.1499999999999999999999999999999999999999", "01"),
        ("single", "=", "4.15", "0"),
        ("single", "<=", "0.1", "1"),
        ("big", "=", "9007199254740993", "1"),
        ("big", "=", "9007199254740993.0", "1"),
        ("big", "in", "[9007199254740993, 0.5, 1e300]", "1"),
        ("big", "between", "[9007199254740992.5, 1e300]", "1"),
        ("day", "=", r#""9999-12-31""#, "1"),
        ("day", "<", r#""1970-01-02T12:00:00""#, "0"),
        ("until", "=", r#""9999-12-31""#, "1"),
        ("until", "in", r#"["9999-12-31T00:00:00", "1970-01-01T00:00:00.000000001"]"#, "1"),
        ("fine", "between", r#"["1970-01-01T00:00:00.000000001", "9999-12-31"]"#, "1"),
        ("clock", ">=", r#""01:00:00.0005""#, "1"),
    ] {
        assert_eq!(client.job(&filtered(column, op, value)).0.concat().concat(), ids, "{column} {op} {value}");
    }
}

#[test]
fn a_bad_value_is_named_with_its_key_or_column() {
    let rig = values();
    let client = rig.client(None);
    let error = |job: &str| RUNTIME.block_on(client.0.plan_job(job)).err().unwrap();
    assert_mentions(error("{\"location\": \"t\",\n\"limit\": 100.5}"), &["`limit`", "100.5", "a whole number"]);
    assert_mentions(error(r#"{"files": [{"file": "t", "rows": [0, "1"]}]}"#), &["`rows`", "a whole number"]);
    assert_mentions(error(r#"{"location": "t", "columns": {"id": 1}}"#), &["`columns`"]);
    assert_mentions(error(&filtered("day", "=", r#""02/01/2026""#)), &["column day", "02/01/2026", "2026-01-31"]);
    assert_mentions(error(&filtered("until", "in", "[1700000000]")), &["column until", "2026-01-31T14:30:00"]);
    assert_mentions(error(&filtered("clock", "<", r#""noon""#)), &["column clock", "14:30:00"]);
}

//! Pruning reads what it must, and no more.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray, UInt32Array};
use pagescan_tests::files::{pages_of, without_index};
use parquet::file::properties::EnabledStatistics;

use crate::rig::{Rig, Truth};

/// Four row groups of ten pages of a hundred rows, in which every column rises.
fn sorted() -> RecordBatch {
    let rows = || 0..4000_i32;
    let columns: [(&str, ArrayRef); 5] = [
        ("id", Arc::new(Int64Array::from_iter_values(rows().map(i64::from)))),
        ("sparse", Arc::new(Int32Array::from_iter(rows().map(|row| (row >= 1500 && row != 3333).then_some(row))))),
        (
            "float",
            Arc::new(Float64Array::from_iter_values(rows().map(|row| if row == 7 { f64::NAN } else { row.into() }))),
        ),
        ("unsigned", Arc::new(UInt32Array::from_iter_values(rows().map(|row| row as u32 * 1_000_000)))),
        ("name", Arc::new(StringArray::from_iter_values(rows().map(|row| format!("{row:04}{}", "é".repeat(80)))))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn row_groups_and_pages_are_pruned_by_their_bounds() {
    let (rig, batch) = (Rig::new(), sorted());
    rig.write("t", &batch, pages_of(100).set_max_row_group_row_count(Some(1000)));
    let (engine, truth) = (rig.engine(None), Truth::of(&[("t", &batch)]));
    let cases = [
        ("id = 1234", 1, 1),
        ("id < 0", 0, 0),
        ("id between 999 and 1100", 2, 3),
        ("id in (5, 6, 250, 3999, 7000)", 2, 3),
        ("not (id > 99 and id < 3900)", 2, 2),
        ("sparse < 1600", 1, 1),
        ("sparse is null", 3, 16),
        ("sparse is not null and sparse < 0", 0, 0),
        ("sparse is distinct from 1", 4, 40),
        ("not (sparse >= 1600)", 1, 1),
        ("id < 100 or sparse > 3899", 2, 2 * 2),
        ("id < 1600 and sparse > 1700", 0, 0),
        ("float = 2500", 1, 1),
        ("float between 150 and 250", 1, 2),
        ("float > 3990", 4, 40),
        ("unsigned > 3900000000", 1, 1),
        ("name >= '2000' and name < '2001'", 1, 1),
    ];
    for (filter, row_groups, pages) in cases {
        let stats = engine.agrees(&truth, &format!("select count(*) from t where {filter}"));
        assert_eq!(
            (stats.row_groups_total, stats.row_groups_read, stats.pages_read),
            (4, row_groups, pages),
            "{filter}"
        );
    }
}

#[test]
fn absent_metadata_prunes_nothing() {
    let (rig, batch) = (Rig::new(), sorted());
    let groups = || pages_of(100).set_max_row_group_row_count(Some(1000));
    rig.write("no_index", &batch, without_index(groups()));
    rig.write("no_bounds", &batch, groups().set_statistics_enabled(EnabledStatistics::None));
    let (engine, truth) = (rig.engine(None), Truth::of(&[("no_index", &batch), ("no_bounds", &batch)]));
    assert_eq!(engine.agrees(&truth, "select id from no_index where id = 1234").pages_read, 10);
    assert_eq!(engine.agrees(&truth, "select sparse from no_bounds where sparse is null").pages_read, 40);
}

#[test]
fn a_count_or_a_limit_reads_next_to_nothing() {
    let (rig, batch) = (Rig::new(), sorted());
    rig.write("t", &batch, pages_of(100).set_max_row_group_row_count(Some(1000)));
    let (engine, truth) = (rig.engine(None), Truth::of(&[("t", &batch)]));
    assert_eq!(engine.agrees(&truth, "select count(*) from t").pages_read, 0);
    assert_eq!(engine.agrees(&truth, "select id, name from t limit 20 offset 90").pages_read, 2 * 2);
}

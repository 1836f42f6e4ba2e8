//! A scan of many row groups is pruned in parallel, and on several workers mostly while it runs.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use pagescan_tests::files::pages_of;

use crate::rig::{Client, Rig, Truth, assert_mentions};

const FILES: i64 = 90;
const FILE_ROWS: i64 = 400;
const GROUP_ROWS: usize = 4;

/// `spot` counts each file's rows, so a filter on it leaves a little of every file.
fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    let column = |value: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values(ids.clone().map(value))) as ArrayRef;
    RecordBatch::try_from_iter([("id", column(|id| id)), ("spot", column(|id| id % FILE_ROWS % 64 * 2))]).unwrap()
}

#[test]
fn waves_give_the_answers_and_counters_of_one_plan() {
    let rig = Rig::new();
    for file in 0..FILES {
        let properties = pages_of(GROUP_ROWS / 2).set_max_row_group_row_count(Some(GROUP_ROWS));
        rig.write(&format!("t/{file:02}"), &rows(file * FILE_ROWS..(file + 1) * FILE_ROWS), properties);
    }
    let truth = Truth::of(&[("t", &rows(0..FILES * FILE_ROWS))]);
    let (lone, pair) = (rig.client(None), Client::over(vec![rig.worker(None, None), rig.worker(None, None)]));
    let explain = |client: &Client| client.query("explain select id from t where spot = 10").0.concat().concat();
    assert_mentions(explain(&pair), &["planned_while_running="]);
    assert!(!explain(&lone).contains("planned_while_running="));

    for sql in ["select id from t where spot = 10", "select count(*) from t where spot = 11"] {
        let [one, two] = [&lone, &pair].map(|client| {
            let stats = client.agrees(&truth, sql);
            let pruned = [stats.row_groups_pruned_by_statistics, stats.rows_pruned_by_page_index];
            (pruned, stats.row_groups_read, stats.not_pruned)
        });
        assert!(one.0.iter().all(|&count| count > 0), "{one:?}");
        assert_eq!(one, two, "{sql}");
    }
    for sql in [
        "select count(*) from t",
        "select count(*), sum(id) from t",
        "select id from t where spot = 10 order by id desc limit 3",
        "select count(*) from (select id from t where spot = 10 limit 500)",
        "select count(*) from (select id from t limit 1001)",
        "select id from t join (values (35610), (10)) as wanted(key) on id = key where spot < 100",
    ] {
        pair.agrees(&truth, sql);
    }
}

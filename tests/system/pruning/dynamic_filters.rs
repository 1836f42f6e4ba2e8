//! Joins and sorts prune a scan as they run.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use pagescan_tests::files::pages_of;

use super::bounds::sorted;
use crate::rig::{Rig, Truth, column};

fn tables() -> (Rig, Truth) {
    let (rig, facts, keys) = (Rig::new(), sorted(), column("key", Int64Array::from(vec![Some(150), Some(3850), None])));
    rig.write("facts", &facts, pages_of(50).set_max_row_group_row_count(Some(100)));
    rig.write("keys", &keys, pages_of(10));
    (rig, Truth::of(&[("facts", &facts), ("keys", &keys)]))
}

#[test]
fn a_join_reads_only_the_pages_of_its_build_side() {
    let (rig, truth) = tables();
    let client = rig.client(None);
    for sql in
        ["select name from keys join facts on key = id", "select name from facts where id in (select key from keys)"]
    {
        let stats = client.agrees(&truth, sql);
        assert_eq!((stats.pages_read, stats.rows_pruned_by_dynamic_filter), (1 + 2 * 2, 3900), "{sql}");
    }
    for join in ["left join", "right join", "full join", "right anti join", "left anti join"] {
        client.agrees(&truth, &format!("select * from keys {join} facts on key = sparse"));
    }
    client.agrees(&truth, "select id from keys join facts on (key is not distinct from sparse)");
    client.agrees(&truth, "select id from facts where sparse not in (select key from keys)");
    client.agrees(&truth, "select id from keys join (select id from facts limit 200) on key = id");
}

#[test]
fn a_sort_with_a_limit_reads_few_row_groups() {
    let (rig, truth) = tables();
    let client = rig.client(None);
    for order in ["id", "id desc", "name desc", "sparse desc nulls last, id", "sparse nulls last, id"] {
        let sql = format!("select * from facts order by {order} limit 3");
        let (rows, stats) = client.query(&sql);
        assert_eq!(rows, truth.query(&sql));
        assert!(stats.row_groups_read <= if order.starts_with("sparse") { 32 } else { 3 }, "{sql}: {stats:?}");
    }
    for order in ["sparse desc, id desc", "float desc", "sparse nulls first, id desc"] {
        let sql = format!("select id from facts order by {order} limit 3");
        assert_eq!(client.query(&sql).0, truth.query(&sql));
    }
}

#[test]
fn one_aggregate_prunes_no_rows_of_another() {
    let (rig, rows) = (Rig::new(), || 0..100_000_i64);
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(rows()))),
        ("text", Arc::new(StringArray::from_iter_values(rows().map(|row| format!("s{row:06}"))))),
        ("late", Arc::new(StringArray::from_iter(rows().map(|row| (row >= 50_000).then(|| format!("v{row}")))))),
    ];
    rig.write(
        "t",
        &RecordBatch::try_from_iter(columns).unwrap(),
        pages_of(1000).set_max_row_group_row_count(Some(10_000)),
    );
    let client = rig.client(None);
    for (aggregate, expected) in [
        ("max(late)", "v99999"),
        ("max(id * 2)", "199998"),
        ("max(upper(text))", "S099999"),
        ("min(text) filter (where id > 90000)", "s090001"),
    ] {
        assert_eq!(client.query(&format!("select min(text), {aggregate} from t")).0, [["s000000", expected]]);
    }
}
